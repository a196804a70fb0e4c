//! `status --watch`, off a terminal.

use anyhow::Result;
use test_cluster::{Cluster, Sandbox, eventually_ok};

use super::{daemon, held, says, set_policy};
use crate::support::binary;

#[tokio::test]
async fn it_appends_a_plain_report_at_each_change_and_says_when_it_has_gone_blind() -> Result<()> {
    let cluster = Cluster::start_api_server_only().await?;
    set_policy(&cluster, "").await?;
    cluster.apply(daemon("agent")).await?;
    let sandbox = Sandbox::new()?;
    let mut command = sandbox.command(binary());
    command.args(["status", "--watch"]).env("KUBECONFIG", cluster.kubeconfig());
    let watcher = sandbox.spawn("status", &mut command)?;
    let shows =
        async |phrase| eventually_ok(phrase, || async { says(&watcher.log(), &[phrase]) }).await;

    shows("0 of 0 nodes held").await?;
    cluster.register(held("worker")).await?;
    shows("apps/agent: no pod on the node (1 node at gate startup)").await?;
    set_policy(&cluster, "gates: [{name: startup, waitFor: {csiDrivers: [disk.example.com]}}]")
        .await?;
    shows("csi:disk.example.com: not in the CSINode").await?;
    cluster.stop_api_server();
    shows("this report is out of date: the API server cannot be reached").await?;

    let log = watcher.log();
    assert!(!log.contains('\u{1b}'), "{log:?}");
    assert_eq!(log.matches(" held at ").count(), 4, "{log}");
    Ok(())
}
