//! Taints from the policy's rules and from Machines, brought to Nodes and kept there.

mod from_machines;
mod from_policy;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use test_cluster::{Kubelet, eventually_ok};

/// `key=value` with the effect NoSchedule. A leading `!` makes it `OnInitialization`.
fn declared(taints: &[&str]) -> Value {
    let one = |text: &&str| {
        let propagation = if text.starts_with('!') { "OnInitialization" } else { "Always" };
        let (key, value) = text.trim_start_matches('!').split_once('=').unwrap();
        json!({"key": key, "value": value, "effect": "NoSchedule", "propagation": propagation})
    };
    taints.iter().map(one).collect()
}

/// The taints that have a value, as `key=value` in the Node's order.
fn valued(node: &Node) -> Vec<String> {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.filter_map(|taint| Some(format!("{}={}", taint.key, taint.value.as_ref()?))).collect()
}

/// Waits until the Node has just these valued taints, and the annotation tracks just these keys.
async fn settles(
    kubelet: &Kubelet,
    annotation: &str,
    taints: &[&str],
    tracked: &[&str],
) -> Result<Node> {
    let tracked: Vec<_> = tracked.iter().map(|key| format!("{key}:NoSchedule")).collect();
    eventually_ok(
        &format!("{} to have {taints:?} and track {tracked:?}", kubelet.name()),
        || async {
            let node = kubelet.node().await?;
            let found = (valued(&node), node.annotations().get(annotation));
            ensure!(found.0 == taints && found.1 == Some(&tracked.join(",")), "it has {found:?}");
            Ok(node)
        },
    )
    .await
}

/// Writes an annotation with the kubelet's own credentials.
async fn forge(kubelet: &Kubelet, annotation: &str, value: &str) -> Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {annotation: value}}}));
    Api::<Node>::all(kubelet.client())
        .patch(kubelet.name(), &PatchParams::default(), &patch)
        .await?;
    Ok(())
}
