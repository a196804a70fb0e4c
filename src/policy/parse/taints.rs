//! A gate's taint, and the `nodeTaints` section.

use std::collections::HashSet;

use strum::VariantNames;

use super::fault::quoted;
use super::field::{Field, Fields, not_among};
use super::{matches, scalars, shapes};
use crate::model::{Effect, MachineTaint, Taint, names, syntax};
use crate::policy::{Gate, NodeTaintRule};

/// As on a Machine.
pub const MAX_NODE_TAINTS: usize = 64;

pub fn gate_taint(field: &Field) -> Option<Taint> {
    if !field.is_map() {
        return kubectl_taint(field.text()?).map_err(|message| field.fault(message)).ok();
    }
    let fields = field.fields(&shapes::GATE_TAINT)?;
    let effect = fields.get("effect").map_or(Some(Effect::NoSchedule), Field::variant);
    spelt_out(&fields, effect, gate_key_owner)
}

/// `key[=value][:Effect]`.
fn kubectl_taint(text: &str) -> Result<Taint, String> {
    let (pair, effect) = text.split_once(':').unwrap_or((text, "NoSchedule"));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    check_key(key, gate_key_owner).map_err(|why| format!("the key {} {why}", quoted(key)))?;
    syntax::check_value(value).map_err(|why| format!("the value {} {why}", quoted(value)))?;
    let effect = effect.parse().map_err(|_| {
        format!("the effect {} {}", quoted(effect), not_among(effect, Effect::VARIANTS))
    })?;
    Ok(Taint { value: value.to_owned(), ..Taint::new(key, effect) })
}

fn spelt_out(fields: &Fields, effect: Option<Effect>, owner: KeyOwner) -> Option<Taint> {
    let value = fields.read("value", scalars::label_value).unwrap_or_default();
    let key = fields.require("key", "example.com/name")?.checked(|key| check_key(key, owner))?;
    Some(Taint { value, ..Taint::new(key, effect?) })
}

/// Says whom a key is reserved for, if anyone.
type KeyOwner = fn(&str) -> Option<&'static str>;

fn check_key(key: &str, owner: KeyOwner) -> Result<(), String> {
    syntax::check_key(key).map_err(|why| why.to_string())?;
    owner(key).map_or(Ok(()), |owner| {
        Err(format!("is reserved for {owner}; use a key under your own domain"))
    })
}

/// No gate opens while a node has a registration taint, so the policy must never set one.
fn key_owner(key: &str) -> Option<&'static str> {
    let registers = names::REGISTRATION_TAINTS.contains(&key);
    names::reserved_for(key).or(registers.then_some("a node's registration"))
}

fn gate_key_owner(key: &str) -> Option<&'static str> {
    key_owner(key).or(key.starts_with("node-role.kubernetes.io/").then_some("node roles"))
}

fn node_taint_key_owner(key: &str) -> Option<&'static str> {
    key_owner(key).filter(|_| key != names::OUT_OF_SERVICE)
}

pub fn node_taint_rule(field: &Field, gates: &[Gate]) -> Option<NodeTaintRule> {
    let fields = field.fields(&shapes::NODE_TAINT_RULE)?;
    let node_selector = fields.read("nodeSelector", matches::selector).unwrap_or_default();
    let example = "[{key: dedicated, effect: NoSchedule, propagation: Always}]";
    let list = fields.require("taints", example)?;
    if list.item_count() > MAX_NODE_TAINTS {
        list.fault(format!("has more than {MAX_NODE_TAINTS} taints; remove some"));
    }
    let (mut seen, mut taints) = (HashSet::new(), Vec::new());
    for item in list.items() {
        let Some(declared) = node_taint(&item) else { continue };
        let id = quoted(&declared.taint.id().to_string());
        if let Some(gate) = gates.iter().find(|gate| gate.owns(&declared.taint)) {
            item.fault(format!("{id} is the taint of gate {:?}; use another key", gate.name));
        } else if !seen.insert(declared.taint.id()) {
            item.fault(format!("{id} is in this list twice; keep one"));
        }
        taints.push(declared);
    }
    Some(NodeTaintRule { node_selector, taints })
}

fn node_taint(field: &Field) -> Option<MachineTaint> {
    let fields = field.fields(&shapes::NODE_TAINT)?;
    let effect = fields.require("effect", "NoSchedule").and_then(Field::variant);
    let propagation = fields.require("propagation", "Always").and_then(Field::variant);
    let taint = spelt_out(&fields, effect, node_taint_key_owner)?;
    Some(MachineTaint { taint, propagation: propagation? })
}
