//! Every stored version of every Node, to show what never happened in between.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::Cluster;
use crate::wait::eventually_while;

/// Records until dropped.
pub struct NodeRecorder {
    nodes: Api<Node>,
    recording: Arc<Mutex<Recording>>,
    task: JoinHandle<()>,
}

struct Recording {
    versions: Vec<Node>,
    /// Why versions may be missing.
    failure: Option<String>,
}

impl Cluster {
    /// Starts with the Nodes as they are now.
    pub async fn record_nodes(&self) -> Result<NodeRecorder> {
        let nodes = Api::<Node>::all(self.client());
        let list = nodes.list(&ListParams::default()).await?;
        let recording = Arc::new(Mutex::new(Recording { versions: list.items, failure: None }));
        let start = list.metadata.resource_version.unwrap_or_default();
        let task = tokio::spawn({
            let (nodes, recording) = (nodes.clone(), recording.clone());
            async move {
                let Err(error) = record(&nodes, start, &recording).await;
                recording.lock().failure = Some(format!("{error:#}"));
            }
        });
        Ok(NodeRecorder { nodes, recording, task })
    }
}

impl NodeRecorder {
    /// The Node's versions, oldest first, up to at least the one that is stored now.
    pub async fn versions(&self, name: &str) -> Result<Vec<Node>> {
        let stored = self.nodes.get_metadata_opt(name).await?.map(|node| node.resource_version());
        let unbroken = || match &self.recording.lock().failure {
            Some(reason) => bail!("the watch broke: {reason}"),
            None => Ok(()),
        };
        eventually_while(&format!("the latest version of {name}"), unbroken, || async {
            let recording = self.recording.lock();
            let versions: Vec<_> =
                recording.versions.iter().filter(|node| node.name_any() == name).cloned().collect();
            let seen = |stored| versions.iter().any(|node| node.resource_version() == stored);
            ensure!(stored.clone().is_none_or(seen), "the watch is behind");
            Ok(versions)
        })
        .await
    }
}

impl Drop for NodeRecorder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A bare watch, because one that lists again after an error would hide the gap.
async fn record(
    nodes: &Api<Node>,
    mut position: String,
    recording: &Mutex<Recording>,
) -> Result<Infallible> {
    loop {
        let mut events = Box::pin(nodes.watch(&WatchParams::default(), &position).await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(node) | WatchEvent::Modified(node) => {
                    position = node.resource_version().unwrap_or_default();
                    recording.lock().versions.push(node);
                }
                WatchEvent::Deleted(node) => position = node.resource_version().unwrap_or_default(),
                WatchEvent::Bookmark(bookmark) => position = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => bail!(status.message),
            }
        }
    }
}
