//! One node from its creation to its deletion. Every step outlasts an outage of the API server.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use test_cluster::{NodeBuilder, PodBuilder, eventually_ok};

use super::checker::{FOREIGN, MAY_OPEN, foreign, taints};

pub struct Lives {
    pub client: Client,
    /// The UID of the DaemonSet `default/cni`, whose controller we play.
    pub daemon_set: Value,
}

/// A repeated request may find that the first one landed after all.
fn landed<T>(result: kube::Result<T>, repeat: u16) -> Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == repeat => Ok(()),
        other => Ok(other.map(drop)?),
    }
}

impl Lives {
    pub async fn live(&self, name: &str, mut rng: Rng) -> Result<()> {
        let (nodes, pods) = (
            Api::<Node>::all(self.client.clone()),
            Api::<Pod>::default_namespaced(self.client.clone()),
        );
        let (post, patch, delete) = (
            PostParams::default(),
            PatchParams::default(),
            DeleteParams::default().grace_period(0),
        );
        let node = serde_json::from_value(NodeBuilder::new(name).annotation(FOREIGN, "").build())?;
        eventually_ok("a join", || async { landed(nodes.create(&post, &node).await, 409) }).await?;

        let fate = rng.u8(..40);
        let (has_pod, turns_ready, dies_young) = (fate != 0, fate > 1, fate >= 36);
        if has_pod {
            let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "cni", "uid": self.daemon_set, "controller": true});
            let pod =
                PodBuilder::new("default", name).label("controller-revision-hash", "1").merge(
                    &json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": name}}),
                );
            let pod = serde_json::from_value(pod.build())?;
            eventually_ok("a pod", || async { landed(pods.create(&post, &pod).await, 409) })
                .await?;
        }
        meddle(&nodes, name, &mut rng, turns_ready && !dies_young).await?;
        if !dies_young {
            if turns_ready {
                let ready = Patch::Merge(
                    json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
                );
                eventually_ok("readiness", || async {
                    Ok(pods.patch_status(name, &patch, &ready).await?)
                })
                .await?;
            }
            // Just when our write is on its way.
            meddle(&nodes, name, &mut rng, false).await?;
            eventually_ok(&format!("the release of {name}"), || async {
                let node = nodes.get(name).await?;
                ensure!(taints(&node).all(|it| !it.key.contains("taintwarden")), "it is stranded");
                Ok(())
            })
            .await?;
        }
        eventually_ok("a deletion", || async {
            landed(nodes.delete(name, &delete).await, 404)?;
            landed(pods.delete(name, &delete).await, 404)
        })
        .await
    }
}

/// Adds or removes a foreign taint, and says so in the same write.
async fn meddle(nodes: &Api<Node>, name: &str, rng: &mut Rng, may_open: bool) -> Result<()> {
    let key = format!("foreign-{}", rng.u8(..3));
    tokio::time::sleep(Duration::from_millis(rng.u64(..5))).await;
    eventually_ok("a foreign write", || async {
        let node = nodes.get(name).await?;
        let (removed, mut list): (Vec<Taint>, _) =
            taints(&node).cloned().partition(|it| it.key == key);
        if removed.is_empty() {
            list.insert(
                0,
                Taint { key: key.clone(), effect: "PreferNoSchedule".into(), ..Taint::default() },
            );
        }
        let mut annotations = json!({FOREIGN: foreign(list.iter())});
        if may_open {
            annotations[MAY_OPEN] = json!("true");
        }
        let metadata =
            json!({"resourceVersion": node.resource_version(), "annotations": annotations});
        let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"taints": list}}));
        Ok(nodes.patch(name, &PatchParams::default(), &patch).await.map(drop)?)
    })
    .await
}
