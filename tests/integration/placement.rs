//! Our placement beside the real DaemonSet controller's, over random DaemonSets and Nodes.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Result, ensure};
use fastrand::Rng;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use test_cluster::{Cluster, DaemonSetBuilder, NodeBuilder, eventually_ok};

use crate::support::{active, warden};

const NODES: usize = 15;
const DAEMON_SETS: usize = 32;
const LABELS: [&str; 3] = ["zone", "size", "tier"];
const VALUES: [&str; 4] = ["1", "2", "10", "x"];
const TAINTS: [&str; 2] = ["example.com/a", "example.com/b"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

fn node_name(rng: &mut Rng) -> String {
    format!("node-{}", rng.usize(..NODES))
}

fn node(rng: &mut Rng, index: usize) -> NodeBuilder {
    let mut node = NodeBuilder::new(&format!("node-{index}"));
    for key in LABELS {
        if rng.u8(..4) > 0 {
            node = node.label(key, pick(rng, VALUES));
        }
    }
    for key in TAINTS {
        if rng.u8(..3) == 0 {
            node = node.taint(&format!("{key}={}:{}", pick(rng, ["1", "2"]), pick(rng, EFFECTS)));
        }
    }
    // The controller tolerates these by itself.
    match rng.u8(..5) {
        0 => node.taint("node.kubernetes.io/disk-pressure"),
        1 => node.taint("node.kubernetes.io/unreachable:NoExecute"),
        _ => node,
    }
}

fn term(rng: &mut Rng) -> Value {
    let expression = |rng: &mut Rng| {
        let operator = pick(rng, ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
        let values = match operator {
            "In" | "NotIn" => vec![pick(rng, VALUES), pick(rng, VALUES)],
            "Gt" | "Lt" => vec![pick(rng, VALUES)],
            _ => Vec::new(),
        };
        json!({"key": pick(rng, LABELS), "operator": operator, "values": values})
    };
    let field = |rng: &mut Rng| json!({"key": "metadata.name", "operator": pick(rng, ["In", "NotIn"]), "values": [node_name(rng)]});
    json!({
        "matchExpressions": (0..pick(rng, [0, 1, 1, 1, 2])).map(|_| expression(rng)).collect::<Value>(),
        "matchFields": (0..pick(rng, [0, 0, 1])).map(|_| field(rng)).collect::<Value>(),
    })
}

fn pod_spec(rng: &mut Rng) -> Value {
    let toleration = |rng: &mut Rng| {
        let effect = pick(rng, ["", "NoSchedule", "NoExecute"]);
        match rng.u8(..5) {
            0 => json!({"operator": "Exists", "effect": effect}),
            1 | 2 => json!({"key": pick(rng, TAINTS), "operator": "Exists", "effect": effect}),
            _ => {
                json!({"key": pick(rng, TAINTS), "value": pick(rng, ["1", "2"]), "effect": effect})
            }
        }
    };
    let tolerations: Value = (0..rng.u8(..3)).map(|_| toleration(rng)).collect();
    // Left pending, the pods cost the scheduler nothing and cannot be evicted.
    let mut spec = json!({"tolerations": tolerations, "schedulerName": "none"});
    if rng.u8(..4) == 0 {
        spec["nodeSelector"] = json!({pick(rng, LABELS): pick(rng, VALUES)});
    }
    if rng.u8(..3) > 0 {
        let terms: Value = (0..rng.u8(1..3)).map(|_| term(rng)).collect();
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        spec["affinity"] = json!({"nodeAffinity": required});
    }
    if rng.u8(..10) == 0 {
        spec["nodeName"] = json!(node_name(rng));
    }
    spec
}

/// The DaemonSet and the node that the controller made this pod for.
fn pair_of(pod: &Pod) -> (String, String) {
    let path = "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
    let node = json!(pod.spec).pointer(path).and_then(Value::as_str).unwrap().to_owned();
    (pod.owner_references()[0].name.clone(), node)
}

/// Each node has a gate of its own, so `nodes_blocked` tells which DaemonSets we require where.
#[tokio::test]
async fn we_require_a_daemon_set_exactly_where_the_controller_puts_it() -> Result<()> {
    let mut rng = Rng::with_seed(7);
    let mut policy = "gates:\n".to_owned();
    for index in 0..NODES {
        let selector = format!("{{matchLabels: {{kubernetes.io/hostname: node-{index}}}}}");
        writeln!(
            policy,
            "- {{name: node-{index}, taint: gate-{index}, nodeSelector: {selector}}}"
        )?;
    }
    let cluster = Cluster::lease().await?;
    let warden = warden().policy(&policy).start(&cluster).await?;
    active(&warden, "node-0").await?;
    // It belongs everywhere, so that no gate opens before the random ones are all there.
    let everywhere = json!({"tolerations": [{"operator": "Exists"}], "schedulerName": "none"});
    cluster
        .apply(DaemonSetBuilder::new("random", "anchor").required().pod_spec(&everywhere))
        .await?;
    for index in 0..NODES {
        cluster.join(node(&mut rng, index)).await?;
    }
    for index in 0..DAEMON_SETS {
        let daemon_set = DaemonSetBuilder::new("random", &format!("ds-{index}")).required();
        cluster.apply(daemon_set.pod_spec(&pod_spec(&mut rng))).await?;
    }

    let daemon_sets = Api::<DaemonSet>::namespaced(cluster.client(), "random");
    let pods = Api::<Pod>::namespaced(cluster.client(), "random");
    let agreed = eventually_ok("both sides to agree", || async {
        let statuses = daemon_sets
            .list(&ListParams::default())
            .await?
            .into_iter()
            .map(|it| it.status.unwrap());
        let statuses: Vec<_> = statuses.collect();
        ensure!(
            statuses.iter().all(|it| it.observed_generation.is_some()),
            "the controller is behind"
        );
        let theirs: BTreeSet<_> =
            pods.list(&ListParams::default()).await?.iter().map(pair_of).collect();
        let desired: i32 = statuses.iter().map(|status| status.desired_number_scheduled).sum();
        ensure!(theirs.len() == usize::try_from(desired)?, "the controller is still making pods");

        let metrics = warden.metrics().await?.0;
        let series =
            metrics.lines().filter_map(|it| it.strip_prefix("taintwarden_nodes_blocked{gate=\""));
        let ours: BTreeSet<_> = series
            .filter_map(|rest| {
                let (node, rest) = rest.split_once("\",blocker=\"random/")?;
                Some((rest.split_once('"')?.0.to_owned(), node.to_owned()))
            })
            .collect();
        ensure!(ours == theirs, "they differ on {:?}", ours.symmetric_difference(&theirs));
        Ok(ours.len())
    })
    .await?;
    let pairs = NODES * DAEMON_SETS;
    assert!((pairs / 5..pairs * 4 / 5).contains(&agreed), "{agreed} of {pairs} is no fair mix");
    Ok(())
}
