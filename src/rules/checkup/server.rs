//! Whether a server acts on the policy at all.

use jiff::Timestamp;
use serde_json::json;

use super::webhook::Answer;
use super::{Facts, Finding, Fix, Id, Installation};
use crate::model::Brief;
use crate::rules::state::STOP_KEY;

pub enum Lease {
    Absent,
    Vacant,
    Held { holder: String, expires: Timestamp },
}

pub(super) fn findings(facts: &Facts) -> Vec<Finding> {
    let leaderless = facts.installation.as_ref().and_then(|it| leaderless(facts, it));
    [invalid_policy(facts), stopped(facts), leaderless].into_iter().flatten().collect()
}

fn invalid_policy(facts: &Facts) -> Option<Finding> {
    let (faults, shell) = (facts.policy_fault.as_ref()?, &facts.shell);
    let message = if facts.settings.is_some() {
        "The policy is invalid, so the last good one stays in force."
    } else {
        "The policy is invalid and there was no good one before it, so no node is gated."
    };
    let subject = format!("ConfigMap {}/{}", shell.namespace, shell.policy_config_map);
    let fix = Fix::new("Mend it:").run(shell.edit_installed_policy());
    Some(Id::PolicyInvalid.error(subject, message, fix).with_details(faults.lines()))
}

fn stopped(facts: &Facts) -> Option<Finding> {
    facts.settings.as_ref()?.state.as_ref().filter(|state| state.stopped)?;
    let namespace = facts.shell.namespace.as_str();
    let patch = json!({"data": {STOP_KEY: null}});
    let fix = Fix::new("Run cleanup again to finish the uninstall, or clear the flag to carry on:")
        .run(facts.shell.patch(Some(namespace), "configmap/taintwarden-state", &patch));
    let message =
        "A cleanup began and did not finish. While its stop flag is set, no node is gated.";
    Some(Id::StopFlagSet.error(
        format_args!("ConfigMap {namespace}/taintwarden-state"),
        message,
        fix,
    ))
}

fn leaderless(facts: &Facts, installation: &Installation) -> Option<Finding> {
    // A server that answers and has recorded its gates without a Lease runs with no election.
    let works_alone = || {
        let state = facts.settings.as_ref().and_then(|it| it.state.as_ref());
        state.is_some_and(|state| state.policy.is_some())
            && installation.probes.iter().any(|probe| probe.answer == Answer::Given)
    };
    let cause = match installation.lease.as_ref()? {
        Lease::Absent if works_alone() => return None,
        Lease::Held { expires, .. } if facts.now <= *expires => return None,
        Lease::Absent => "No server has ever taken it".into(),
        Lease::Vacant => "Its last holder gave it up, and nobody took over".into(),
        Lease::Held { holder, expires } => {
            format!("{holder} let it run out {} ago", Brief(facts.now.duration_since(*expires)))
        }
    };
    let fix = Fix::new("See why no pod leads:").run(facts.shell.server_pods());
    Some(Id::NoLeader.error(
        format_args!("Lease {}/taintwarden", facts.shell.namespace),
        format_args!("{cause}. Without a leader, no held node is released."),
        fix.run(facts.shell.server_log()),
    ))
}
