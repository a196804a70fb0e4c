//! `taintwarden cleanup`.

use std::cell::Cell;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::{Value, json};
use test_cluster::{
    Cluster, DaemonSetBuilder, Kubelet, NAMESPACE, NodeBuilder, eventually, open_definition,
};

use super::{
    HEADER, assert_fails, keys, mark_timed_out, pin_taint, report, run, timed_out,
    with_policy_alone,
};
use crate::support::{STARTUP, installed, installed_with, record, taint_keys};

const FOREIGN: [&str; 2] = ["example.com/dedicated", "readiness.k8s.io/other"];

async fn state(cluster: &Cluster) -> Result<Option<ConfigMap>> {
    Ok(Api::namespaced(cluster.client(), NAMESPACE).get_opt("taintwarden-state").await?)
}

/// Runs the command while nodes join, before, during and after, and checks what it leaves.
async fn clean_up_under_a_stream(cluster: &Cluster, line: &str) -> Result<Value> {
    let everywhere = json!({"tolerations": [{"operator": "Exists"}]});
    cluster.apply(DaemonSetBuilder::new("apps", "slow").required().pod_spec(&everywhere)).await?;
    let (joined, is_done) = (Cell::new(0), Cell::new(false));
    let stream = async {
        let mut kubelets = Vec::<Kubelet>::new();
        while !is_done.get() {
            let node = NodeBuilder::new(&format!("node-{}", joined.get()));
            kubelets.push(cluster.register(node.taint(FOREIGN[0]).taint(FOREIGN[1])).await?);
            joined.set(kubelets.len());
            // The stream's pace, not a wait.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        anyhow::Ok(kubelets)
    };
    let cleanup = async {
        eventually("the first nodes", async || (joined.get() >= 5).then_some(())).await?;
        let report = report(cluster, line).await;
        is_done.set(true);
        report
    };
    let (kubelets, report) = tokio::try_join!(stream, cleanup)?;

    assert!(taint_keys(kubelets[0].first_version()).contains(&STARTUP));
    for kubelet in &kubelets {
        assert_eq!(keys(kubelet).await?, FOREIGN, "{}", kubelet.name());
    }
    let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations";
    assert_eq!(cluster.kubectl(&["get", kinds, "-o", "name"], "").await?.stdout, "");
    assert_eq!(state(cluster).await?, None);
    Ok(report)
}

#[tokio::test]
async fn amid_joining_nodes_it_leaves_only_foreign_taints_while_the_controller_runs() -> Result<()>
{
    let (cluster, warden) = installed().await?;
    clean_up_under_a_stream(&cluster, "cleanup --yes --quiet-period 3s").await?;

    // Once the server has released a later node, it has had its chance to write the state back.
    let late = cluster.register(NodeBuilder::new("late").taint(STARTUP)).await?;
    crate::support::released(&late, STARTUP).await?;
    assert_eq!(state(&cluster).await?, None, "{}", warden.logs());
    Ok(())
}

#[tokio::test]
async fn amid_joining_nodes_it_leaves_only_foreign_taints_with_the_controller_dead() -> Result<()> {
    let (cluster, warden) = installed().await?;
    // Its successor admits and never removes a taint.
    warden.kill();
    let _webhook = crate::support::warden().args(["--components=webhook"]).start(&cluster).await?;
    let report = clean_up_under_a_stream(&cluster, "cleanup --yes --quiet-period 3s").await?;
    assert!(report["released"].as_array().unwrap().len() >= 5, "{report}");
    assert_eq!(report["deleted"].as_array().unwrap().len(), 3, "{report}");
    Ok(())
}

#[tokio::test]
async fn it_sweeps_former_gates_too_names_pools_and_can_run_twice() -> Result<()> {
    let before = format!("{HEADER}gates: [{{name: old, taint: example.com/old}}]");
    let (cluster, warden) = installed_with(&before, &["old"]).await?;
    warden.kill();
    let policy = format!(
        "{HEADER}gates: [{{name: net, taint: example.com/net, inject: false, onTimeout: Hold}}]
nodeTaints: [{{taints: [{{key: example.com/kept, effect: NoSchedule, propagation: Always}}]}}]"
    );
    let patch = json!({"data": {"policy.yaml": policy}}).to_string();
    let edit = ["patch", "-n", NAMESPACE, "configmap/taintwarden-policy", "-p", &patch];
    assert!(cluster.kubectl(&edit, "").await?.status.success());
    let all = ["example.com/old", "example.com/kept", "example.com/net", STARTUP];
    let node = all.iter().fold(NodeBuilder::new("worker"), |node, key| node.taint(key));
    let kubelet = cluster.register(node).await?;
    mark_timed_out(&kubelet).await?;
    cluster.apply(open_definition("karpenter.sh", "NodePool", "nodepools", &["v1"])).await?;
    for (name, key) in [("gated", "example.com/net"), ("other", "example.com/kept")] {
        let spec = json!({"startupTaints": [{"key": key, "effect": "NoSchedule"}]});
        let pool = json!({
            "apiVersion": "karpenter.sh/v1", "kind": "NodePool",
            "metadata": {"namespace": "default", "name": name}, "spec": {"template": {"spec": spec}},
        });
        cluster.apply(pool).await?;
    }

    assert_fails(&run(&cluster, "cleanup").await?, "pass --yes");
    let plan = report(&cluster, "cleanup --dry-run").await?;
    assert_eq!(keys(&kubelet).await?, all);
    assert!(!state(&cluster).await?.unwrap().data.unwrap().contains_key("stop"));

    let done = report(&cluster, "cleanup --yes --quiet-period 0s").await?;
    assert_eq!(keys(&kubelet).await?, ["example.com/kept"]);
    assert_eq!(timed_out(&kubelet).await?, "False");
    assert_eq!(record(&kubelet.node().await?, "old")["note"], "cleanup");
    let pools =
        json!([{"name": "NodePool default/gated", "taints": ["example.com/net:NoSchedule"]}]);
    assert_eq!(done["pools"], pools);
    for field in ["deleted", "timeoutsEnded", "pools"] {
        assert_eq!(plan[field], done[field], "{field}");
    }

    let again = run(&cluster, "cleanup --yes --quiet-period 0s").await?;
    assert!(again.status.success() && again.stdout.contains("Released 0 nodes"), "{again:?}");
    assert!(again.stderr.contains("NodePool default/gated still registers"), "{again:?}");
    assert_eq!(state(&cluster).await?, None);
    report(&cluster, "cleanup --yes --quiet-period 0s --namespace long-gone").await?;
    Ok(())
}

#[tokio::test]
async fn it_fails_and_keeps_the_state_when_a_taint_is_refused_or_keeps_coming() -> Result<()> {
    let cluster = with_policy_alone("gates: [{name: net, taint: example.com/net}]").await?;
    let node = |name: &str| NodeBuilder::new(name).taint("example.com/net").taint(STARTUP);
    let (pinned, free) =
        (cluster.register(node("pinned")).await?, cluster.register(node("free")).await?);
    pin_taint(&cluster, &pinned, "example.com/net").await?;
    let refused = run(&cluster, "cleanup --yes --quiet-period 0s").await?;
    assert_fails(&refused, "the pool owns this taint");
    assert_eq!(keys(&pinned).await?, ["example.com/net"]);
    assert!(keys(&free).await?.is_empty());
    assert_eq!(state(&cluster).await?.unwrap().data.unwrap()["stop"], "true");

    assert!(cluster.kubectl(&["delete", "node", "pinned"], "").await?.status.success());
    let pool = async {
        for number in 0.. {
            let kubelet = cluster.register(node(&format!("new-{number}"))).await?;
            crate::support::released(&kubelet, STARTUP).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        ended = pool => panic!("the pool stopped: {ended:?}"),
        output = run(&cluster, "cleanup --yes --timeout 1s") => assert_fails(&output?, "still appear after 1s"),
    }
    assert!(state(&cluster).await?.is_some());
    Ok(())
}

#[tokio::test]
async fn ending_an_audit_leaves_the_other_tools_taint() -> Result<()> {
    let policy =
        format!("{HEADER}mode: Audit\ngates: [{{name: theirs, taint: nodetaint/blocking}}]");
    let (cluster, _warden) = installed_with(&policy, &[]).await?;
    let node = NodeBuilder::new("worker").taint("nodetaint/blocking").taint(STARTUP);
    let kubelet = cluster.register(node).await?;
    report(&cluster, "cleanup --yes --quiet-period 1s").await?;
    assert_eq!(keys(&kubelet).await?, ["nodetaint/blocking"]);
    Ok(())
}
