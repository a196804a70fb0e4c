//! Holds that go on: a daemon that stays down, and removals that the API server refuses.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::FutureExt;
use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicyBinding;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;
use test_cluster::eventually;

use super::stage::{
    DAEMONS, Stage, daemon_set, gate, node, opened, side_by_side, taint, time_added,
};
use crate::support::released;

const KEEP_THE_TAINT: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: keep}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  validations:
    - message: the pool owns this taint
      expression: >-
        !oldObject.spec.?taints.orValue([]).exists(t, t.key == 'refused') ||
        object.spec.?taints.orValue([]).exists(t, t.key == 'refused')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: keep}
spec: {policyName: keep, validationActions: [Deny]}";

#[tokio::test]
async fn a_hold_that_goes_on_says_why_and_ends_when_it_can() -> Result<()> {
    let same = json!({"matchLabels": {"scenario": "refused"}});
    let beside = json!({"nodeSelector": same, "waitFor": {"daemonSets": [{"selector": same}]}});
    let stage = Stage::new(&json!({"gates": [
        gate("slow", &json!({})),
        gate("refused", &json!({})),
        gate("beside", &beside),
        gate("full", &json!({})),
    ]}))
    .await?;
    side_by_side([
        a_long_hold_names_its_blocker(&stage).boxed_local(),
        a_refused_removal_is_retried_slowly(&stage).boxed_local(),
        a_node_without_room_for_the_record_is_released(&stage).boxed_local(),
    ])
    .await
}

async fn a_long_hold_names_its_blocker(stage: &Stage) -> Result<()> {
    let kubelet = stage.begin("slow").await?;
    let start = time_added(&kubelet, "slow").await?;
    let event = stage.cluster.event("Node", "slow", "GateWaiting").await?;
    assert!(event.first_timestamp.unwrap().0.duration_since(start).as_secs() >= 30);
    let message = event.message.unwrap();
    ensure!(message.contains("daemons/slow (pod is not ready); it times out in 9m"), "{message}");
    let (metrics, slow) = (stage.warden.metrics().await?, [("gate", "slow")]);
    assert_eq!(metrics.sum("taintwarden_nodes_held", &slow), 1.0);
    assert!(metrics.sum("taintwarden_oldest_hold_seconds", &slow) >= 20.0);

    kubelet.run_daemon(DAEMONS, "slow").await?;
    let last = [("gate", "slow"), ("blocker", "daemons/slow")];
    stage.warden.wait_for_metric("taintwarden_last_blocker_total", &last, 1.0).await?;
    eventually("the gauges to fall", async || {
        let metrics = stage.warden.metrics().await.ok()?;
        let gauges = ["nodes_held", "nodes_blocked", "oldest_hold_seconds"];
        gauges
            .iter()
            .all(|it| metrics.sum(&format!("taintwarden_{it}"), &slow) == 0.0)
            .then_some(())
    })
    .await?;
    eventually("the release to be logged", async || stage.said("released", "slow").pop()).await?;
    assert_eq!(["holding", "released"].map(|it| stage.said(it, "slow").len()), [1, 1]);
    Ok(())
}

async fn a_refused_removal_is_retried_slowly(stage: &Stage) -> Result<()> {
    stage.cluster.apply_yaml(KEEP_THE_TAINT).await?;
    let kubelet = stage.begin("refused").await?;
    let nodes = Api::<Node>::all(stage.cluster.client());
    let (dry_run, bare) = (PatchParams::default().dry_run(), json!({"spec": {"taints": null}}));
    eventually("the admission policy to apply", async || {
        nodes.patch("refused", &dry_run, &Patch::Merge(&bare)).await.err()
    })
    .await?;

    let began = Instant::now();
    kubelet.run_daemon(DAEMONS, "refused").await?;
    opened(&kubelet, "beside", "ready").await?;
    let event = stage.cluster.event("Node", "refused", "RemovalDenied").await?;
    assert!(event.message.unwrap().contains("the pool owns this taint"));
    for beat in 0..10 {
        let patch = json!({"metadata": {"annotations": {"beat": beat.to_string()}}});
        stage.edit_node("refused", &patch).await?;
    }
    // Once for both gates together, once alone, and then no sooner than five seconds later.
    let denied = [("gate", "refused"), ("reason", "denied")];
    let errors = "taintwarden_taint_removal_errors_total";
    let attempts = stage.warden.wait_for_metric(errors, &denied, 3.0).await?;
    let seconds = began.elapsed().as_secs_f64();
    ensure!(attempts <= 2.0 + seconds / 5.0, "{attempts} attempts in {seconds} s");
    taint(&kubelet, "refused").await?;
    assert_eq!(stage.warden.metric("taintwarden_nodes_held", &[("gate", "refused")]).await?, 1.0);

    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(stage.cluster.client());
    bindings.delete("keep", &DeleteParams::default()).await?;
    opened(&kubelet, "refused", "ready").await?;
    assert_eq!(stage.cluster.events("Node", "refused", "RemovalDenied").await?.len(), 1);
    Ok(())
}

async fn a_node_without_room_for_the_record_is_released(stage: &Stage) -> Result<()> {
    stage.cluster.apply(daemon_set("full")).await?;
    let filler = "x".repeat(256 * 1024 - "filler".len());
    let kubelet = stage.cluster.join(node("full").annotation("filler", &filler)).await?;
    kubelet.run_daemon(DAEMONS, "full").await?;
    let annotations = released(&kubelet, "full").await?.metadata.annotations;
    ensure!(annotations == Some([("filler".into(), filler)].into()), "the annotations changed");
    Ok(())
}
