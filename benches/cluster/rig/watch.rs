//! The one watch of Nodes through which both sides of a ratio are timed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::{AsyncBufReadExt, TryStreamExt};
use k8s_openapi::api::core::v1::Taint;
use kube::Client;
use kube::api::WatchParams;
use kube::core::Request;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::PATIENCE;

/// One version of a Node.
#[derive(Deserialize)]
pub struct Sighting {
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    resource_version: String,
}

#[derive(Deserialize)]
pub struct Spec {
    #[serde(default)]
    pub taints: Vec<Taint>,
}

impl Sighting {
    pub fn has(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }
}

/// How far a wait got.
pub struct Progress {
    pub missing: usize,
    /// When the last awaited version arrived.
    pub at: Instant,
}

pub struct NodeWatch {
    arrivals: mpsc::UnboundedReceiver<(Sighting, Instant)>,
    latest: HashMap<String, (Sighting, Instant)>,
    reader: AbortOnDropHandle<Result<()>>,
}

impl NodeWatch {
    pub fn start(client: Client) -> Self {
        let (sender, arrivals) = mpsc::unbounded_channel();
        let reader = AbortOnDropHandle::new(tokio::spawn(read(client, sender)));
        Self { arrivals, latest: HashMap::new(), reader }
    }

    /// The newest version that a wait has come across.
    pub fn latest(&self, name: &str) -> Result<&Sighting> {
        Ok(&self.latest.get(name).with_context(|| format!("the watch never showed {name}"))?.0)
    }

    pub async fn until_tainted(&mut self, names: &[String], key: &str) -> Result<()> {
        let Progress { missing, .. } = self.wait(names, |node| node.has(key), PATIENCE).await?;
        ensure!(missing == 0, "{missing} nodes did not get the taint {key} in {PATIENCE:?}");
        Ok(())
    }

    /// When the last of the nodes was seen to lose the taint.
    pub async fn until_released(&mut self, names: &[String], key: &str) -> Result<Instant> {
        let Progress { missing, at } = self.wait(names, |node| !node.has(key), PATIENCE).await?;
        ensure!(missing == 0, "{missing} nodes still have the taint {key} after {PATIENCE:?}");
        Ok(at)
    }

    /// Waits until every named node is as wanted, or the limit has passed.
    pub async fn wait(
        &mut self,
        names: &[String],
        is_wanted: impl Fn(&Sighting) -> bool,
        limit: Duration,
    ) -> Result<Progress> {
        let deadline = Instant::now() + limit;
        let (mut awaited, mut last) = (HashSet::new(), None);
        for name in names {
            match self.latest.get(name).filter(|(node, _)| is_wanted(node)) {
                Some((_, at)) => last = last.max(Some(*at)),
                None => _ = awaited.insert(name),
            }
        }
        while !awaited.is_empty() {
            let next = tokio::time::timeout_at(deadline.into(), self.arrivals.recv());
            let Ok(arrival) = next.await else { break };
            let Some((node, at)) = arrival else {
                (&mut self.reader).await??;
                bail!("the watch of Nodes ended");
            };
            if is_wanted(&node) && awaited.remove(&node.metadata.name) {
                last = Some(at);
            }
            self.latest.insert(node.metadata.name.clone(), (node, at));
        }
        Ok(Progress { missing: awaited.len(), at: last.unwrap_or(deadline) })
    }
}

/// Notes the time of each line before it decodes it.
async fn read(client: Client, to: mpsc::UnboundedSender<(Sighting, Instant)>) -> Result<()> {
    #[derive(Deserialize)]
    struct Event {
        object: Sighting,
    }
    let params = WatchParams::default().timeout(100).disable_bookmarks();
    let mut version = "0".to_owned();
    loop {
        let request = Request::new("/api/v1/nodes").watch(&params, &version)?;
        let mut lines = std::pin::pin!(client.request_stream(request).await?.lines());
        while let Some(line) = lines.try_next().await? {
            let at = Instant::now();
            let Event { object } = serde_json::from_str(&line)
                .with_context(|| format!("the watch of Nodes sent {line:.300}"))?;
            version.clone_from(&object.metadata.resource_version);
            to.send((object, at)).ok().context("nobody reads the watch")?;
        }
    }
}
