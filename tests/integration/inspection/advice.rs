//! The commands that `status` and `explain` suggest can be pasted.

use anyhow::Result;
use serde_json::json;
use test_cluster::{Cluster, DaemonSetBuilder};

use super::{daemon, held, says, text};

#[tokio::test]
async fn each_command_leads_to_the_same_cluster_and_installation_in_one_line() -> Result<()> {
    let cluster = Cluster::lease().await?;
    let policy = json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"namespace": "default", "name": "mine"}, "data": {"policy.yaml": "mode: Enforce"},
    });
    cluster.apply(policy).await?;
    cluster.apply(daemon("agent")).await?;
    cluster.apply(DaemonSetBuilder::new("apps", "intolerant").required()).await?;
    cluster.join(held("worker")).await?.daemon_pod("apps", "agent").await?;
    let context = cluster.kubectl(&["config", "current-context"], "").await?.stdout;
    let kubeconfig = format!("--kubeconfig={}", cluster.kubeconfig().display());
    let context = format!("--context={}", context.trim());
    let flags = [&kubeconfig, &context, "--namespace=default", "--policy-configmap=mine"];
    let all = flags.join(" ");

    let explained = text(&cluster, &[&["explain", "worker"][..], &flags].concat()).await?;
    let status = text(&cluster, &[&["status"][..], &flags].concat()).await?;
    for (report, command) in [
        (&explained, "release worker"),
        (&explained, "backfill"),
        (&status, "explain worker"),
        (&status, "backfill"),
    ] {
        assert!(report.contains(&format!(" taintwarden {command} {all}\n")), "{command}: {report}");
    }
    says(&explained, &[&format!("$ kubectl {kubeconfig} {context} -n apps describe pod agent-")])
}
