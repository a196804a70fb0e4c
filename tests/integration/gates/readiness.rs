//! Readiness beyond the probe, and gates that work together.

use anyhow::{Result, ensure};
use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use test_cluster::{Cluster, NAMESPACE};

use super::stage::{
    DAEMONS, Stage, daemon_set, gate, node, opened, release_time, side_by_side, taint, time_added,
};
use crate::support::{record, released, taint_keys, warden};

const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);

#[tokio::test]
async fn each_gate_waits_for_what_its_policy_names() -> Result<()> {
    let until_bound = json!({"daemonSets": [{"name": "scheduled", "until": "Scheduled"}]});
    let stage = Stage::new(&json!({"gates": [
        gate("settle", &json!({"settle": "2s"})),
        gate("min-ready", &json!({})),
        gate("scheduled", &json!({"waitFor": until_bound})),
        gate("status", &json!({"waitFor": {
            "nodeConditions": [{"type": "Mounted"}], "allocatable": ["example.com/gpu"],
        }})),
        gate("first", &json!({})),
        gate("second", &json!({"after": ["first"], "nodeSelector": {"matchLabels": {"scenario": "first"}}})),
        gate("pool", &json!({"inject": false})),
    ]}))
    .await?;
    side_by_side([
        waits_by_our_clock(&stage, "settle", 0, -YEAR).boxed_local(),
        waits_by_our_clock(&stage, "min-ready", 2, YEAR).boxed_local(),
        a_bound_pod_is_enough(&stage).boxed_local(),
        waits_for_the_nodes_status(&stage).boxed_local(),
        a_later_gate_waits_its_turn(&stage).boxed_local(),
        a_pools_taint_is_removed_whenever_it_comes(&stage).boxed_local(),
    ])
    .await
}

/// The gate waits two seconds after the pod turns ready, however wrong the kubelet's clock is.
async fn waits_by_our_clock(
    stage: &Stage,
    name: &str,
    min_ready: u8,
    skew: SignedDuration,
) -> Result<()> {
    let patch = json!({"spec": {"minReadySeconds": min_ready}});
    stage.cluster.apply(daemon_set(name).merge(&patch)).await?;
    let kubelet = stage.cluster.join(node(name)).await?;
    let pod = kubelet.daemon_pod(DAEMONS, name).await?;
    let ready = Timestamp::now();
    kubelet.set_pod_ready_since(&pod, true, ready + skew).await?;
    let opened_at = release_time(&opened(&kubelet, name, "ready").await?)?;
    ensure!(opened_at.as_second() >= ready.as_second() + 2, "{name}: {ready} to {opened_at}");
    Ok(())
}

async fn a_bound_pod_is_enough(stage: &Stage) -> Result<()> {
    let kubelet = stage.cluster.join(node("scheduled")).await?;
    stage.blocked("scheduled", "*/scheduled").await?;
    stage.cluster.apply(daemon_set("scheduled")).await?;
    opened(&kubelet, "scheduled", "ready").await?;
    ensure!(kubelet.pods().await?.len() == 1, "it opened without a pod");
    Ok(())
}

async fn waits_for_the_nodes_status(stage: &Stage) -> Result<()> {
    let kubelet = stage.cluster.join(node("status").allocatable("example.com/gpu", "0")).await?;
    let mounted = |status| json!({"conditions": [{"type": "Mounted", "status": status}]});
    kubelet.patch_status(&mounted("False")).await?;
    stage.blocked("status", "allocatable:example.com/gpu").await?;
    stage.blocked("status", "condition:Mounted").await?;
    kubelet.patch_status(&mounted("True")).await?;
    kubelet.patch_status(&json!({"allocatable": {"example.com/gpu": "1"}})).await?;
    opened(&kubelet, "status", "ready").await.map(drop)
}

async fn a_later_gate_waits_its_turn(stage: &Stage) -> Result<()> {
    let on_first = json!({"nodeSelector": {"scenario": "first"}});
    stage.cluster.apply(daemon_set("second").pod_spec(&on_first)).await?;
    let kubelet = stage.begin("first").await?;
    let pod = kubelet.daemon_pod(DAEMONS, "first").await?;
    // A second later, a new start differs from the old.
    let age = [("gate", "second")];
    stage.warden.wait_for_metric("taintwarden_oldest_hold_seconds", &age, 1.0).await?;
    stage.blocked("second", "gate:first").await?;
    ensure!(kubelet.pods().await?.len() == 1, "the later gate's daemon did not wait");

    kubelet.set_pod_ready(&pod, true).await?;
    let turn = release_time(&opened(&kubelet, "first", "ready").await?)?;
    assert_eq!(time_added(&kubelet, "second").await?, turn);
    kubelet.run_daemon(DAEMONS, "second").await?;
    opened(&kubelet, "second", "ready").await.map(drop)
}

async fn a_pools_taint_is_removed_whenever_it_comes(stage: &Stage) -> Result<()> {
    stage.cluster.apply(daemon_set("pool")).await?;
    let bare = json!({"metadata": {"name": "bare"}});
    let bare = stage.cluster.register(node("pool").merge(&bare)).await?;
    ensure!(!taint_keys(bare.first_version()).contains(&"pool"), "it was injected");

    let kubelet = stage.cluster.join(node("pool").taint("pool=any")).await?;
    stage.blocked_by_its_daemon("pool").await?;
    assert_eq!(taint(&kubelet, "pool").await?.value.as_deref(), Some("any"));
    kubelet.run_daemon(DAEMONS, "pool").await?;
    opened(&kubelet, "pool", "ready").await?;
    for _ in 0..2 {
        let again = json!({"spec": {"taints": [{"key": "pool", "effect": "NoSchedule"}]}});
        stage.edit_node("pool", &again).await?;
        released(&kubelet, "pool").await?;
    }
    let removals = [("gate", "pool"), ("reason", "ready")];
    stage.warden.wait_for_metric("taintwarden_taint_removals_total", &removals, 3.0).await?;
    for histogram in ["hold_duration", "taint_removal_latency"] {
        let name = format!("taintwarden_{histogram}_seconds_count");
        stage.warden.wait_for_metric(&name, &[("gate", "pool")], 3.0).await?;
    }
    assert_eq!(record(&bare.node().await?, "pool"), Value::Null);
    Ok(())
}

/// A watch that the role does not allow is logged, which shows when it begins.
#[tokio::test]
async fn csi_nodes_are_watched_only_once_a_gate_waits_for_a_driver() -> Result<()> {
    let cluster = Cluster::lease().await?;
    let without_csi_nodes =
        warden().policy("gates: [{name: plain, taint: plain}]").edit_manifests(|all| {
            for role in all.iter_mut().filter(|object| object["kind"] == "ClusterRole") {
                let rules = role["rules"].as_array_mut().unwrap();
                rules.retain(|rule| rule["resources"][0] != "csinodes");
            }
        });
    let stage = Stage {
        warden: without_csi_nodes.args(["--log-level=debug"]).start(&cluster).await?,
        cluster,
    };
    crate::support::active(&stage.warden, "plain").await?;
    opened(&stage.cluster.join(node("plain")).await?, "plain", "empty").await?;
    assert!(!stage.warden.logs().contains("csinodes"));

    let wait = json!({"waitFor": {"csiDrivers": ["disk.example.com"]}});
    stage.enforce(&json!({"gates": [gate("csi", &wait)]})).await?;
    stage.warden.wait_for_log("resources: [csinodes]").await?;
    let roles = format!(
        "apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{name: csi}}
rules: [{{apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{name: csi}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi}}
subjects: [{{kind: ServiceAccount, namespace: {NAMESPACE}, name: taintwarden}}]"
    );
    stage.cluster.apply_yaml(&roles).await?;

    let csi_node = |drivers: &[&str]| {
        let drivers: Value = drivers.iter().map(|it| json!({"name": it, "nodeID": "1"})).collect();
        stage.cluster.apply(json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "CSINode",
            "metadata": {"name": "csi"}, "spec": {"drivers": drivers},
        }))
    };
    csi_node(&["other.example.com"]).await?;
    let kubelet = stage.cluster.join(node("csi")).await?;
    stage.warden.wait_for_log("able to watch csinodes again").await?;
    stage.blocked("csi", "csi:disk.example.com").await?;
    csi_node(&["other.example.com", "disk.example.com"]).await?;
    opened(&kubelet, "csi", "ready").await.map(drop)
}
