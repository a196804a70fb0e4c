//! The `machines` section.

use super::field::Field;
use super::{scalars, shapes};
use crate::policy::{FieldPath, Machines, Target};

pub fn machines(field: &Field) -> Option<Machines> {
    let fields = field.fields(&shapes::MACHINES)?;
    let default = Machines::default();
    let switch = |name, default| fields.read(name, Field::boolean).unwrap_or(default);
    Some(Machines {
        validate: switch("validate", default.validate),
        propagate: switch("propagate", default.propagate),
        remove_uninitialized: switch("removeUninitialized", default.remove_uninitialized),
        deny: fields.list("deny", scalars::key_pattern).unwrap_or(default.deny),
        allow: fields.list("allow", scalars::key_pattern).unwrap_or(default.allow),
        targets: fields.list("targets", target).unwrap_or(default.targets),
    })
}

fn target(field: &Field) -> Option<Target> {
    let fields = field.fields(&shapes::TARGET)?;
    let group = fields.require("group", "example.com").and_then(scalars::dns_name);
    let kind = fields.require("kind", "Pool").and_then(|kind| kind.checked(check_kind));
    let resource = fields.require("resource", "pools").and_then(scalars::dns_label);
    let path = fields.require("path", "spec.taints").and_then(path);
    let role = fields.read("role", Field::variant).unwrap_or_default();
    let style = fields.read("style", Field::variant).unwrap_or_default();
    Some(Target { group: group?, kind: kind?, resource: resource?, path: path?, role, style })
}

fn check_kind(kind: &str) -> Result<(), &'static str> {
    let is_kind = kind.len() <= 63
        && kind.starts_with(|first: char| first.is_ascii_uppercase())
        && kind.chars().all(|it| it.is_ascii_alphanumeric());
    is_kind.then_some(()).ok_or("is not a kind; write it as the objects do, such as MachinePool")
}

fn path(field: &Field) -> Option<FieldPath> {
    FieldPath::parse(field.text()?).or_else(|| {
        field.refuse("is not a path to a list of taints; write one such as spec.groups[].taints")
    })
}
