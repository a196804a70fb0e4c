//! The `gates` section.

use jiff::SignedDuration;

use super::field::{Field, Fields};
use super::order::{self, Declared};
use super::{matches, scalars, shapes, taints};
use crate::policy::{ConditionWait, DaemonSetWait, Gate, GateTaint, Timeouts, WaitFor};

/// The name is part of the default taint keys, which have 63 characters for it and their prefix.
pub const MAX_GATE_NAME: usize = 40;
/// Each gate lists all that it comes after, which grows with the square of their number.
pub const MAX_GATES: usize = 256;
pub const CONDITION_STATUSES: &[&str] = &["True", "False", "Unknown"];

pub fn gates(field: &Field) -> Option<Vec<Gate>> {
    if field.item_count() > MAX_GATES {
        field.fault(format!("has more than {MAX_GATES} gates; let one gate wait for more"));
        return None;
    }
    Some(order::arrange(field.list(gate)))
}

fn gate<'a>(field: &Field<'a>) -> Option<Declared<'a>> {
    let fields = field.fields(&shapes::GATE)?;
    let name_field = fields.require("name", "startup");
    let name = name_field.and_then(name);
    let default = Gate::named(name.as_deref().unwrap_or_default());
    let gate = Gate {
        taint: fields.read("taint", taints::gate_taint).map_or(default.taint, GateTaint::Given),
        inject: fields.read("inject", Field::boolean).unwrap_or(default.inject),
        node_selector: fields.read("nodeSelector", matches::selector).unwrap_or_default(),
        wait_for: fields.read("waitFor", wait_for).unwrap_or(default.wait_for),
        settle: fields.read("settle", scalars::duration).unwrap_or(default.settle),
        timeouts: fields.read("timeouts", timeouts).unwrap_or(default.timeouts),
        on_timeout: fields.read("onTimeout", Field::variant).unwrap_or(default.on_timeout),
        rearm: fields.read("rearm", Field::variant).unwrap_or(default.rearm),
        ..default
    };
    let after = fields.list("after", |item| Some((item.text()?, item.clone()))).unwrap_or_default();
    let name_field = name.and(name_field)?.clone();
    let taint_field = fields.get("taint").unwrap_or(&name_field).clone();
    Some(Declared { gate, after, name_field, taint_field })
}

fn name(field: &Field) -> Option<String> {
    if field.text()?.len() > MAX_GATE_NAME {
        return field.refuse(format!("is longer than {MAX_GATE_NAME} characters; shorten it"));
    }
    scalars::dns_label(field)
}

fn wait_for(field: &Field) -> Option<WaitFor> {
    let fields = field.fields(&shapes::WAIT_FOR)?;
    Some(WaitFor {
        daemon_sets: fields.list("daemonSets", daemon_set).unwrap_or_default(),
        node_conditions: fields.list("nodeConditions", condition).unwrap_or_default(),
        csi_drivers: fields.list("csiDrivers", scalars::csi_driver).unwrap_or_default(),
        allocatable: fields.list("allocatable", scalars::key).unwrap_or_default(),
    })
}

fn daemon_set(field: &Field) -> Option<DaemonSetWait> {
    let fields = field.fields(&shapes::DAEMON_SET_WAIT)?;
    let until = fields.read("until", Field::variant).unwrap_or_default();
    Some(DaemonSetWait { matcher: matches::daemon_set_match(&fields), until })
}

fn condition(field: &Field) -> Option<ConditionWait> {
    let fields = field.fields(&shapes::CONDITION)?;
    let status = fields.read("status", status).unwrap_or("True");
    let kind = fields.require("type", "example.com/NetworkReady").and_then(scalars::key)?;
    Some(ConditionWait { kind, status })
}

/// Tools that rewrite YAML turn an unquoted `True` into `true`.
fn status(field: &Field) -> Option<&'static str> {
    match field.unquoted_boolean() {
        Some(true) => Some("True"),
        Some(false) => Some("False"),
        None => field.one_of(CONDITION_STATUSES),
    }
}

fn timeouts(field: &Field) -> Option<Timeouts> {
    let fields = field.fields(&shapes::TIMEOUTS)?;
    let default = Timeouts::default();
    Some(Timeouts {
        scheduling: timeout(&fields, "scheduling", default.scheduling),
        readiness: timeout(&fields, "readiness", default.readiness),
    })
}

fn timeout(fields: &Fields, name: &str, default: Option<SignedDuration>) -> Option<SignedDuration> {
    let Some(field) = fields.get(name) else { return default };
    match field.text()? {
        "never" => None,
        word if word.eq_ignore_ascii_case("never") => {
            field.refuse("has the wrong letter case; write \"never\"")
        }
        word if word.starts_with(char::is_alphabetic) => {
            field.refuse("is not a timeout; write a duration such as 5m, or \"never\"")
        }
        _ => match scalars::duration(field)? {
            SignedDuration::ZERO => field.refuse("would fire at once; to turn it off, write never"),
            duration => Some(duration),
        },
    }
}
