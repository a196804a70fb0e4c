//! The one played part: what a kubelet tells the API server, under a kubelet's credentials.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Cluster, eventually_ok};

const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// The kubelet of one registered Node.
#[derive(Clone)]
pub struct Kubelet {
    name: String,
    first_version: Node,
    client: Client,
    /// For looking, and for the node lifecycle controller's part.
    admin: Client,
}

impl Cluster {
    /// Creates a Node, such as a [`crate::NodeBuilder`], as its kubelet. It is not yet Ready.
    pub async fn register(&self, node: impl Serialize) -> Result<Kubelet> {
        let node: Node = serde_json::from_value(serde_json::to_value(node)?)?;
        let name = node.name_any();
        let client = self.client_as_kubelet(&name).await?;
        let created = Api::all(client.clone()).create(&PostParams::default(), &node).await;
        let first_version = created.with_context(|| format!("cannot register the Node {name}"))?;
        Ok(Kubelet { name, first_version, client, admin: self.client() })
    }

    /// Registers a Node and makes it Ready.
    pub async fn join(&self, node: impl Serialize) -> Result<Kubelet> {
        let kubelet = self.register(node).await?;
        kubelet.make_ready().await?;
        Ok(kubelet)
    }
}

impl Kubelet {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The Node as it was first stored.
    pub fn first_version(&self) -> &Node {
        &self.first_version
    }

    /// A client with this kubelet's credentials.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The Node as it is now.
    pub async fn node(&self) -> Result<Node> {
        Ok(Api::all(self.admin.clone()).get(&self.name).await?)
    }

    pub async fn taints(&self) -> Result<Vec<Taint>> {
        Ok(self.node().await?.spec.and_then(|spec| spec.taints).unwrap_or_default())
    }

    /// Reports Ready, then lifts the not-ready taint as the node lifecycle controller would.
    pub async fn make_ready(&self) -> Result<Node> {
        let now = whole_seconds(Timestamp::now());
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "KubeletReady",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        });
        self.patch_status(&json!({"conditions": [ready]})).await?;
        self.remove_taint(NOT_READY).await
    }

    /// Removes every taint with this key, as an administrator, and disturbs no other writer.
    pub async fn remove_taint(&self, key: &str) -> Result<Node> {
        eventually_ok(&format!("the removal of {key} from {}", self.name), || async {
            let taints = self.taints().await?;
            let doomed = taints.iter().enumerate().rev().filter(|(_, taint)| taint.key == key);
            let operations = doomed.flat_map(|(index, _)| {
                [
                    json!({"op": "test", "path": format!("/spec/taints/{index}/key"), "value": key}),
                    json!({"op": "remove", "path": format!("/spec/taints/{index}")}),
                ]
            });
            let patch = Patch::<()>::Json(serde_json::from_value(operations.collect())?);
            Ok(Api::all(self.admin.clone()).patch(&self.name, &PatchParams::default(), &patch).await?)
        })
        .await
    }

    /// Merges into the Node's `status`; conditions merge by type.
    pub async fn patch_status(&self, status: &Value) -> Result<Node> {
        let patch = Patch::Strategic(json!({"status": status}));
        Ok(Api::all(self.client())
            .patch_status(&self.name, &PatchParams::default(), &patch)
            .await?)
    }

    /// The pods bound to this node.
    pub async fn pods(&self) -> Result<Vec<Pod>> {
        let bound_here = ListParams::default().fields(&format!("spec.nodeName={}", self.name));
        Ok(Api::all(self.admin.clone()).list(&bound_here).await?.items)
    }

    /// Waits until the DaemonSet has a pod bound here that is not terminating.
    pub async fn daemon_pod(&self, namespace: &str, daemon_set: &str) -> Result<Pod> {
        let daemon_sets = Api::<DaemonSet>::namespaced(self.admin.clone(), namespace);
        let owner = daemon_sets.get_metadata(daemon_set).await?.uid().unwrap_or_default();
        let is_its_pod = |pod: &Pod| {
            pod.metadata.deletion_timestamp.is_none()
                && pod.metadata.namespace.as_deref() == Some(namespace)
                && pod.owner_references().iter().any(|reference| reference.uid == owner)
        };
        eventually_ok(&format!("a pod of {namespace}/{daemon_set} on {}", self.name), || async {
            self.pods().await?.into_iter().find(is_its_pod).context("none is bound there")
        })
        .await
    }

    /// Waits for the DaemonSet's pod and reports it Running and Ready.
    pub async fn run_daemon(&self, namespace: &str, daemon_set: &str) -> Result<Pod> {
        self.set_pod_ready(&self.daemon_pod(namespace, daemon_set).await?, true).await
    }

    /// Reports the pod Running, and Ready or not from now.
    pub async fn set_pod_ready(&self, pod: &Pod, ready: bool) -> Result<Pod> {
        self.set_pod_ready_since(pod, ready, Timestamp::now()).await
    }

    pub async fn set_pod_ready_since(
        &self,
        pod: &Pod,
        ready: bool,
        since: Timestamp,
    ) -> Result<Pod> {
        let status = if ready { "True" } else { "False" };
        let conditions = ["ContainersReady", "Ready"]
            .map(|kind| json!({"type": kind, "status": status, "lastTransitionTime": whole_seconds(since)}));
        self.patch_pod_status(pod, &json!({"phase": "Running", "conditions": conditions})).await
    }

    /// Merges into the pod's `status`; conditions merge by type.
    pub async fn patch_pod_status(&self, pod: &Pod, status: &Value) -> Result<Pod> {
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
        Ok(self.api_of(pod).patch_status(&pod.name_any(), &PatchParams::default(), &patch).await?)
    }

    /// Confirms that a terminating pod's containers have stopped, which deletes it.
    pub async fn finish_pod(&self, pod: &Pod) -> Result<()> {
        let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
        let params = DeleteParams::default().grace_period(0).preconditions(this_pod);
        // NodeRestriction answers "not found" until its own cache has the pod.
        eventually_ok(&format!("the deletion of {}", pod.name_any()), || async {
            self.api_of(pod).delete(&pod.name_any(), &params).await?;
            Ok(())
        })
        .await
    }

    fn api_of(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.client(), &pod.namespace().unwrap_or_default())
    }
}

fn whole_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}
