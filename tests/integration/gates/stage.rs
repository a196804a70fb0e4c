//! What the scenarios share.

use anyhow::{Context, Result, ensure};
use futures::future::{LocalBoxFuture, try_join_all};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Taint};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use test_cluster::{
    Cluster, DaemonSetBuilder, Kubelet, NAMESPACE, NodeBuilder, Warden, eventually_ok,
};

use crate::support::{active, installed_with, record, released};

/// The namespace of the scenarios' DaemonSets.
pub const DAEMONS: &str = "daemons";
pub const POLICY: &str = "taintwarden-policy";

pub struct Stage {
    pub cluster: Cluster,
    pub warden: Warden,
}

/// A gate whose key is its name, for the nodes and DaemonSets of the scenario of that name.
pub fn gate(name: &str, fields: &Value) -> Value {
    let own = json!({"matchLabels": {"scenario": name}});
    let mut gate = json!({
        "name": name,
        "taint": name,
        "nodeSelector": own,
        "waitFor": {"daemonSets": [{"selector": own}]},
    });
    json_patch::merge(&mut gate, fields);
    gate
}

pub fn node(scenario: &str) -> NodeBuilder {
    NodeBuilder::new(scenario).label("scenario", scenario)
}

pub fn daemon_set(scenario: &str) -> DaemonSetBuilder {
    let selector = json!({"nodeSelector": {"scenario": scenario}});
    DaemonSetBuilder::new(DAEMONS, scenario).label("scenario", scenario).pod_spec(&selector)
}

pub async fn side_by_side<const N: usize>(
    scenarios: [LocalBoxFuture<'_, Result<()>>; N],
) -> Result<()> {
    try_join_all(scenarios).await.map(drop)
}

/// Waits until the gate has opened for this reason, and gives its record.
pub async fn opened(kubelet: &Kubelet, gate: &str, reason: &str) -> Result<Value> {
    let record = record(&released(kubelet, gate).await?, gate);
    ensure!(record["reason"] == reason, "{gate} on {} opened with {record}", kubelet.name());
    Ok(record)
}

/// Waits until a field of the gate's record has this value.
pub async fn recorded(kubelet: &Kubelet, gate: &str, field: &str, value: Value) -> Result<()> {
    eventually_ok(&format!("{field}: {value} in the record of {gate}"), || async {
        let record = record(&kubelet.node().await?, gate);
        ensure!(record[field] == value, "it is {record}");
        Ok(())
    })
    .await
}

pub async fn taint(kubelet: &Kubelet, key: &str) -> Result<Taint> {
    let found = kubelet.taints().await?.into_iter().find(|taint| taint.key == key);
    found.with_context(|| format!("{} has no taint {key}", kubelet.name()))
}

pub async fn time_added(kubelet: &Kubelet, key: &str) -> Result<Timestamp> {
    Ok(taint(kubelet, key).await?.time_added.context("it has no timeAdded")?.0)
}

pub fn release_time(record: &Value) -> Result<Timestamp> {
    Ok(record["time"].as_str().context("the record has no time")?.parse()?)
}

impl Stage {
    /// Installs the policy, and waits until all its gates are active.
    pub async fn new(policy: &Value) -> Result<Self> {
        let (cluster, warden) = installed_with(&policy.to_string(), &[]).await?;
        let stage = Self { cluster, warden };
        stage.enforce(policy).await?;
        Ok(stage)
    }

    pub async fn enforce(&self, policy: &Value) -> Result<()> {
        self.warden.set_policy(&policy.to_string()).await?;
        for gate in policy["gates"].as_array().unwrap() {
            active(&self.warden, gate["name"].as_str().unwrap()).await?;
        }
        Ok(())
    }

    /// Applies the scenario's DaemonSet, and joins its node, which the gate must hold.
    pub async fn begin(&self, scenario: &str) -> Result<Kubelet> {
        self.cluster.apply(daemon_set(scenario)).await?;
        let kubelet = self.cluster.join(node(scenario)).await?;
        let keys = crate::support::taint_keys(kubelet.first_version());
        ensure!(keys.contains(&scenario), "{scenario} joined with {keys:?}");
        Ok(kubelet)
    }

    /// Waits until the controller holds a node for this blocker.
    pub async fn blocked(&self, gate: &str, blocker: &str) -> Result<()> {
        let labels = [("gate", gate), ("blocker", blocker)];
        self.warden.wait_for_metric("taintwarden_nodes_blocked", &labels, 1.0).await.map(drop)
    }

    /// Waits until the controller holds a node for the scenario's DaemonSet.
    pub async fn blocked_by_its_daemon(&self, scenario: &str) -> Result<()> {
        self.blocked(scenario, &format!("{DAEMONS}/{scenario}")).await
    }

    /// The log's lines with this message about this node, from all runs of the server.
    pub fn said(&self, message: &str, node: &str) -> Vec<Value> {
        let logs = self.warden.logs();
        let lines = logs.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let fields = lines.map(|line| line.get("fields").unwrap_or(&line).clone());
        fields.filter(|it| it["message"] == message && it["node"] == node).collect()
    }

    pub async fn edit_node(&self, name: &str, patch: &Value) -> Result<Node> {
        let nodes = Api::all(self.cluster.client());
        Ok(nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    pub fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.cluster.client(), NAMESPACE)
    }

    pub async fn edit_config_map(&self, name: &str, key: &str, text: &str) -> Result<()> {
        let patch = Patch::Merge(json!({"data": {key: text}}));
        self.config_maps().patch(name, &PatchParams::default(), &patch).await?;
        Ok(())
    }
}
