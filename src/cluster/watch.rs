//! A watch as plain updates of slim facts. It retries for ever, and says once what is wrong.

use std::borrow::Cow;
use std::fmt::Debug;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use kube::api::{ApiResource, ListParams, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{CallError, call};
use crate::model::{ResourceVersion, Sighting};

/// A watch that has gone silent, as when a load balancer drops it, is replaced 5 s after this.
const WATCH_SECONDS: u32 = 30;
/// A page is in memory whole while it is decoded.
const PAGE_SIZE: u32 = 500;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

/// What a watch can decode objects into.
pub trait Facts: DeserializeOwned + Clone + Debug + Send + 'static {}

impl<T: DeserializeOwned + Clone + Debug + Send + 'static> Facts for T {}

#[derive(Clone, Debug)]
pub enum Update<T> {
    /// A list begins, perhaps in place of one that broke off. Until it ends, the facts have gaps.
    Listing,
    Seen(T, Sighting, ResourceVersion),
    /// An object that does not decode. What was known of it stands.
    Unreadable(ResourceVersion),
    Deleted(T),
    /// The list is complete. Whatever it did not show was deleted while nobody watched.
    Listed,
}

/// Which objects to watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub resource: ApiResource,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// For pods: the node that they are bound to.
    pub node: Option<String>,
    pub labels: Option<&'static str>,
}

impl Source {
    /// All objects of a built-in kind.
    pub fn all<K: Resource<DynamicType = ()>>() -> Self {
        Self::of(ApiResource::erase::<K>(&()))
    }

    /// All objects of any kind.
    pub fn of(resource: ApiResource) -> Self {
        Self { resource, namespace: None, name: None, node: None, labels: None }
    }

    /// One object, which RBAC can then grant by name.
    pub fn one<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str) -> Self {
        Self {
            namespace: namespace.map(str::to_owned),
            name: Some(name.into()),
            ..Self::all::<K>()
        }
    }

    fn api<T>(&self, client: Client) -> Api<Slim<T>> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &self.resource),
            None => Api::all_with(client, &self.resource),
        }
    }

    fn fields(&self) -> Option<String> {
        let name = self.name.as_ref().map(|name| format!("metadata.name={name}"));
        name.or_else(|| self.node.as_ref().map(|node| format!("spec.nodeName={node}")))
    }

    /// The RBAC rule that watching takes.
    fn rule(&self) -> String {
        let ApiResource { group, plural, .. } = &self.resource;
        let names = self.name.iter().map(|name| format!(", resourceNames: [{name}]"));
        let names: String = names.collect();
        let role = match &self.namespace {
            Some(namespace) => format!("Role in {namespace}"),
            None => "ClusterRole".into(),
        };
        format!(
            "{{apiGroups: ['{group}'], resources: [{plural}]{names}, verbs: [list, watch]}} to our {role}"
        )
    }
}

pub fn updates<T: Facts>(client: Client, source: Source) -> impl Stream<Item = Update<T>> + Send {
    let config = watcher::Config {
        field_selector: source.fields(),
        label_selector: source.labels.map(str::to_owned),
        timeout: Some(WATCH_SECONDS),
        page_size: Some(PAGE_SIZE),
        ..watcher::Config::default()
    };
    let events = watcher::watcher(source.api(client), config).boxed();
    stream::unfold((events, Failures::new(source)), async |(mut events, mut failures)| {
        loop {
            match events.next().await? {
                Ok(event) => {
                    // A list that fails is begun again, so beginning one is no sign of health.
                    if !matches!(event, Event::Init) {
                        failures.clear();
                    }
                    return Some((update(event, &failures.source), (events, failures)));
                }
                Err(error) => tokio::time::sleep(failures.note(error)).await,
            }
        }
    })
}

/// One list, a page at a time, as the updates that a watch would begin with.
pub async fn list<T: Facts>(
    client: &Client,
    source: &Source,
    mut take: impl FnMut(Update<T>),
) -> Result<(), CallError> {
    let api = source.api(client.clone());
    let mut params = ListParams {
        field_selector: source.fields(),
        label_selector: source.labels.map(str::to_owned),
        ..ListParams::default().limit(PAGE_SIZE)
    };
    take(Update::Listing);
    loop {
        let page = call(api.list(&params)).await?;
        for object in page.items {
            take(update(Event::InitApply(object), source));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            take(Update::Listed);
            return Ok(());
        }
    }
}

/// The object of a [`Source::one`] at each change, or `None` while it does not exist.
pub fn object<T: Facts>(client: Client, source: Source) -> impl Stream<Item = Option<T>> + Send {
    let mut is_listed = false;
    updates(client, source).filter_map(move |update| {
        let change = match update {
            Update::Listing => {
                is_listed = false;
                None
            }
            Update::Seen(object, ..) => {
                is_listed = true;
                Some(Some(object))
            }
            Update::Deleted(_) => Some(None),
            Update::Listed if !is_listed => Some(None),
            Update::Listed | Update::Unreadable(_) => None,
        };
        std::future::ready(change)
    })
}

fn update<T>(event: Event<Slim<T>>, source: &Source) -> Update<T> {
    let (Slim { meta, facts }, sighting) = match event {
        Event::Init => return Update::Listing,
        Event::InitDone => return Update::Listed,
        Event::InitApply(object) => (object, Some(Sighting::Listed(Timestamp::now()))),
        Event::Apply(object) => (object, Some(Sighting::Watched(Timestamp::now()))),
        Event::Delete(object) => (object, None),
    };
    let version = meta.resource_version.into();
    match (facts, sighting) {
        (Ok(facts), Some(sighting)) => Update::Seen(facts, sighting, version),
        (Ok(facts), None) => Update::Deleted(facts),
        (Err(error), _) => {
            let (kind, namespace, name) = (&source.resource.kind, meta.namespace, meta.name);
            tracing::error!(kind, namespace, name, error, "skipped an object that does not decode");
            Update::Unreadable(version)
        }
    }
}

/// A run of failures of one watch.
struct Failures {
    source: Source,
    delay: Duration,
    reported: Option<String>,
}

impl Failures {
    fn new(source: Source) -> Self {
        Self { source, delay: FIRST_RETRY, reported: None }
    }

    /// Logs a failure unless it is the last one again, and tells how long to wait.
    fn note(&mut self, error: watcher::Error) -> Duration {
        let error = match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => CallError::from(error),
            watcher::Error::WatchError(status) => CallError::Status(status),
            other @ watcher::Error::NoResourceVersion => CallError::Unreachable(other.to_string()),
        };
        let (resource, cause) = (&self.source.resource.plural, error.to_string());
        match error.code() {
            _ if self.reported.as_ref() == Some(&cause) => {}
            Some(410) => tracing::debug!(resource, "the watch fell behind; listing again"),
            Some(403) => {
                let fix = format!("add {}", self.source.rule());
                tracing::error!(resource, fix, "missing permission to watch");
            }
            _ => tracing::warn!(resource, error = cause, "cannot watch; trying again"),
        }
        self.reported = Some(cause).filter(|_| error.code() != Some(410));
        let next = (self.delay * 2).min(SLOWEST_RETRY);
        std::mem::replace(&mut self.delay, next)
    }

    fn clear(&mut self) {
        self.delay = FIRST_RETRY;
        if self.reported.take().is_some() {
            tracing::info!(resource = self.source.resource.plural, "watching again");
        }
    }
}

/// Facts in the shape that kube's watcher needs. One odd object fails alone, not with its page.
#[derive(Clone, Debug)]
struct Slim<T> {
    meta: ObjectMeta,
    facts: Result<T, String>,
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Slim<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Header {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            name: Option<String>,
            namespace: Option<String>,
            resource_version: Option<String>,
        }
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let Header { metadata: Metadata { name, namespace, resource_version } } =
            serde_json::from_str(json).map_err(serde::de::Error::custom)?;
        Ok(Self {
            meta: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() },
            facts: serde_json::from_str(json).map_err(|error| error.to_string()),
        })
    }
}

impl<T> Resource for Slim<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
