//! Deadlines, which neither a restart nor a recreated pod moves.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use serde_json::json;
use test_cluster::{Kubelet, eventually, eventually_ok};

use super::stage::{DAEMONS, Stage, gate, node, opened, release_time, taint, time_added};

const TIMEOUTS: &str = "taintwarden_taint_timeouts_total";
const READINESS: i64 = 24;

async fn timed_out_condition(kubelet: &Kubelet, status: &str) -> Result<String> {
    eventually_ok(&format!("StartupGateTimedOut to be {status}"), || async {
        let conditions = kubelet.node().await?.status.and_then(|status| status.conditions);
        let ours = conditions.into_iter().flatten().find(|it| it.type_ == "StartupGateTimedOut");
        ours.filter(|it| it.status == status).and_then(|it| it.message).context("it is not")
    })
    .await
}

async fn recreate_every_second(pods: Api<Pod>) -> Result<()> {
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    let (at_once, its) =
        (DeleteParams::default().grace_period(0), ListParams::default().labels("app=flapping"));
    loop {
        seconds.tick().await;
        pods.delete_collection(&at_once, &its).await?;
    }
}

#[tokio::test]
async fn each_hold_times_out_once_and_on_time_though_the_controller_is_killed() -> Result<()> {
    let absent = json!({"daemonSets": [{"namespace": DAEMONS, "name": "absent"}]});
    let mut stage = Stage::new(&json!({"gates": [
        gate("flapping", &json!({"timeouts": {"readiness": format!("{READINESS}s")}})),
        gate("absent", &json!({"timeouts": {"scheduling": "1s"}, "waitFor": absent})),
        gate("stuck", &json!({"timeouts": {"readiness": "1s"}, "onTimeout": "Hold"})),
    ]}))
    .await?;
    let flapping = stage.begin("flapping").await?;
    let start = time_added(&flapping, "flapping").await?.as_second();
    let churn =
        tokio::spawn(recreate_every_second(Api::namespaced(stage.cluster.client(), DAEMONS)));

    let absent = stage.cluster.join(node("absent")).await?;
    let stuck = stage.begin("stuck").await?;
    assert_eq!(opened(&absent, "absent", "timeout").await?["lastBlocker"], "daemons/absent");
    assert!(timed_out_condition(&stuck, "True").await?.contains("daemons/stuck"));
    for (gate, reason, action) in
        [("absent", "scheduling", "release"), ("stuck", "readiness", "hold")]
    {
        stage.cluster.event("Node", gate, "GateTimedOut").await?;
        let labels = [("gate", gate), ("reason", reason), ("action", action)];
        assert_eq!(stage.warden.metric(TIMEOUTS, &labels).await?, 1.0, "{gate}");
    }

    let is_half_way = || Timestamp::now().as_second() >= start + READINESS / 2;
    eventually("half the timeout to pass", async || is_half_way().then_some(())).await?;
    taint(&flapping, "flapping").await?;
    stage.warden.restart().await?;
    let due = Timestamp::now().as_second().max(start + READINESS);
    let record = opened(&flapping, "flapping", "timeout").await?;
    // A clock that began again at the restart would run at least twelve seconds longer.
    let opened_at = release_time(&record)?.as_second();
    ensure!((start + READINESS..=due + 4).contains(&opened_at), "due at {due}: {opened_at}");
    ensure!(!churn.is_finished(), "the pod was not recreated throughout");
    churn.abort();

    stage.blocked_by_its_daemon("stuck").await?;
    stuck.run_daemon(DAEMONS, "stuck").await?;
    opened(&stuck, "stuck", "ready").await?;
    timed_out_condition(&stuck, "False").await?;
    // The last event of all, so that a repeat of an earlier one has had its chance.
    stage.cluster.event("Node", "stuck", "TaintRemoved").await?;
    for name in ["flapping", "absent", "stuck"] {
        stage.cluster.event("Node", name, "GateTimedOut").await?;
        let events = stage.cluster.events("Node", name, "GateTimedOut").await?;
        assert_eq!((events.len(), stage.said("timed out", name).len()), (1, 1), "{name}");
    }
    Ok(())
}
