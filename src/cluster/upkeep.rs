//! What the loops share that keep an object of our own: the Lease, and the certificates' Secret.

use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::watch::{Source, object};
use super::{CallError, NAME, call};

/// The metadata of an object that we are about to create.
pub fn own_metadata(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        labels: Some([("app.kubernetes.io/managed-by".into(), NAME.into())].into()),
        ..ObjectMeta::default()
    }
}

/// Creates a new object, or replaces one that was read. Of two writers, one gets a conflict.
pub async fn save<K>(api: &Api<K>, object: &K) -> Result<K, CallError>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
    match object.meta().resource_version {
        Some(_) => call(api.replace(&object.name_any(), &params, object)).await,
        None => call(api.create(&params, object)).await,
    }
}

/// Tells when to read some objects again. The watches start at the first wait.
pub struct Changes(BoxStream<'static, ()>);

impl Changes {
    pub fn of(client: &Client, sources: impl IntoIterator<Item = Source>) -> Self {
        let watch = |source| object::<IgnoredAny>(client.clone(), source).map(drop).boxed();
        Self(stream::select_all(sources.into_iter().map(watch)).boxed())
    }

    /// Waits for a change, for `longest` at most.
    pub async fn wait(&mut self, longest: Duration) {
        if tokio::time::timeout(longest, self.0.next()).await.is_ok() {
            while let Some(Some(())) = self.0.next().now_or_never() {}
        }
    }
}

/// Logs a failure once, however often it recurs.
pub struct Complaint {
    /// Completes "cannot ...".
    job: &'static str,
    cause: Option<String>,
}

impl Complaint {
    pub fn about(job: &'static str) -> Self {
        Self { job, cause: None }
    }

    pub fn of(&mut self, error: String) {
        if self.cause.as_ref() != Some(&error) {
            tracing::warn!(error, "cannot {}; trying again", self.job);
            self.cause = Some(error);
        }
    }

    /// `rule` is the RBAC rule that the call takes, and where it belongs.
    pub fn of_call(&mut self, error: &CallError, rule: &str) {
        let (is_denied, error) = (error.code() == Some(403), error.to_string());
        if !is_denied {
            self.of(error);
        } else if self.cause.as_deref() != Some(rule) {
            let fix = format!("add {rule}");
            tracing::error!(error, fix, "missing permission to {}", self.job);
            // Each verb is denied in other words, and one rule mends them all.
            self.cause = Some(rule.into());
        }
    }

    pub fn withdraw(&mut self) {
        if self.cause.take().is_some() {
            tracing::info!("able to {} again", self.job);
        }
    }
}
