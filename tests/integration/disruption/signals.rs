//! With one healthy replica.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use test_cluster::{Cluster, open_definition};

use super::{Doomed, POLICY, counted, see_pods};
use crate::support::installed_with;
use crate::support::machines::{completed, real_definition};

fn owned_by(kind: &str) -> Value {
    let owner =
        json!({"apiVersion": "v1", "kind": kind, "name": "a", "uid": "u", "controller": true});
    json!({"ownerReferences": [owner]})
}

/// A node with three pods that count, and five that do not.
async fn mixed(cluster: &Cluster) -> Result<Doomed<'_>> {
    let node = Doomed::join(cluster, "abrupt", 2).await?;
    let pods = Api::<Pod>::default_namespaced(cluster.client());
    node.run_pod(&owned_by("DaemonSet")).await?;
    node.run_pod(&json!({"annotations": {"kubernetes.io/config.mirror": "a"}})).await?;
    for phase in ["Succeeded", "Failed"] {
        node.kubelet
            .patch_pod_status(&node.run_pod(&json!({})).await?, &json!({"phase": phase}))
            .await?;
    }
    for terminating in [json!({}), owned_by("StatefulSet")] {
        pods.delete(&node.run_pod(&terminating).await?.name_any(), &DeleteParams::default())
            .await?;
    }
    Ok(node)
}

#[tokio::test]
async fn drains_and_deletes_count_just_the_pods_that_lose_their_node() -> Result<()> {
    let (cluster, warden) = installed_with(POLICY, &["startup"]).await?;
    let abrupt = Box::pin(mixed(&cluster)).await?;

    let mut drained = Doomed::join(&cluster, "drained", 5).await?;
    drained.evict(1).await?;
    drained.cordon(true).await?;
    let job = drained.pods.remove(0);
    drained.kubelet.patch_pod_status(&job, &json!({"phase": "Succeeded"})).await?;
    drained.evict(3).await?;

    let mut guarded = Doomed::join(&cluster, "guarded", 2).await?;
    guarded.cordon(true).await?;
    guarded.evict(1).await?;
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"node": "guarded"}}});
    let metadata = json!({"namespace": "default", "name": "guard"});
    cluster.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget})).await?;
    // As the disruption controller would, or the API server asks to come back later.
    let status = r#"{"status":{"observedGeneration":1,"currentHealthy":1,"desiredHealthy":1,"expectedPods":1,"disruptionsAllowed":0}}"#;
    let patch = ["patch", "pdb", "guard", "--subresource=status", "--type=merge", "-p", status];
    assert!(cluster.kubectl(&patch, "").await?.status.success());
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": guarded.pods[0].name_any()}});
    let url = format!("/api/v1/namespaces/default/pods/{}/eviction", guarded.pods[0].name_any());
    let answer =
        cluster.kubectl(&["create", "--raw", &url, "-f", "-"], &eviction.to_string()).await?;
    assert!(answer.stderr.contains("disruption budget"), "{}", answer.stderr);

    let mut uncordoned = Doomed::join(&cluster, "uncordoned", 3).await?;
    uncordoned.cordon(true).await?;
    uncordoned.evict(2).await?;
    uncordoned.cordon(false).await?;

    let lingering = Doomed::join(&cluster, "lingering", 2).await?;
    lingering.cordon(true).await?;
    let pods = Api::<Pod>::default_namespaced(cluster.client());
    pods.evict(&lingering.pods[0].name_any(), &EvictParams::default()).await?;

    let reused = Doomed::join(&cluster, "reused", 2).await?;
    see_pods(&cluster, &[&warden]).await?;
    assert_eq!(
        warden.metric("taintwarden_pods_disrupted_total", &[]).await?,
        0.0,
        "no node is gone yet"
    );
    for (node, reason, pods) in [
        (&abrupt, "deleted", 3.0),
        (&drained, "drained", 3.0),
        (&guarded, "drained", 2.0),
        (&uncordoned, "deleted", 1.0),
        (&lingering, "drained", 2.0),
    ] {
        node.delete().await?;
        let name = node.kubelet.name();
        assert_eq!(counted(&warden, name, 1.0, reason).await?, (pods, 1.0), "{name}");
    }
    let event = cluster.event("Node", "drained", "PodsDisrupted").await?;
    assert_eq!(event.message.unwrap(), "3 pods lost this node; reason: drained");

    reused.delete().await?;
    let successor = Doomed::join(&cluster, "reused", 1).await?;
    see_pods(&cluster, &[&warden]).await?;
    successor.delete().await?;
    assert_eq!(counted(&warden, "reused", 2.0, "deleted").await?, (3.0, 2.0));

    let unwatched = Doomed::join(&cluster, "unwatched", 1).await?;
    warden.set_policy(&format!("{POLICY}\nmetrics: {{podDisruptions: false}}")).await?;
    see_pods(&cluster, &[&warden]).await?;
    unwatched.delete().await?;
    see_pods(&cluster, &[&warden]).await?;
    assert_eq!(warden.metric("taintwarden_nodes_disrupted_total", &[]).await?, 7.0);
    Ok(())
}

#[tokio::test]
async fn each_removers_signals_give_its_reason() -> Result<()> {
    let (cluster, warden) = installed_with(POLICY, &["startup"]).await?;
    let scale_down = "ToBeDeletedByClusterAutoscaler";
    let outdated = "node.cluster.x-k8s.io/outdated-revision";
    let mut nodes = Vec::new();
    // The taints while one of two pods is evicted, those afterwards, the cordon, and the result.
    for (name, during, after, cordon, reason, pods) in [
        ("scaled", &[scale_down][..], &[scale_down][..], true, "scale_down", 2.0),
        ("spared", &[scale_down], &[], false, "deleted", 1.0),
        ("hinted", &["DeletionCandidateOfClusterAutoscaler"], &[], false, "deleted", 1.0),
        ("rolled-back", &["karpenter.sh/disrupted"], &[], false, "deleted", 1.0),
        ("rolled", &[outdated], &[outdated], true, "rollout", 2.0),
        ("outdated", &[outdated], &[outdated], false, "deleted", 1.0),
        ("dead", &[], &[], false, "unhealthy", 2.0),
    ] {
        let mut node = Doomed::join(&cluster, name, 2).await?;
        node.set_taints(during).await?;
        node.cordon(cordon).await?;
        if reason == "unhealthy" {
            node.kubelet
                .patch_status(&json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}))
                .await?;
        }
        node.evict(1).await?;
        node.set_taints(after).await?;
        nodes.push((node, reason, pods));
    }
    see_pods(&cluster, &[&warden]).await?;
    for (node, reason, pods) in nodes {
        node.delete().await?;
        let name = node.kubelet.name();
        assert_eq!(counted(&warden, name, 1.0, reason).await?, (pods, 1.0), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn karpenters_reasons_come_from_the_node_claim() -> Result<()> {
    let mut small = open_definition("karpenter.sh", "NodeClaim", "nodeclaims", &["v1"]);
    small["spec"]["scope"] = json!("Cluster");
    small["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    for definition in [small].into_iter().chain(real_definition("karpenter.sh", "nodeclaims")?) {
        let (cluster, warden) = installed_with(POLICY, &["startup"]).await?;
        cluster.apply(&definition).await?;
        let kubectl = async |args: &[&str]| {
            let output = cluster.kubectl(args, "").await?;
            anyhow::ensure!(output.status.success(), "{}", output.stderr);
            Ok(())
        };
        let set_status = async |name: &str, patch: Value| {
            let patch = format!("--patch={patch}");
            kubectl(&["patch", "nodeclaim", name, "--subresource=status", "--type=merge", &patch])
                .await
        };
        let mut nodes = Vec::new();
        for (name, condition, lifetime, reason) in [
            ("a", Some("Underutilized"), "720h", "underutilized"),
            ("b", Some("Empty"), "720h", "empty"),
            ("c", Some("Drifted"), "0s", "drifted"),
            ("d", None, "0s", "expired"),
            ("e", None, "720h", "deleted"),
            ("f", None, "Never", "deleted"),
            ("rolled-back", Some("Drifted"), "720h", "deleted"),
        ] {
            let mut node = Doomed::join(&cluster, name, 2).await?;
            let spec = json!({"expireAfter": lifetime, "requirements": []});
            let metadata = json!({"name": name, "finalizers": ["karpenter.sh/termination"]});
            let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec});
            cluster.apply(completed(&definition, claim)).await?;
            let conditions = condition.map(|reason| {
                json!([{
                    "type": "DisruptionReason", "status": "True", "reason": reason, "message": "",
                    "lastTransitionTime": "2026-01-01T00:00:00Z",
                }])
            });
            let status = json!({"status": {"nodeName": name, "providerID": format!("test://{name}"), "conditions": conditions}});
            set_status(name, status).await?;
            node.set_taints(&["karpenter.sh/disrupted"]).await?;
            node.evict(2).await?;
            nodes.push((node, reason));
        }
        warden.wait_for_log("karpenter.sh/v1").await?;
        set_status("rolled-back", json!({"status": {"conditions": null}})).await?;
        kubectl(&["delete", "nodeclaims", "--all", "--wait=false"]).await?;
        see_pods(&cluster, &[&warden]).await?;
        for (node, reason) in nodes {
            node.delete().await?;
            let name = node.kubelet.name();
            assert_eq!(counted(&warden, name, 1.0, reason).await?, (2.0, 1.0), "{name}");
        }
    }
    Ok(())
}
