//! Who gets which tolerations.

use super::placement;
use crate::model::{Effect, Toleration, Workload, WorkloadKind, names};
use crate::policy::{Gate, Policy, Profile};

const NODE_CRITICAL: &str = "system-node-critical";

/// All that the policy gives a workload, whether it has them already or not.
pub fn wanted(policy: &Policy, workload: &Workload) -> Vec<Toleration> {
    if let Some(profile) = chosen_profile(policy, workload) {
        return of_profile(policy, profile);
    }
    let mut wanted = Vec::new();
    if workload.kind == WorkloadKind::DaemonSet {
        if policy.critical_daemon_sets.iter().any(|matcher| policy.selects(matcher, workload)) {
            wanted.extend(of_profile(policy, Profile::SystemDaemon));
        }
        if policy.gates.iter().any(|gate| policy.awaits(gate, workload).is_some()) {
            wanted.extend(keys(policy.gates.iter().filter(|it| must_pass(policy, workload, it))));
        } else if workload.template.priority_class.as_deref() == Some(NODE_CRITICAL) {
            wanted.extend(of_profile(policy, Profile::Gates));
        }
    }
    for rule in policy.tolerations.iter().filter(|rule| policy.selects(&rule.matcher, workload)) {
        wanted.extend(of_profile(policy, rule.profile));
        wanted.extend(rule.add.iter().cloned());
    }
    wanted
}

/// Those of `wanted` that neither `present` nor an earlier one of `wanted` covers.
pub fn uncovered(wanted: Vec<Toleration>, present: &[Toleration]) -> Vec<Toleration> {
    let mut uncovered: Vec<Toleration> = Vec::new();
    for toleration in wanted {
        if !present.iter().chain(&uncovered).any(|other| other.covers(&toleration)) {
            uncovered.push(toleration);
        }
    }
    uncovered
}

/// The DaemonSets that some gate waits for and that this gate's taint would keep off a node.
pub fn locked_out<'a>(
    policy: &'a Policy,
    gate: &'a Gate,
    daemon_sets: &'a [Workload],
) -> impl Iterator<Item = &'a Workload> {
    daemon_sets.iter().filter(move |daemon_set| {
        !daemon_set.deleting
            && must_pass(policy, daemon_set, gate)
            && gate.taints().iter().any(|taint| placement::keeps_off(taint, daemon_set))
    })
}

/// The profile that the workload's `tolerate` annotation asks for, where that counts.
pub fn chosen_profile(policy: &Policy, workload: &Workload) -> Option<Profile> {
    let profile = workload.annotation_values(names::TOLERATE).next()?.parse().ok()?;
    // A Deployment's pod must be able to leave a dead node.
    let is_safe = profile != Profile::SystemDaemon || workload.kind == WorkloadKind::DaemonSet;
    (is_safe && policy.trusts(&workload.namespace) && governs(policy, workload.kind))
        .then_some(profile)
}

/// Whether the policy gives tolerations to this kind at all.
pub fn governs(policy: &Policy, kind: WorkloadKind) -> bool {
    kind == WorkloadKind::DaemonSet || policy.tolerations.iter().any(|it| it.matcher.kind == kind)
}

/// Whether the DaemonSet must start while `gate` is shut: some gate waits for it and does not come
/// after `gate`.
fn must_pass(policy: &Policy, daemon_set: &Workload, gate: &Gate) -> bool {
    let mut waiting = policy.gates.iter().filter(|it| policy.awaits(it, daemon_set).is_some());
    waiting.any(|waiting| !waiting.after.contains(&gate.name))
}

fn of_profile(policy: &Policy, profile: Profile) -> Vec<Toleration> {
    match profile {
        Profile::SystemDaemon => {
            [Effect::NoSchedule, Effect::NoExecute].map(|it| Toleration::exists("", it)).into()
        }
        Profile::Gates => keys(policy.gates.iter()).collect(),
        Profile::None => Vec::new(),
    }
}

fn keys<'a>(gates: impl Iterator<Item = &'a Gate>) -> impl Iterator<Item = Toleration> {
    gates.flat_map(Gate::taints).map(|taint| Toleration::exists(&taint.key, taint.effect))
}
