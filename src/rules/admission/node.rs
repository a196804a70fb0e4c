//! Taints for a Node that is being created.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::Outcome;
use crate::model::{Node, Taint};
use crate::policy::Mode;
use crate::rules::Settings;
use crate::rules::change::{add, annotate};
use crate::rules::propagation::{self, Source};

pub(super) fn admit(
    settings: &Settings,
    object: &RawValue,
    now: Timestamp,
) -> serde_json::Result<Outcome> {
    let node: Node = serde_json::from_str(object.get())?;
    let mut outcome = Outcome::default();
    let mut taints = Vec::new();
    // A repeated key and effect would make the Node invalid, and no failure policy covers that.
    let gates = settings.policy.gates.iter();
    for gate in gates.filter(|gate| gate.inject && gate.selects(&node) && !gate.holds(&node)) {
        let taint = gate.taint_for(&node).added_at(now);
        let action = format!("add the taint {taint} for gate {}", gate.name);
        if settings.mode() == Mode::Audit {
            outcome.audit(&action);
        } else if settings.is_active(gate) {
            outcome.actions.push(action);
            taints.push(taint);
        }
    }
    let declared = propagation::for_new_node(&settings.policy, &node);
    let is_new = |new: &&Taint| !node.taints.iter().any(|taint| taint.is_same(new));
    for taint in declared.iter().map(|it| &it.taint).filter(is_new) {
        let action = format!("add the taint {taint} from nodeTaints");
        match settings.mode() {
            Mode::Enforce => {
                outcome.actions.push(action);
                taints.push(taint.clone());
            }
            Mode::Audit => outcome.audit(&action),
            Mode::Release => {}
        }
    }
    outcome.patch = if !node.taints.is_empty() {
        taints.iter().map(|taint| add(&["spec", "taints", "-"], json!(taint))).collect()
    } else if taints.is_empty() {
        Vec::new()
    } else if has_spec(object)? {
        vec![add(&["spec", "taints"], json!(taints))]
    } else {
        vec![add(&["spec"], json!({"taints": taints}))]
    };
    let (key, tracked) = (Source::Policy.annotation(), propagation::tracking_text(&declared));
    let is_initialized_here = !declared.is_empty() && settings.mode() == Mode::Enforce;
    if is_initialized_here && node.annotation(key) != Some(&tracked) {
        let object: serde_json::Value = serde_json::from_str(object.get())?;
        outcome.patch.push(annotate(object.get("metadata"), key, &tracked));
    }
    Ok(outcome)
}

/// The API server always sends a `spec`, but a manifest need not have one.
fn has_spec(object: &RawValue) -> serde_json::Result<bool> {
    #[derive(Deserialize)]
    struct Shape {
        spec: Option<serde::de::IgnoredAny>,
    }
    Ok(serde_json::from_str::<Shape>(object.get())?.spec.is_some())
}
