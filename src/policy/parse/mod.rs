//! From text to a policy.
//!
//! `tree` turns YAML into values that know their place, `field` reads those by type and logs what
//! is wrong, and one module a section says what a valid policy is.

mod documents;
mod fault;
mod field;
mod gates;
mod machines;
mod malformed;
mod manifest;
mod matches;
mod order;
mod scalars;
mod shapes;
mod taints;
#[cfg(test)]
mod tests;
mod tolerations;
mod tree;

pub use documents::{Document, documents};
pub use fault::{Fault, Faults};
use fault::{Log, Position};
use field::Field;
pub use gates::{CONDITION_STATUSES, MAX_GATE_NAME, MAX_GATES};
pub use manifest::{is_blank_file, parse_file};
pub use matches::SELECTOR_OPERATORS;
pub use taints::MAX_NODE_TAINTS;
pub use tolerations::TOLERATION_OPERATORS;

use super::{Match, Policy};

pub const API_VERSION: &str = "taintwarden.io/v1";
pub const KIND: &str = "Policy";
pub const BLANK: &str =
    "the policy is empty, so a server keeps its last good one; write {} for the default";
const MAX_BYTES: usize = 256 * 1024;

/// What a failed command or a half-done save leaves behind. It never replaces a policy.
pub fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

/// Reads a policy in YAML or JSON. A text with nothing in it is the default policy.
pub fn parse(text: &str) -> Result<Policy, Faults> {
    if text.len() > MAX_BYTES {
        let message = format!("the policy has {} bytes; keep it within 256 KiB", text.len());
        return Err(Fault::at(Position::START, message).into());
    }
    let documents = tree::documents(text)?;
    let log = Log::default();
    if let Some(second) = documents.get(1) {
        let message = "a second document starts here, but a policy is one; remove the \"---\" \
                       above it";
        log.push(Fault::at(second.at, message));
    }
    let policy = documents.first().and_then(|root| policy(&Field::root(root, &log)));
    log.finish(policy.unwrap_or_default())
}

fn policy(root: &Field) -> Option<Policy> {
    let fields = root.fields(&shapes::POLICY)?;
    fields.read("apiVersion", |field| field.one_of(&[API_VERSION]));
    fields.read("kind", |field| field.one_of(&[KIND]));
    let default = Policy::default();
    let gates = fields.read("gates", gates::gates).unwrap_or(default.gates);
    let node_taints = fields.list("nodeTaints", |rule| taints::node_taint_rule(rule, &gates));
    let critical = fields.list("criticalDaemonSets", critical_daemon_set);
    Some(Policy {
        mode: fields.read("mode", Field::variant).unwrap_or(default.mode),
        gates,
        critical_daemon_sets: critical.unwrap_or(default.critical_daemon_sets),
        trusted_namespaces: fields.list("trustedNamespaces", scalars::dns_label),
        transient_taints: fields.list("transientTaints", scalars::key_pattern).unwrap_or_default(),
        tolerations: fields.list("tolerations", tolerations::rule).unwrap_or_default(),
        node_taints: node_taints.unwrap_or_default(),
        machines: fields.read("machines", machines::machines).unwrap_or(default.machines),
        pod_disruptions: fields.read("metrics", pod_disruptions).unwrap_or(default.pod_disruptions),
    })
}

fn critical_daemon_set(field: &Field) -> Option<Match> {
    Some(matches::daemon_set_match(&field.fields(&shapes::MATCH)?))
}

fn pod_disruptions(metrics: &Field) -> Option<bool> {
    metrics.fields(&shapes::METRICS)?.read("podDisruptions", Field::boolean)
}
