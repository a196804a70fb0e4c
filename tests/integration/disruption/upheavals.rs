//! Through a gap in the watches, and a change of leader.

use anyhow::Result;
use test_cluster::Cluster;

use super::{Doomed, POLICY, counted, see_pods};
use crate::support::warden;

#[tokio::test]
async fn a_node_that_went_while_nobody_watched_is_counted_from_the_next_list() -> Result<()> {
    let cluster = Cluster::start().await?;
    let warden = warden().policy(POLICY).args(["--leader-elect=false"]).start(&cluster).await?;
    let mut gone = Doomed::join(&cluster, "gone", 3).await?;
    let _stays = Doomed::join(&cluster, "stays", 1).await?;
    see_pods(&cluster, &[&warden]).await?;

    // The first restart ends the watches, and the second makes what they missed unrepeatable.
    warden.signal("STOP")?;
    cluster.restart_api_server().await?;
    gone.cordon(true).await?;
    gone.evict(2).await?;
    gone.delete().await?;
    cluster.restart_api_server().await?;
    warden.signal("CONT")?;
    // The cordon was never seen.
    assert_eq!(counted(&warden, "gone", 1.0, "deleted").await?, (3.0, 1.0));
    assert_eq!(warden.metric("taintwarden_nodes_disrupted_total", &[]).await?, 1.0);
    Ok(())
}

#[tokio::test]
async fn a_new_leader_counts_all_that_the_old_one_did_not_and_nothing_twice() -> Result<()> {
    let cluster = Cluster::lease().await?;
    let first = warden().policy(POLICY).start(&cluster).await?;
    first.wait_for_metric("taintwarden_leader", &[], 1.0).await?;
    let second = first.add_replica().await?;
    let before = Doomed::join(&cluster, "before", 1).await?;
    let between = Doomed::join(&cluster, "between", 2).await?;
    let mut across = Doomed::join(&cluster, "across", 4).await?;
    see_pods(&cluster, &[&first, &second]).await?;
    before.delete().await?;
    assert_eq!(counted(&first, "before", 1.0, "deleted").await?, (1.0, 1.0));

    across.cordon(true).await?;
    across.evict(2).await?;
    first.kill();
    between.delete().await?;
    across.evict(1).await?;
    assert_eq!(counted(&second, "between", 1.0, "deleted").await?, (2.0, 1.0));
    across.delete().await?;
    assert_eq!(counted(&second, "across", 1.0, "drained").await?, (4.0, 1.0));
    assert_eq!(second.metric("taintwarden_pods_disrupted_total", &[]).await?, 6.0);
    Ok(())
}
