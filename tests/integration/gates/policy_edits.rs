//! Edits of the policy and of a held node leave no taint behind.

use anyhow::Result;
use serde_json::json;
use test_cluster::{Kubelet, NodeBuilder};

use super::stage::{DAEMONS, POLICY, Stage, daemon_set, gate, node, opened, recorded, taint};
use crate::support::taint_keys;

const FOREIGN: &str = "dedicated";

async fn assert_only_foreign_taint(kubelet: &Kubelet) -> Result<()> {
    assert_eq!(taint_keys(&kubelet.node().await?), [FOREIGN], "{}", kubelet.name());
    Ok(())
}

#[tokio::test]
async fn no_rename_relabel_or_change_of_mode_leaves_a_taint_behind() -> Result<()> {
    let own = json!({"matchLabels": {"scenario": "old"}});
    let wait = json!({"nodeSelector": own, "waitFor": {"daemonSets": [{"selector": own}]}});
    let pool = gate("pool", &json!({"inject": false, "waitFor": wait["waitFor"]}));
    let stage = Stage::new(&json!({"gates": [gate("old", &wait)]})).await?;
    let tolerant = json!({"tolerations": [{"operator": "Exists"}]});
    stage.cluster.apply(daemon_set("old").pod_spec(&tolerant)).await?;
    let named = |name| NodeBuilder::new(name).label("scenario", "old").taint(FOREIGN);

    let relabelled = stage.cluster.join(named("relabelled")).await?;
    let renamed = stage.cluster.join(named("renamed")).await?;
    stage.warden.wait_for_metric("taintwarden_nodes_held", &[("gate", "old")], 2.0).await?;
    stage.edit_node("relabelled", &json!({"metadata": {"labels": {"scenario": null}}})).await?;
    opened(&relabelled, "old", "empty").await?;

    let mut policy = json!({"gates": [gate("new", &wait), pool]});
    stage.enforce(&policy).await?;
    opened(&renamed, "old", "retired").await?;
    let retired = [("gate", "old"), ("reason", "retired")];
    stage.warden.wait_for_metric("taintwarden_taint_removals_total", &retired, 1.0).await?;

    let mut nodes = vec![relabelled, renamed];
    for (mode, [before, after]) in
        [("Audit", ["to-audit", "in-audit"]), ("Release", ["to-release", "in-release"])]
    {
        policy["mode"] = "Enforce".into();
        stage.enforce(&policy).await?;
        let held = stage.cluster.join(named(before).taint("pool")).await?;
        taint(&held, "new").await?;
        policy["mode"] = mode.into();
        stage.warden.set_policy(&policy.to_string()).await?;
        opened(&held, "new", "retired").await?;
        opened(&held, "pool", "retired").await?;
        let joined = stage.cluster.join(named(after)).await?;
        assert!(!taint_keys(joined.first_version()).contains(&"new"), "{mode} injected");
        nodes.extend([held, joined]);
    }
    // The off switch also takes a taint that a node pool goes on setting.
    let pooled = stage.cluster.join(named("pooled").taint("pool")).await?;
    opened(&pooled, "pool", "retired").await?;
    for kubelet in nodes.iter().chain([&pooled]) {
        assert_only_foreign_taint(kubelet).await?;
    }

    audit_leaves_another_tools_taint(&stage).await
}

async fn audit_leaves_another_tools_taint(stage: &Stage) -> Result<()> {
    let gates = [gate("theirs", &json!({}))];
    stage.warden.set_policy(&json!({"mode": "Audit", "gates": gates}).to_string()).await?;
    let stored = stage.cluster.apply(daemon_set("theirs")).await?;
    assert_eq!(stored["spec"]["template"]["spec"].get("tolerations"), None);
    let unready = node("theirs").build().to_string();
    let output = stage.cluster.kubectl(&["create", "--dry-run=server", "-f-"], &unready).await?;
    assert!(output.stderr.contains("would add the taint theirs:NoSchedule"), "{output:?}");

    let kubelet = stage.cluster.join(NodeBuilder::new("theirs").taint("theirs")).await?;
    let would = [("gate", "theirs"), ("reason", "empty")];
    stage.warden.wait_for_metric("taintwarden_audited_releases_total", &would, 1.0).await?;
    assert_eq!(taint(&kubelet, "theirs").await?.time_added, None);
    Ok(())
}

#[tokio::test]
async fn a_new_gate_is_pending_until_its_daemons_tolerate_it() -> Result<()> {
    let mut stage = Stage::new(&json!({"gates": []})).await?;
    stage.cluster.apply(daemon_set("new")).await?;
    // A new list makes sure that the controller knows the DaemonSet before it reads the gate.
    stage.warden.restart().await?;
    let policy = json!({"gates": [gate("new", &json!({}))]});
    stage.warden.set_policy(&policy.to_string()).await?;
    let event = stage.cluster.event("ConfigMap", POLICY, "GatePending").await?;
    let message = event.message.unwrap();
    assert!(message.contains("daemons/new") && message.contains("backfill"), "{message}");
    let early = stage.cluster.join(NodeBuilder::new("early").label("scenario", "new")).await?;
    assert!(!taint_keys(early.first_version()).contains(&"new"));

    stage.cluster.apply(daemon_set("new").annotation("taintwarden.io/backfill", "1")).await?;
    stage.enforce(&policy).await?;

    // An active gate stays active, and reports a daemon that can never start.
    let stubborn = daemon_set("stubborn").label("scenario", "new");
    let stubborn = stubborn.pod_spec(&json!({"nodeSelector": {"scenario": "new"}}));
    stage.cluster.apply(stubborn.annotation("taintwarden.io/tolerate", "None")).await?;
    let kubelet = stage.cluster.join(node("new")).await?;
    kubelet.run_daemon(DAEMONS, "new").await?;
    let message = stage.cluster.event("Node", "new", "GateDeadlocked").await?.message.unwrap();
    assert!(message.contains("daemons/stubborn (does not tolerate new:NoSchedule)"), "{message}");
    assert!(message.contains("`taintwarden explain new`"), "{message}");
    stage.blocked("new", "daemons/stubborn").await?;

    kubelet.remove_taint("new").await?;
    recorded(&kubelet, "new", "reason", "manual".into()).await?;
    assert_eq!(stage.said("joined ungated", "early").len(), 0);
    Ok(())
}
