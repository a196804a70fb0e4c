//! The `MutatingAdmissionPolicy`, which taints nodes while no replica can.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};
use test_cluster::{Cluster, NodeBuilder, Programs, eventually_ok};

use super::{CHART, in_checkout, of_kind, render, template, yaml};
use crate::support::{KARPENTER_STARTUP, STARTUP, active, warden};

const POLICY: &str = "
gates:
  - name: startup
  - {name: foreign, taint: a.io/foreign, inject: false}
  - {name: labels, taint: 'a.io/labels=x:NoExecute', nodeSelector: {matchLabels: {pool: a, gpu: true}}}
  - name: in
    taint: {key: a.io/in, value: 0}
    nodeSelector: {matchExpressions: [{key: pool, operator: In, values: [a, '']}]}
  - name: not-in
    taint: a.io/not-in=y
    nodeSelector: {matchExpressions: [{key: pool, operator: NotIn, values: [a, 1]}]}
  - name: exists
    taint: {key: a.io/exists, effect: PreferNoSchedule}
    nodeSelector:
      matchExpressions: [{key: gpu, operator: Exists}, {key: pool, operator: DoesNotExist}]
nodeTaints:
  - nodeSelector: {matchLabels: {dedicated: 'yes'}}
    taints: [{key: dedicated, effect: NoSchedule, propagation: Always}]
";

fn nodes() -> Vec<NodeBuilder> {
    let node = || NodeBuilder::new("worker");
    vec![
        node(),
        node().merge(&json!({"metadata": {"labels": null}})),
        node().label("pool", "a"),
        node().label("pool", "a").label("gpu", "true"),
        node().label("pool", "").label("gpu", "true"),
        node().label("pool", "1"),
        node().label("gpu", ""),
        node().label("karpenter.sh/nodepool", "default"),
        node().taint("karpenter.sh/unregistered:NoExecute"),
        node().label("type", "virtual-kubelet"),
        node().label("eks.amazonaws.com/compute-type", "fargate"),
        node().label("eks.amazonaws.com/compute-type", "ec2"),
        node().taint(KARPENTER_STARTUP).taint("a.io/not-in=other"),
        node().taint(&format!("{STARTUP}:NoExecute")),
    ]
}

/// The taints that the node would be stored with. Only the webhook has a clock for `timeAdded`.
async fn taints(cluster: &Cluster, node: NodeBuilder) -> Result<Vec<String>> {
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let node: Node = serde_json::from_value(node.build())?;
    let stored = Api::all(cluster.client()).create(&dry_run, &node).await?;
    let taints = stored.spec.and_then(|spec| spec.taints).unwrap_or_default().into_iter();
    Ok(taints
        .map(|it| format!("{}={}:{}", it.key, it.value.unwrap_or_default(), it.effect))
        .collect())
}

async fn verdicts(cluster: &Cluster) -> Result<Vec<Vec<String>>> {
    futures::future::try_join_all(nodes().into_iter().map(|node| taints(cluster, node))).await
}

async fn assert_refused(cluster: &Cluster) -> Result<()> {
    let chart = in_checkout(CHART).display().to_string();
    let install = ["install", "taintwarden", &chart, "--set", "admissionPolicy.enabled=true"];
    let output = cluster.run(cluster.programs().path("helm")?, &install, "").await?;
    assert!(!output.status.success());
    assert!(output.stderr.contains("which this cluster does not serve"), "{}", output.stderr);
    Ok(())
}

#[tokio::test]
async fn with_every_replica_dead_it_taints_as_the_webhook_did_or_the_chart_refuses_it() -> Result<()>
{
    let cluster = Cluster::lease().await?;
    if !cluster.supports_mutating_policies() {
        return assert_refused(&cluster).await;
    }
    let values = json!({"policy": yaml(POLICY), "admissionPolicy": {"enabled": true}});
    let is_backstop = |it: &Value| it["kind"].as_str().unwrap().contains("AdmissionPolicy");
    let (backstop, rest) =
        render(&cluster, &values).into_iter().partition::<Vec<_>, _>(is_backstop);
    let builder = warden().edit_manifests(|all| *all = rest).args(["--leader-elect=false"]);
    let mut warden = builder.start(&cluster).await?;
    for gate in ["startup", "labels", "in", "not-in", "exists"] {
        active(&warden, gate).await?;
    }
    let webhooks = verdicts(&cluster).await?;
    assert!(webhooks.iter().collect::<BTreeSet<_>>().len() >= 10, "too alike: {webhooks:#?}");

    warden.kill();
    for object in backstop {
        cluster.apply(object).await?;
    }
    eventually_ok("the policy to apply", || async {
        let taints = taints(&cluster, NodeBuilder::new("probe").label("dedicated", "yes")).await?;
        ensure!(taints == webhooks[0], "it gives {taints:?}");
        Ok(())
    })
    .await?;
    assert_eq!(verdicts(&cluster).await?, webhooks);

    warden.restart().await?;
    warden.wait_until_called().await?;
    assert_eq!(verdicts(&cluster).await?, webhooks, "the two together");
    Ok(())
}

#[tokio::test]
async fn it_exists_only_while_a_gate_is_enforced_and_injected() -> Result<()> {
    let programs = Programs::find().await?;
    let served = ["--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"];
    for (policy, exists) in [
        ("mode: Enforce", true),
        ("mode: Audit", false),
        ("mode: Release", false),
        ("gates: [{name: theirs, inject: false}]", false),
    ] {
        let values = json!({"policy": yaml(policy), "admissionPolicy": {"enabled": true}});
        let objects = template(&programs, &values, &served)?;
        assert_eq!(!of_kind(&objects, "MutatingAdmissionPolicy").is_null(), exists, "{policy}");
    }
    Ok(())
}
