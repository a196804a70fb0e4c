//! The Node condition `StartupGateTimedOut`.
//!
//! Its message has a sentence for each hold that has timed out. That sentence is also how a later
//! leader knows that the timeout has been reported, so its opening must never change.

use super::Hold;
use crate::model::{Node, names};

const SEPARATOR: &str = "; ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimedOutCondition {
    /// The condition is `True` while there is one.
    pub message: Option<String>,
    /// Whether the status changes, rather than the message alone.
    pub is_transition: bool,
    /// The holds that it reports for the first time.
    pub reported: Vec<Hold>,
}

/// The condition to write, unless the node has it already.
pub(super) fn update(node: &Node, holds: &[Hold]) -> Option<TimedOutCondition> {
    let current = node.condition(names::TIMED_OUT_CONDITION, "True");
    let current = current.map(|condition| condition.message.as_deref().unwrap_or_default());
    let mut sentences = Vec::new();
    let mut reported = Vec::new();
    for hold in holds {
        let opening = format!("gate {}, shut since {}, timed out", hold.gate, hold.since);
        let mut known = current.into_iter().flat_map(|message| message.split(SEPARATOR));
        if let Some(sentence) = known.find(|sentence| sentence.starts_with(&opening)) {
            sentences.push(sentence.to_owned());
        } else if let Some(deadline) = hold.deadline.filter(|_| hold.timed_out) {
            let (timeout, blockers) = (deadline.timeout, hold.summary());
            sentences.push(format!("{opening} ({timeout}) waiting for {blockers}"));
            reported.push(hold.clone());
        }
    }
    let message = (!sentences.is_empty()).then(|| sentences.join(SEPARATOR));
    let is_transition = message.is_some() != current.is_some();
    (message.as_deref() != current).then_some(TimedOutCondition {
        message,
        is_transition,
        reported,
    })
}
