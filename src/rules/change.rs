//! Changes to a Node, and the one guarded patch that carries them.

use jiff::Timestamp;
use json_patch::Patch;
use serde_json::{Value, json};

use super::gate::Timeout;
use super::patch::{add, test};
use crate::model::{Node, Record, Release, Taint, TaintId, names};

/// One thing to do to a Node. Changes do not depend on each other, so when the API server refuses
/// one, the others can still be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The gate that it is made for. Empty for propagation.
    pub gate: String,
    pub action: Action,
    pub remove: Vec<TaintId>,
    /// Appended, or put in the place of the taint with the same key and effect.
    pub put: Vec<Taint>,
    /// The gate's new entry in `taintwarden.io/released`.
    pub record: Option<Record>,
    /// Another annotation to write.
    pub annotation: Option<(&'static str, String)>,
}

/// What a change means, for those who report it.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Action {
    Release {
        release: Release,
        /// The timeout that opened the gate, if one did.
        timeout: Option<Timeout>,
        /// Since when the gate could have been open.
        due: Timestamp,
    },
    /// Writes the start of the hold into the taint.
    Stamp,
    Rearm {
        cause: String,
    },
    /// Notes that the node joined without the taint.
    Ungated,
    /// Only brings the record up to date.
    Note,
    PropagateFromPolicy,
    PropagateFromMachine,
}

impl Change {
    pub fn new(gate: &str, action: Action) -> Self {
        Self {
            gate: gate.to_owned(),
            action,
            remove: Vec::new(),
            put: Vec::new(),
            record: None,
            annotation: None,
        }
    }

    /// Removes a gate's taints from the node and records how the hold ended.
    pub fn release(gate: &str, remove: Vec<TaintId>, release: Release, node: &Node) -> Self {
        let record = Record {
            release: Some(release.clone()),
            boot_id: node.boot_id.clone(),
            seen_ready: false,
        };
        let action = Action::Release { due: release.time, release, timeout: None };
        Self { remove, record: Some(record), ..Self::new(gate, action) }
    }
}

/// The node's taints once the changes are made.
pub fn taints_after(node: &Node, changes: &[Change]) -> Vec<Taint> {
    let mut taints = node.taints.clone();
    for change in changes {
        taints.retain(|taint| !change.remove.iter().any(|id| taint.has_id(id)));
        for new in &change.put {
            match taints.iter_mut().find(|taint| taint.is_same(new)) {
                Some(taint) => taint.clone_from(new),
                None => taints.push(new.clone()),
            }
        }
    }
    taints
}

/// One JSON patch for all the changes.
///
/// It tests what the decision rested on, not the resourceVersion, so it lands on a Node that others
/// write without pause, and fails rather than overwrite another writer's taint.
pub fn patch(node: &Node, changes: &[Change]) -> Patch {
    // The API server leaves out an empty list or map, and a test against null passes only then.
    let labels = json!((!node.labels.is_empty()).then_some(&node.labels));
    let mut operations = vec![
        test(&["metadata", "uid"], json!(node.uid)),
        test(&["metadata", "labels"], labels),
        test(&["spec", "taints"], json!((!node.taints.is_empty()).then_some(&node.taints))),
    ];
    let taints = taints_after(node, changes);
    if taints != node.taints {
        operations.push(add(&["spec", "taints"], json!(taints)));
    }
    let annotations = annotations_after(node, changes);
    if node.annotations.is_none() && !annotations.is_empty() {
        operations.push(test(&["metadata", "annotations"], Value::Null));
        operations.push(add(&["metadata", "annotations"], json!({})));
    }
    for (key, value) in annotations {
        operations.push(add(&["metadata", "annotations", key], value.into()));
    }
    Patch(operations)
}

/// The annotations that the changes write.
fn annotations_after(node: &Node, changes: &[Change]) -> Vec<(&'static str, String)> {
    let mut records = None;
    for change in changes {
        if let Some(record) = &change.record {
            records.get_or_insert_with(|| node.records()).set(&change.gate, record);
        }
    }
    let others = changes.iter().filter_map(|change| change.annotation.clone());
    others.chain(records.map(|records| (names::RELEASED, records.to_string()))).collect()
}
