//! The gates whose taints are on a node, as a server that started now would judge them.

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::model::{Node, ReleaseReason, later};
use crate::policy::{Gate, OnTimeout};
use crate::rules::Settings;
use crate::rules::change::{Action, Change};
use crate::rules::gate::{self, Facts, Hold, Memory, Need, Progress, Timeout};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    #[serde(skip)]
    pub gate: String,
    #[serde(flatten)]
    pub state: HoldState,
    /// Unknown until a server has stamped a taint that came without a time.
    pub since: Option<Timestamp>,
    pub deadline: Option<Deadline>,
    #[serde(serialize_with = "blockers")]
    pub blockers: Vec<Need>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum HoldState {
    Waiting,
    /// Past its deadline, and kept shut by `onTimeout: Hold`.
    TimedOut,
    /// A server would remove the taint now.
    Releasable {
        release_reason: ReleaseReason,
        /// The last known time at which something still stood in the way.
        releasable_since: Timestamp,
    },
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Deadline {
    pub time: Timestamp,
    #[serde(serialize_with = "as_text")]
    pub timeout: Timeout,
    #[serde(serialize_with = "as_text")]
    pub on_timeout: OnTimeout,
}

pub(super) fn held(settings: &Settings, facts: &Facts<'_>, now: Timestamp) -> Vec<Held> {
    let plan = gate::plan(settings, facts, &Memory::default(), now);
    let changes = plan.changes.iter().chain(&plan.audited);
    let releasable = changes.filter_map(|change| releasable(settings, facts, change, now));
    let shut = plan.holds.iter().filter_map(|it| Some(shut(gate(settings, &it.gate)?, facts, it)));
    releasable.chain(shut).collect()
}

fn gate<'a>(settings: &'a Settings, name: &str) -> Option<&'a Gate> {
    settings.policy.gates.iter().find(|gate| gate.name == name)
}

fn shut(gate: &Gate, facts: &Facts<'_>, hold: &Hold) -> Held {
    let is_stamped = facts.node.taints.iter().any(|it| gate.owns(it) && it.time_added.is_some());
    Held {
        gate: hold.gate.clone(),
        state: if hold.timed_out { HoldState::TimedOut } else { HoldState::Waiting },
        since: is_stamped.then_some(hold.since),
        deadline: hold.deadline.map(|deadline| Deadline {
            time: crate::model::whole_second(deadline.at),
            timeout: deadline.timeout,
            on_timeout: gate.on_timeout,
        }),
        blockers: hold.blockers.clone(),
    }
}

fn releasable(
    settings: &Settings,
    facts: &Facts<'_>,
    change: &Change,
    now: Timestamp,
) -> Option<Held> {
    let Action::Release { release, timeout, due } = &change.action else { return None };
    let since = stamp(facts.node, change, now);
    let gate = gate(settings, &change.gate).filter(|_| release.reason != ReleaseReason::Retired);
    let needs = gate.map(|it| gate::needs(settings, it, facts, since, now)).unwrap_or_default();
    let met = needs.iter().filter_map(|need| match need.progress {
        Progress::Met { since } => Some(later(since?, gate?.settle)),
        _ => None,
    });
    let ready = met.chain(since).max().unwrap_or(facts.node.created).min(now);
    Some(Held {
        gate: change.gate.clone(),
        state: HoldState::Releasable {
            release_reason: release.reason,
            releasable_since: if timeout.is_some() { *due } else { ready },
        },
        since,
        deadline: timeout.map(|it| Deadline {
            time: *due,
            timeout: it,
            on_timeout: OnTimeout::Release,
        }),
        blockers: needs.into_iter().filter(|need| !need.is_met()).collect(),
    })
}

/// When the taints that the change removes were added.
fn stamp(node: &Node, change: &Change, now: Timestamp) -> Option<Timestamp> {
    let taints = node.taints.iter().filter(|it| change.remove.iter().any(|id| it.has_id(id)));
    Some(taints.filter_map(|taint| taint.time_added).min()?.max(node.created).min(now))
}

pub(super) fn as_text<S: Serializer>(
    value: &impl std::fmt::Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn blockers<S: Serializer>(needs: &[Need], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Blocker {
        name: String,
        message: String,
    }
    let blocker = |need: &Need| Blocker { name: need.subject.to_string(), message: need.state() };
    serializer.collect_seq(needs.iter().map(blocker))
}
