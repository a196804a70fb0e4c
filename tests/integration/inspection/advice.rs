//! The commands that `status` and `explain` suggest can be pasted.

use anyhow::Result;
use serde_json::json;
use test_cluster::{Cluster, DaemonSetBuilder};

use super::{daemon, data, held, named, says, serverless, text};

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
        (&explained, "backfill apps/intolerant"),
        (&status, "explain worker"),
        (&status, "backfill apps/intolerant"),
    ] {
        assert!(report.contains(&format!(" taintwarden {command} {all}\n")), "{command}: {report}");
    }
    says(&explained, &[&format!("$ kubectl {kubeconfig} {context} -n apps describe pod agent-")])
}

#[tokio::test]
async fn a_daemon_that_refuses_tolerations_is_sent_to_its_annotation_not_to_backfill() -> Result<()>
{
    let cluster = serverless("").await?;
    let refusal = json!({"metadata": {"annotations": {"taintwarden.io/tolerate": "None"}}});
    cluster.apply(DaemonSetBuilder::new("apps", "shy").required().merge(&refusal)).await?;
    cluster.join(held("worker")).await?;
    let annotate =
        "kubectl -n apps annotate daemonset/shy --overwrite taintwarden.io/tolerate=Gates";

    let report = data(&cluster, &["explain", "worker"]).await?;
    assert_eq!(named(&report["gates"][0]["requirements"], "apps/shy")["nextCommand"], annotate);
    let warnings = data(&cluster, &["status"]).await?["warnings"].to_string();
    says(&warnings, &[&format!("refuses the tolerations; run `{annotate}`")])
}
