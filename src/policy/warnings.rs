//! What is valid in a policy, but risky.

use std::collections::HashMap;

use jiff::SignedDuration;

use super::{Gate, Policy, WaitFor};
use crate::model::{Brief, Effect};

/// When cluster-autoscaler gives up on a node, unless told otherwise.
const AUTOSCALER_PATIENCE: SignedDuration = SignedDuration::from_mins(15);

/// One line for each risk, in the order of the gates.
pub fn warnings(policy: &Policy) -> Vec<String> {
    let mut deadlines = HashMap::new();
    let mut warnings = Vec::new();
    for gate in &policy.gates {
        // A gate's clock starts when the last of those before it opens.
        let earlier = gate.after.iter().filter_map(|name| deadlines.get(name).copied());
        let start = earlier.max().unwrap_or(SignedDuration::ZERO);
        let deadline = start.saturating_add(gate.timeouts.readiness.unwrap_or_default());
        deadlines.insert(&gate.name, deadline);

        let risks = [effect_risk(gate), emptiness_risk(gate), deadline_risk(gate, start, deadline)];
        let risks = risks.into_iter().flatten();
        warnings.extend(risks.map(|risk| format!("gate {:?}: {risk}", gate.name)));
    }
    warnings
}

fn effect_risk(gate: &Gate) -> Option<String> {
    let risk = match gate.taints().first()?.effect {
        Effect::NoSchedule => return None,
        Effect::NoExecute => "NoExecute evicts every running pod that does not tolerate it",
        Effect::PreferNoSchedule => "PreferNoSchedule does not keep workloads off the node",
    };
    Some(format!("{risk}; use NoSchedule"))
}

fn emptiness_risk(gate: &Gate) -> Option<String> {
    let risk = "waitFor is empty, so no daemon holds it shut; list what it should wait for";
    (gate.wait_for == WaitFor::default()).then(|| risk.to_owned())
}

/// Only the gate that crosses the line is named, not all that follow it.
fn deadline_risk(gate: &Gate, start: SignedDuration, deadline: SignedDuration) -> Option<String> {
    (start <= AUTOSCALER_PATIENCE && deadline > AUTOSCALER_PATIENCE).then(|| {
        let chain = if gate.after.is_empty() { "" } else { " with the gates it comes after" };
        format!(
            "can hold a node for {}{chain}, and cluster-autoscaler gives up at {}; shorten \
             timeouts.readiness",
            Brief(deadline),
            Brief(AUTOSCALER_PATIENCE),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::parse;

    #[test]
    fn each_risk_gets_one_warning_and_a_sound_policy_none() {
        let five = "timeouts: {readiness: 5m}";
        for (gates, expected) in [
            ("{name: a}".to_owned(), None),
            (format!("{{name: a}}, {{name: b}}, {{name: c, after: [a, b], {five}}}"), None),
            ("{name: a, timeouts: {readiness: never}}".into(), None),
            ("{name: a, taint: 'k:NoExecute'}".into(), Some("\"a\": NoExecute evicts")),
            ("{name: a, taint: 'k:PreferNoSchedule'}".into(), Some("does not keep workloads off")),
            ("{name: a, waitFor: {}}".into(), Some("waitFor is empty")),
            ("{name: a, timeouts: {readiness: 16m}}".into(), Some("for 16m, and")),
            (
                "{name: c, after: [b]}, {name: b, after: [a]}, {name: a}".into(),
                Some("\"b\": can hold a node for 20m with the gates"),
            ),
        ] {
            let found = warnings(&parse(&format!("gates: [{gates}]")).unwrap());
            assert_eq!(found.len(), expected.iter().len(), "{gates}: {found:?}");
            assert!(found.iter().zip(expected).all(|(it, part)| it.contains(part)), "{found:?}");
        }
    }
}
