//! The exact count and reason for each way in which a node can go.

mod signals;
mod upheavals;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use test_cluster::{
    Cluster, DaemonSetBuilder, Kubelet, NodeBuilder, PodBuilder, Warden, eventually_ok,
};

/// One gate, which only the nodes of [`see_pods`] have.
const POLICY: &str = "gates: [{name: startup, inject: false, taint: barrier}]";

/// A node in a pool of its own name, so that its series is its alone.
struct Doomed<'a> {
    cluster: &'a Cluster,
    kubelet: Kubelet,
    pods: Vec<Pod>,
}

impl<'a> Doomed<'a> {
    /// Joins with this many running pods, each labelled with the node's name.
    async fn join(cluster: &'a Cluster, name: &str, pods: usize) -> Result<Self> {
        let node = NodeBuilder::new(name)
            .provider_id(&format!("test://{name}"))
            .label("karpenter.sh/nodepool", name)
            .label("karpenter.sh/capacity-type", "spot");
        let mut doomed = Self { cluster, kubelet: cluster.join(node).await?, pods: Vec::new() };
        for _ in 0..pods {
            let pod = doomed.run_pod(&json!({})).await?;
            doomed.pods.push(pod);
        }
        Ok(doomed)
    }

    async fn run_pod(&self, metadata: &Value) -> Result<Pod> {
        let node = self.kubelet.name();
        let pod = PodBuilder::new("default", &format!("{node}-{}", fastrand::u32(..)))
            .label("node", node)
            .merge(&json!({"metadata": metadata}))
            .spec(&json!({"nodeName": node, "tolerations": [{"operator": "Exists"}]}));
        self.kubelet
            .set_pod_ready(&serde_json::from_value(self.cluster.apply(pod).await?)?, true)
            .await
    }

    async fn set_spec(&self, spec: Value) -> Result<()> {
        let (nodes, patch) =
            (Api::<Node>::all(self.cluster.client()), Patch::Merge(json!({"spec": spec})));
        Ok(nodes.patch(self.kubelet.name(), &PatchParams::default(), &patch).await.map(drop)?)
    }

    async fn cordon(&self, is_cordoned: bool) -> Result<()> {
        self.set_spec(json!({"unschedulable": is_cordoned})).await
    }

    async fn set_taints(&self, keys: &[&str]) -> Result<()> {
        let taints: Value =
            keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
        self.set_spec(json!({"taints": taints})).await
    }

    /// Evicts the next pods, and ends them as the kubelet would.
    async fn evict(&mut self, count: usize) -> Result<()> {
        let pods = Api::<Pod>::default_namespaced(self.cluster.client());
        for pod in self.pods.drain(..count) {
            pods.evict(&pod.name_any(), &EvictParams::default()).await?;
            self.kubelet.finish_pod(&pod).await?;
        }
        Ok(())
    }

    async fn delete(&self) -> Result<()> {
        let nodes = Api::<Node>::all(self.cluster.client());
        Ok(nodes.delete(self.kubelet.name(), &DeleteParams::default()).await.map(drop)?)
    }
}

/// Waits until these replicas have seen every pod so far: a later pod changes what holds a node.
async fn see_pods(cluster: &Cluster, replicas: &[&Warden]) -> Result<()> {
    let name = format!("barrier-{}", fastrand::u32(..));
    let spec = json!({"nodeSelector": {"kubernetes.io/hostname": name}, "tolerations": [{"operator": "Exists"}]});
    cluster.apply(DaemonSetBuilder::new("barrier", &name).required().pod_spec(&spec)).await?;
    let kubelet = cluster.join(NodeBuilder::new(&name).taint("barrier")).await?;
    let subject = format!("barrier/{name}");
    let blocks = async |expected: f64| {
        for replica in replicas {
            eventually_ok("the barrier", || async {
                let found =
                    replica.metric("taintwarden_nodes_blocked", &[("blocker", &subject)]).await?;
                ensure!(found == expected, "it blocks {found} nodes");
                Ok(())
            })
            .await?;
        }
        anyhow::Ok(())
    };
    blocks(1.0).await?;
    kubelet.run_daemon("barrier", &name).await?;
    blocks(0.0).await
}

/// Waits until the pool has lost this many nodes, and gives the pods and nodes counted for `reason`.
async fn counted(warden: &Warden, pool: &str, nodes: f64, reason: &str) -> Result<(f64, f64)> {
    warden
        .wait_for_metric("taintwarden_nodes_disrupted_total", &[("nodepool", pool)], nodes)
        .await?;
    let metrics = warden.metrics().await?;
    let labels = [("nodepool", pool), ("reason", reason), ("capacity_type", "spot")];
    let sum = |name| metrics.sum(name, &labels);
    Ok((sum("taintwarden_pods_disrupted_total"), sum("taintwarden_nodes_disrupted_total")))
}
