//! One replica writes, and another takes over.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use test_cluster::{Cluster, Kubelet, NAMESPACE, NodeBuilder, Warden};

use super::{apply_role, leads, stands_by};
use crate::support::{STARTUP, active, impatient_warden, installed, released, taint_keys};

const REMOVALS: &str = "taintwarden_taint_removals_total";
const LEASE: Duration = Duration::from_secs(15);

async fn lease(cluster: &Cluster) -> Result<LeaseSpec> {
    Ok(Api::<Lease>::namespaced(cluster.client(), NAMESPACE)
        .get("taintwarden")
        .await?
        .spec
        .unwrap())
}

/// From one holder's last renewal until the next one acquired the Lease.
fn gap(old: LeaseSpec, new: LeaseSpec) -> Duration {
    assert_ne!(old.holder_identity, new.holder_identity);
    new.acquire_time.unwrap().0.duration_since(old.renew_time.unwrap().0).unsigned_abs()
}

/// A gated node with nothing to wait for, which a leader releases at once.
async fn releasable(cluster: &Cluster, name: &str) -> Result<Kubelet> {
    cluster.register(NodeBuilder::new(name).taint(STARTUP)).await
}

async fn assert_wrote_nothing(replica: &Warden) -> Result<()> {
    assert!(replica.metric(REMOVALS, &[]).await? < 1.0);
    Ok(())
}

#[tokio::test]
async fn the_leader_alone_writes_and_hands_over_as_soon_as_it_is_stopped() -> Result<()> {
    let (cluster, leader) = installed().await?;
    let standby = leader.add_replica().await?;
    released(&releasable(&cluster, "before").await?, STARTUP).await?;
    leader.wait_for_metric(REMOVALS, &[], 1.0).await?;
    assert_wrote_nothing(&standby).await?;

    let (old, stopped) = (lease(&cluster).await?, Instant::now());
    assert!(leader.stop().await?.success());
    standby.wait_for_log("\"leading\"").await?;
    eprintln!("took over {:?} after SIGTERM", stopped.elapsed());
    assert!(gap(old, lease(&cluster).await?) < LEASE, "the Lease ran out, and was not released");
    released(&releasable(&cluster, "after").await?, STARTUP).await.map(drop)
}

#[tokio::test]
async fn a_killed_leader_is_succeeded_when_its_lease_ends_and_no_sooner() -> Result<()> {
    let (cluster, leader) = installed().await?;
    let standby = leader.add_replica().await?;
    let killed = Instant::now();
    leader.kill();
    let old = lease(&cluster).await?;
    let node = releasable(&cluster, "orphan").await?;
    standby.wait_for_log("\"leading\"").await?;
    eprintln!("took over {:?} after SIGKILL", killed.elapsed());
    let gap = gap(old, lease(&cluster).await?);
    assert!(LEASE <= gap && gap < 2 * LEASE, "{gap:?}");
    released(&node, STARTUP).await.map(drop)
}

#[tokio::test]
async fn a_leader_that_wakes_after_its_lease_writes_nothing() -> Result<()> {
    let cluster = Cluster::lease().await?;
    let sleeper = impatient_warden().start(&cluster).await?;
    active(&sleeper, "startup").await?;
    let successor = sleeper.add_replica().await?;
    successor.take_webhooks().await?;
    sleeper.signal("STOP")?;
    leads(&successor).await?;

    // With the successor frozen in turn, a release could only be the sleeper's.
    successor.signal("STOP")?;
    let node = releasable(&cluster, "bait").await?;
    sleeper.signal("CONT")?;
    stands_by(&sleeper).await?;
    assert!(taint_keys(&node.node().await?).contains(&STARTUP));
    successor.signal("CONT")?;
    successor.wait_for_metric(REMOVALS, &[], 1.0).await?;
    assert_wrote_nothing(&sleeper).await
}

#[tokio::test]
async fn a_leader_that_cannot_renew_names_the_rule_and_stops_writing_until_it_can() -> Result<()> {
    let (cluster, leader) = installed().await?;
    apply_role(&cluster, Some("leases")).await?;
    let line = leader.wait_for_log("missing permission").await?;
    assert!(line.contains("resources: [leases], resourceNames: [taintwarden]"), "{line}");
    stands_by(&leader).await?;
    let renewed = lease(&cluster).await?.renew_time.unwrap().0;
    assert!(jiff::Timestamp::now().duration_since(renewed).unsigned_abs() < LEASE);

    let node = cluster.register(NodeBuilder::new("waiting")).await?;
    leader.wait_until_called().await?;
    assert!(taint_keys(&node.node().await?).contains(&STARTUP));
    apply_role(&cluster, None).await?;
    released(&node, STARTUP).await?;
    assert_eq!(leader.logs().matches("missing permission").count(), 1);
    Ok(())
}
