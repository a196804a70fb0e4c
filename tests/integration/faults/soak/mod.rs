//! Nodes join and go while every fault strikes in a seeded order, and a checker sees each version.
//!
//! `TAINTWARDEN_SOAK_SEED` and `TAINTWARDEN_SOAK_NODES` make it another run, or a longer one.

mod checker;
mod lifetime;

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use serde_json::json;
use test_cluster::{
    Cluster, ClusterOptions, DaemonSetBuilder, NodeBuilder, Warden, eventually, eventually_ok,
};
use tokio::time::sleep;

use self::checker::{LAST, Seen, TIMEOUT};
use self::lifetime::Lives;
use super::proxy::{Call, Fault, Proxy};
use super::{LIST, PATCH};
use crate::support::{active, impatient_warden, warden};

const CONCURRENT_NODES: u64 = 8;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// The gate `startup` stays as it is, while all round it changes.
fn policy(rng: &mut Rng) -> String {
    let timeout = format!("{TIMEOUT:#}");
    let gate = |name: &str| json!({"name": name, "timeouts": {"scheduling": timeout, "readiness": timeout}});
    let mut gates = vec![gate("startup")];
    gates.extend(rng.bool().then(|| gate(&format!("extra-{}", rng.u8(..3)))));
    let taint = json!({"key": "ruled", "effect": "PreferNoSchedule", "propagation": "Always"});
    let rules = Vec::from_iter(rng.bool().then(|| json!({"taints": [taint]})));
    json!({"gates": gates, "nodeTaints": rules, "metrics": {"podDisruptions": rng.bool()}})
        .to_string()
}

/// Makes the DaemonSet that the gates wait for, and a checker that starts here.
async fn stage(cluster: &Cluster) -> Result<(Lives, impl Future<Output = Result<Seen>> + use<>)> {
    let spec = json!({"tolerations": [{"operator": "Exists"}]});
    let daemon_set =
        cluster.apply(DaemonSetBuilder::new("default", "cni").required().pod_spec(&spec)).await?;
    let nodes = Api::<Node>::all(cluster.client());
    let start = nodes.list(&ListParams::default()).await?.metadata.resource_version.unwrap();
    let lives =
        Lives { client: cluster.client(), daemon_set: daemon_set["metadata"]["uid"].clone() };
    Ok((lives, checker::watch(nodes, start)))
}

async fn api_server() -> Result<Cluster> {
    // Served from etcd, the checker's watch can resume across a restart without a gap.
    let api_server_args = vec!["--watch-cache-sizes=nodes#0".into()];
    Cluster::start_with(&ClusterOptions {
        api_server_only: true,
        api_server_args,
        ..ClusterOptions::default()
    })
    .await
}

#[derive(Clone, Copy, Debug)]
enum Strike {
    Writes(Fault),
    Lists(Fault),
    Expire(&'static str),
    Silence(&'static str),
    EditPolicy,
    RestartApiServer,
    RestartEtcd,
    FreezeLeader,
    KillLeader,
}

/// These strike again and again.
const LIGHT: [Strike; 16] = [
    Strike::Writes(Fault::Status(409)),
    Strike::Writes(Fault::Status(422)),
    Strike::Writes(Fault::Status(429)),
    Strike::Writes(Fault::Status(500)),
    Strike::Writes(Fault::LoseAnswer),
    Strike::Writes(Fault::Delay(Duration::from_millis(50))),
    Strike::Lists(Fault::Status(403)),
    Strike::Lists(Fault::Delay(Duration::from_millis(500))),
    Strike::Expire("nodes"),
    Strike::Expire("pods"),
    Strike::Expire("daemonsets"),
    Strike::Silence("nodes"),
    Strike::Silence("pods"),
    Strike::EditPolicy,
    Strike::EditPolicy,
    Strike::EditPolicy,
];

/// These strike in the first round only, so that afterwards one process's memory can be followed.
const HEAVY: [Strike; 4] =
    [Strike::RestartApiServer, Strike::RestartEtcd, Strike::FreezeLeader, Strike::KillLeader];

struct Chaos<'a> {
    cluster: &'a Cluster,
    proxy: &'a Proxy,
    replicas: [Warden; 2],
    rng: Rng,
}

impl Chaos<'_> {
    async fn round(&mut self, mut strikes: Vec<Strike>) -> Result<()> {
        self.rng.shuffle(&mut strikes);
        for strike in strikes {
            self.strike(strike).await?;
            sleep(Duration::from_millis(self.rng.u64(200..600))).await;
            self.proxy.heal();
        }
        Ok(())
    }

    async fn strike(&mut self, strike: Strike) -> Result<()> {
        match strike {
            Strike::Writes(fault) => self.proxy.inject(PATCH, fault, self.rng.usize(1..8)),
            Strike::Lists(fault) => self.proxy.inject(LIST, fault, 2),
            Strike::Expire(resource) => {
                self.proxy.inject(Call::Watch(resource), Fault::Status(500), 1);
                self.proxy.expire(resource);
            }
            Strike::Silence(resource) => self.proxy.silence(resource),
            Strike::EditPolicy => {
                let text = policy(&mut self.rng);
                eventually_ok("a policy edit", || self.replicas[0].set_policy(&text)).await?;
            }
            Strike::RestartApiServer => self.cluster.restart_api_server().await?,
            Strike::RestartEtcd => self.cluster.restart_etcd().await?,
            Strike::FreezeLeader => {
                let leader = &self.replicas[self.leader().await?];
                leader.signal("STOP")?;
                sleep(Duration::from_secs(3)).await;
                leader.signal("CONT")?;
            }
            Strike::KillLeader => self.replicas[self.leader().await?].restart().await?,
        }
        Ok(())
    }

    async fn leader(&self) -> Result<usize> {
        eventually("a leader", async || {
            let leads = async |at: usize| {
                self.replicas[at].metric("taintwarden_leader", &[]).await.is_ok_and(|it| it == 1.0)
            };
            if leads(0).await { Some(0) } else { leads(1).await.then_some(1) }
        })
        .await
    }

    /// Each replica's resident memory, where the system tells.
    fn memory(&self) -> Vec<String> {
        let of = |replica: &Warden| {
            let status = std::fs::read_to_string(format!("/proc/{}/status", replica.pid())).ok()?;
            Some(status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim().to_owned())
        };
        self.replicas.iter().filter_map(of).collect()
    }
}

#[tokio::test]
async fn through_every_fault_no_promise_is_broken() -> Result<()> {
    let (seed, at_least) =
        (setting("TAINTWARDEN_SOAK_SEED", 1), setting("TAINTWARDEN_SOAK_NODES", 0));
    let mut rng = Rng::with_seed(seed);
    let cluster = api_server().await?;
    let proxy = Proxy::start(&cluster).await?;
    let (lives, checker) = stage(&cluster).await?;
    let first = impatient_warden()
        .kubeconfig(&proxy.kubeconfig)
        .policy(&policy(&mut rng))
        .start(&cluster)
        .await?;
    active(&first, "startup").await?;
    let second = first.add_replica().await?;
    let mut chaos =
        Chaos { cluster: &cluster, proxy: &proxy, replicas: [first, second], rng: rng.fork() };

    let (count, is_over) = (Cell::new(0), Cell::new(false));
    let strikes = async {
        chaos.round([&LIGHT[..], &HEAVY].concat()).await?;
        while count.get() < at_least {
            println!("{} lifetimes, memory {:?}", count.get(), chaos.memory());
            chaos.round(LIGHT.to_vec()).await?;
        }
        is_over.set(true);
        anyhow::Ok(())
    };
    let place = async |place: u64, mut rng: Rng| {
        while !is_over.get() {
            // Names come round again, as they do on bare metal.
            lives.live(&format!("node-{place}-{}", rng.u8(..50)), rng.fork()).await?;
            count.set(count.get() + 1);
            // The short run is there for the faults, and leaves the cores to other tests.
            sleep(Duration::from_millis(if at_least == 0 { 300 } else { 0 })).await;
        }
        anyhow::Ok(())
    };
    let width = CONCURRENT_NODES * if at_least == 0 { 1 } else { 4 };
    let places = futures::future::try_join_all((0..width).map(|at| place(at, rng.fork())));
    let story = async {
        tokio::try_join!(strikes, places)?;
        cluster.apply(NodeBuilder::new(LAST)).await
    };
    let (tally, _) = tokio::try_join!(checker, story)?;
    println!("seed {seed}: {} lifetimes, {tally:?}, memory {:?}", count.get(), chaos.memory());
    assert_eq!(tally.gated + tally.ungated, count.get(), "the checker missed a node");
    assert!(tally.released > 0, "{tally:?}");
    assert!(!proxy.hits(PATCH).is_empty(), "no write met a fault");
    Ok(())
}

#[tokio::test]
async fn the_checker_catches_writes_without_their_guard() -> Result<()> {
    let cluster = api_server().await?;
    let proxy = Proxy::start(&cluster).await?;
    let (lives, checker) = stage(&cluster).await?;
    let mut rng = Rng::with_seed(1);
    let warden =
        warden().kubeconfig(&proxy.kubeconfig).policy(&policy(&mut rng)).start(&cluster).await?;
    active(&warden, "startup").await?;
    proxy.inject(PATCH, Fault::StripGuard, usize::MAX);
    let place = async |place: u64, mut rng: Rng| {
        for _ in 0..100 {
            lives.live(&format!("node-{place}"), rng.fork()).await?;
        }
        anyhow::Ok(())
    };
    let story = async {
        futures::future::try_join_all((0..CONCURRENT_NODES).map(|at| place(at, rng.fork())))
            .await?;
        cluster.apply(NodeBuilder::new(LAST)).await
    };
    let verdict = tokio::try_join!(checker, story).map(drop).map_err(|error| error.to_string());
    assert!(verdict.as_ref().is_err_and(|it| it.contains("a foreign taint")), "{verdict:?}");
    Ok(())
}
