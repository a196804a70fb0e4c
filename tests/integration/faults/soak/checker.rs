//! An independent watcher of every version of every Node.
//!
//! Each version carries its own evidence, written by the soak in the same request as the thing that
//! it vouches for, so the checker needs to know nothing of what else went on.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{WatchEvent, WatchParams};
use kube::{Api, ResourceExt};

use crate::support::{STARTUP, record};

/// The foreign taints as their writer left them.
pub const FOREIGN: &str = "soak.example.com/foreign";
/// Set before the daemon is reported ready.
pub const MAY_OPEN: &str = "soak.example.com/may-open";
pub const TIMEOUT: SignedDuration = SignedDuration::from_secs(5);
/// The node whose creation ends the watch.
pub const LAST: &str = "last";

pub fn taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

pub fn foreign<'a>(taints: impl Iterator<Item = &'a Taint>) -> String {
    let keys = taints.map(|taint| taint.key.as_str()).filter(|key| key.starts_with("foreign"));
    keys.collect::<Vec<_>>().join(",")
}

#[derive(Debug, Default)]
pub struct Seen {
    pub versions: u64,
    pub gated: u64,
    pub ungated: u64,
    pub released: u64,
    pub timed_out: u64,
}

/// Fails at the first version that breaks a promise, or if it cannot have seen them all.
pub async fn watch(nodes: Api<Node>, mut position: String) -> Result<Seen> {
    let (mut seen, mut held) = (Seen::default(), HashMap::new());
    loop {
        let Ok(events) = nodes.watch(&WatchParams::default(), &position).await else {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        let mut events = Box::pin(events);
        while let Ok(Some(event)) = events.try_next().await {
            let node = match event {
                WatchEvent::Added(node) if node.name_any() == LAST => return Ok(seen),
                WatchEvent::Added(node) => {
                    let since = gate(&node).and_then(|taint| taint.time_added.clone());
                    *if since.is_some() { &mut seen.gated } else { &mut seen.ungated } += 1;
                    held.extend(since.map(|since| (node.uid(), since.0)));
                    node
                }
                WatchEvent::Modified(node) => {
                    check(&node, &mut held, &mut seen)?;
                    node
                }
                WatchEvent::Deleted(node) => {
                    held.remove(&node.uid());
                    node
                }
                WatchEvent::Bookmark(bookmark) => {
                    position = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) if status.code == 410 => bail!("versions were missed"),
                WatchEvent::Error(_) => break,
            };
            seen.versions += 1;
            position = node.resource_version().unwrap();
        }
    }
}

fn gate(node: &Node) -> Option<&Taint> {
    taints(node).find(|taint| taint.key == STARTUP)
}

fn check(
    node: &Node,
    held: &mut HashMap<Option<String>, Timestamp>,
    seen: &mut Seen,
) -> Result<()> {
    let (name, annotations) = (node.name_any(), node.annotations());
    let (found, written) = (foreign(taints(node)), &annotations[FOREIGN]);
    ensure!(found == *written, "a foreign taint of {name} changed: {written:?} became {found:?}");
    if gate(node).is_some() {
        ensure!(held.contains_key(&node.uid()), "the gate's taint came back to {name}");
    } else if let Some(since) = held.remove(&node.uid()) {
        let record = record(node, "startup");
        if record["reason"] == "timeout" {
            let time: Timestamp = serde_json::from_value(record["time"].clone())?;
            ensure!(time.duration_since(since) >= TIMEOUT, "{name} timed out early: {record}");
            seen.timed_out += 1;
        } else {
            ensure!(annotations.contains_key(MAY_OPEN), "{name} was released early: {record}");
            seen.released += 1;
        }
    }
    Ok(())
}
