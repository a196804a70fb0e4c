//! The traps of a joining node.

use anyhow::{Result, ensure};
use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::DeleteParams;
use serde_json::json;
use test_cluster::{Cluster, Kubelet, NodeBuilder, eventually, eventually_ok};

use super::stage::{DAEMONS, Stage, daemon_set, gate, node, opened, side_by_side, time_added};
use crate::support::warden;

#[tokio::test]
async fn a_joining_node_is_not_released_on_what_it_seems_to_be() -> Result<()> {
    let annotated = json!({"daemonSets": [{"annotation": "taintwarden.io/required"}]});
    let stage = Stage::new(&json!({
        "gates": [
            gate("late", &json!({"nodeSelector": {"matchLabels": {"scenario": null, "cloud": "yes"}}})),
            gate("reused", &json!({})),
            gate("inherited", &json!({})),
            gate("clock", &json!({})),
            gate("booting", &json!({})),
            gate("guest", &json!({"waitFor": annotated})),
        ],
        "transientTaints": ["example.com/boot*"],
        "trustedNamespaces": ["kube-system"],
    }))
    .await?;
    side_by_side([
        labels_may_come_until_registration_ends(&stage).boxed_local(),
        an_earlier_nodes_pod_must_turn_ready_anew(&stage).boxed_local(),
        an_earlier_nodes_pod_that_stays_ready_counts_after_a_minute(&stage).boxed_local(),
        a_time_added_from_the_future_is_corrected(&stage).boxed_local(),
        a_transient_taint_excuses_no_daemon(&stage).boxed_local(),
        an_untrusted_annotation_holds_no_node(&stage).boxed_local(),
    ])
    .await
}

async fn labels_may_come_until_registration_ends(stage: &Stage) -> Result<()> {
    const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
    stage.cluster.apply(daemon_set("late")).await?;
    let unlabelled = NodeBuilder::new("late").label("cloud", "yes").taint(UNINITIALIZED);
    let kubelet = stage.cluster.join(unlabelled).await?;
    stage.blocked("late", &format!("taint:{UNINITIALIZED}")).await?;
    stage.edit_node("late", &json!({"metadata": {"labels": {"scenario": "late"}}})).await?;
    kubelet.remove_taint(UNINITIALIZED).await?;
    stage.blocked_by_its_daemon("late").await?;
    kubelet.run_daemon(DAEMONS, "late").await?;
    opened(&kubelet, "late", "ready").await.map(drop)
}

/// A node that takes the name of an earlier one, and with it a pod that says Ready.
async fn heir(stage: &Stage, name: &str) -> Result<(Kubelet, Pod)> {
    let earlier = stage.begin(name).await?;
    let pod = earlier.run_daemon(DAEMONS, name).await?;
    opened(&earlier, name, "ready").await?;
    Api::<Node>::all(stage.cluster.client()).delete(name, &DeleteParams::default()).await?;
    Ok((stage.cluster.join(node(name)).await?, pod))
}

async fn an_earlier_nodes_pod_that_stays_ready_counts_after_a_minute(stage: &Stage) -> Result<()> {
    let (kubelet, _) = heir(stage, "inherited").await?;
    // Half way first, since one wait is not long enough.
    let own = [("gate", "inherited")];
    stage.warden.wait_for_metric("taintwarden_oldest_hold_seconds", &own, 30.0).await?;
    let record = opened(&kubelet, "inherited", "ready").await?;
    ensure!(record["heldSeconds"].as_i64() >= Some(60), "it did not wait the doubt out: {record}");
    Ok(())
}

async fn an_earlier_nodes_pod_must_turn_ready_anew(stage: &Stage) -> Result<()> {
    let (kubelet, pod) = heir(stage, "reused").await?;
    eventually("the old pod to be doubted", async || {
        let holds = stage.said("holding", "reused");
        holds.last()?["blockers"].as_str()?.contains("before the node started").then_some(())
    })
    .await?;
    kubelet.set_pod_ready(&pod, false).await?;
    kubelet.set_pod_ready(&pod, true).await?;
    let record = opened(&kubelet, "reused", "ready").await?;
    ensure!(record["heldSeconds"].as_i64() < Some(60), "it waited the doubt out: {record}");
    Ok(())
}

async fn a_time_added_from_the_future_is_corrected(stage: &Stage) -> Result<()> {
    stage.cluster.apply(daemon_set("clock")).await?;
    let tomorrow = format!("{:.0}", Timestamp::now() + SignedDuration::from_hours(24));
    let taints = json!([{"key": "clock", "effect": "NoSchedule", "timeAdded": tomorrow}]);
    let kubelet =
        stage.cluster.join(node("clock").merge(&json!({"spec": {"taints": taints}}))).await?;
    eventually_ok("the hold's start to be stamped", || async {
        ensure!(time_added(&kubelet, "clock").await? <= Timestamp::now(), "it is still to come");
        Ok(())
    })
    .await
}

async fn a_transient_taint_excuses_no_daemon(stage: &Stage) -> Result<()> {
    stage.cluster.apply(daemon_set("booting")).await?;
    let kubelet = stage.cluster.join(node("booting").taint("example.com/booting")).await?;
    stage.blocked_by_its_daemon("booting").await?;
    kubelet.remove_taint("example.com/booting").await?;
    kubelet.run_daemon(DAEMONS, "booting").await?;
    opened(&kubelet, "booting", "ready").await.map(drop)
}

async fn an_untrusted_annotation_holds_no_node(stage: &Stage) -> Result<()> {
    stage.cluster.apply(daemon_set("guest").required()).await?;
    opened(&stage.cluster.join(node("guest")).await?, "guest", "empty").await.map(drop)
}

/// A paused controller finds both events waiting when it wakes, and reads them in either order.
#[tokio::test]
async fn a_node_that_overtakes_its_daemon_set_still_waits_for_it() -> Result<()> {
    let cluster = Cluster::lease().await?;
    let policy = json!({"gates": [{"name": "race", "taint": "race", "inject": false}]});
    let without_webhooks = warden().policy(&policy.to_string()).edit_manifests(|objects| {
        objects.retain(|it| !it["kind"].as_str().unwrap().ends_with("WebhookConfiguration"));
    });
    let stage = Stage { warden: without_webhooks.start(&cluster).await?, cluster };
    stage.enforce(&policy).await?;
    // The watch of DaemonSets has more to read, so the Node tends to win.
    let padding = "x".repeat(200_000);
    for round in 0..6 {
        let name = format!("race-{round}");
        stage.warden.signal("STOP")?;
        stage.cluster.apply(daemon_set(&name).required().annotation("padding", &padding)).await?;
        let kubelet = stage.cluster.register(node(&name).taint("race")).await?;
        stage.warden.signal("CONT")?;
        let verdict = eventually("a verdict", async || {
            ["holding", "released"].into_iter().find(|it| !stage.said(it, &name).is_empty())
        });
        assert_eq!(verdict.await?, "holding", "{:?}", kubelet.taints().await?);
    }
    Ok(())
}
