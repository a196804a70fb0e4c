//! What the promises allow, worked out from plain numbers and without the code under test.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::rules::fixtures::at;

pub const REGISTERING: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// Each DaemonSet, and the pool that it is confined to.
pub const DAEMONS: [(&str, Option<&str>); 3] =
    [("any", None), ("only-a", Some("a")), ("only-b", Some("b"))];

#[derive(Clone, Debug)]
pub struct GateModel {
    pub name: &'static str,
    pub key: &'static str,
    pub inject: bool,
    pub pool: Option<&'static str>,
    pub after: Option<&'static str>,
    pub daemon: (&'static str, Option<&'static str>),
    pub settle: i64,
    pub scheduling: i64,
    pub readiness: i64,
    pub holds_on: bool,
    pub rearms: bool,
}

#[derive(Clone, Debug)]
pub struct PolicyModel {
    pub mode: &'static str,
    pub gates: Vec<GateModel>,
}

#[derive(Clone, Copy, Debug)]
pub enum Daemon {
    /// Without a pod since then, as far as a controller can know.
    Absent(i64),
    Starting,
    Ready(i64),
}

#[derive(Debug)]
pub struct NodeModel {
    pub json: Value,
    pub created: i64,
    pub daemons: BTreeMap<&'static str, Daemon>,
    /// By key: no clock of its hold may start before this.
    pub earliest_start: BTreeMap<String, i64>,
    /// By key: nor may the readiness clock start after this.
    pub latest_start: BTreeMap<&'static str, i64>,
    /// When anything but time last happened to it.
    pub calm_since: i64,
}

pub struct Oracle {
    pub policy: PolicyModel,
    /// Each key that was ever enforced, and since when it no longer is.
    pub retired: BTreeMap<&'static str, Option<i64>>,
    /// The retired keys that no node had any more, once their minute was over.
    pub swept: BTreeSet<&'static str>,
    pub now: i64,
}

impl PolicyModel {
    pub fn text(&self) -> String {
        let gates = self.gates.iter().map(|gate| {
            let seconds = |count: i64| format!("{count}s");
            json!({
                "name": gate.name,
                "taint": gate.key,
                "inject": gate.inject,
                "nodeSelector": gate.pool.map(|pool| json!({"matchLabels": {"pool": pool}})),
                "after": gate.after.as_slice(),
                "waitFor": {"daemonSets": [{"selector": {"matchLabels": {"app": gate.daemon.0}}}]},
                "settle": seconds(gate.settle),
                "timeouts": {"scheduling": seconds(gate.scheduling), "readiness": seconds(gate.readiness)},
                "onTimeout": if gate.holds_on { "Hold" } else { "Release" },
                "rearm": if gate.rearms { "Always" } else { "Never" },
            })
        });
        json!({"mode": self.mode, "gates": gates.collect::<Value>()}).to_string()
    }

    pub fn enforced(&self) -> &[GateModel] {
        if self.mode == "Enforce" { &self.gates } else { &[] }
    }
}

pub fn taints(node: &Value) -> &[Value] {
    node["spec"]["taints"].as_array().map_or(&[], Vec::as_slice)
}

pub fn has(node: &Value, key: &str) -> bool {
    taints(node).iter().any(|taint| taint["key"] == key && taint["effect"] == "NoSchedule")
}

impl NodeModel {
    pub fn is_in(&self, pool: Option<&str>) -> bool {
        pool.is_none_or(|pool| self.json["metadata"]["labels"]["pool"] == pool)
    }

    /// How the gate's daemon stands, if it belongs here.
    fn daemon_of(&self, gate: &GateModel) -> Option<Daemon> {
        self.is_in(gate.daemon.1).then(|| self.daemons[gate.daemon.0])
    }

    fn is_ready(&self, gate: &GateModel, now: i64) -> bool {
        let has_settled = |it| matches!(it, Daemon::Ready(since) if since + gate.settle <= now);
        !has(&self.json, REGISTERING) && self.daemon_of(gate).is_none_or(has_settled)
    }
}

impl Oracle {
    /// A controller has read the policy, and seen these nodes.
    pub fn follow(&mut self, nodes: &[&NodeModel]) {
        for (key, since) in &self.retired {
            let has_it = |node: &&NodeModel| {
                taints(&node.json).iter().any(|it| it["key"] == *key && self.is_left_over(it, node))
            };
            if since.is_some_and(|since| since + 60 < self.now) && !nodes.iter().any(has_it) {
                self.swept.insert(key);
            }
        }
        for since in self.retired.values_mut() {
            since.get_or_insert(self.now);
        }
        self.retired.extend(self.policy.enforced().iter().map(|gate| (gate.key, None)));
        self.swept.retain(|key| self.retired[key].is_some());
    }

    fn is_left_over(&self, taint: &Value, node: &NodeModel) -> bool {
        let key = taint["key"].as_str().unwrap();
        let Some(Some(retired)) = self.retired.get(key) else { return false };
        let added = taint["timeAdded"].as_str().map(|time| time.parse::<Timestamp>().unwrap());
        let is_old = match added.filter(|time| *time <= at(self.now)) {
            Some(added) => added <= at(retired + 60),
            None => node.created <= retired + 60 && !self.swept.contains(key),
        };
        is_old && taint["effect"] == "NoSchedule"
    }

    fn is_ours(&self, taint: &Value, node: &NodeModel) -> bool {
        let is_named =
            |gate: &GateModel| taint["key"] == gate.key && taint["effect"] == "NoSchedule";
        self.is_left_over(taint, node)
            || (self.policy.mode != "Audit" && self.policy.gates.iter().any(is_named))
    }

    /// Whether a gate that this one comes after, directly or not, has its taint on the node.
    pub fn is_queued(&self, gate: &GateModel, node: &Value) -> bool {
        let ahead = self.policy.gates.iter().find(|ahead| Some(ahead.name) == gate.after);
        ahead.is_some_and(|ahead| has(node, ahead.key) || self.is_queued(ahead, node))
    }

    /// Promise 1, at registration.
    pub fn check_join(&self, node: &NodeModel) {
        for gate in self.policy.enforced().iter().filter(|it| it.inject && node.is_in(it.pool)) {
            assert!(has(&node.json, gate.key), "promise 1: joined without {gate:?}");
        }
    }

    /// Promises 1 and 3, for a write that turned `before` into the node as it is.
    pub fn check_write(&self, before: &Value, node: &NodeModel) {
        let foreign = |json| -> Vec<_> {
            taints(json).iter().filter(|taint| !self.is_ours(taint, node)).collect()
        };
        assert_eq!(foreign(before), foreign(&node.json), "promise 3: a foreign taint was touched");
        for gate in self.policy.enforced() {
            if !has(before, gate.key) || has(&node.json, gate.key) {
                continue;
            }
            let start = node.earliest_start[gate.key];
            let is_unscheduled = matches!(node.daemon_of(gate),
                Some(Daemon::Absent(since)) if since.max(start) + gate.scheduling <= self.now);
            let is_late = !gate.holds_on && (is_unscheduled || start + gate.readiness <= self.now);
            assert!(
                (node.is_ready(gate, self.now) || is_late) && !self.is_queued(gate, &node.json),
                "promise 1: {gate:?} opened early at {} on {node:?}",
                self.now
            );
        }
    }

    /// Promise 2, for a node on which a running controller has nothing left to do.
    pub fn check_rest(&self, node: &NodeModel) {
        let now = self.now;
        for taint in taints(&node.json).iter().filter(|taint| self.is_ours(taint, node)) {
            let gate = self.policy.enforced().iter().find(|gate| taint["key"] == gate.key);
            let gate = gate.unwrap_or_else(|| panic!("promise 2: {taint} was left behind"));
            if self.is_queued(gate, &node.json) {
                continue;
            }
            let is_overdue = !gate.holds_on && node.latest_start[gate.key] + gate.readiness <= now;
            assert!(!is_overdue, "promise 2: {gate:?} is past its deadline at {now} on {node:?}");
            let is_due = node.is_ready(gate, now) && node.calm_since + gate.settle <= now;
            assert!(!is_due, "promise 2: {gate:?} is ready and still shut at {now} on {node:?}");
        }
    }
}
