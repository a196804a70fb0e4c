//! A policy inside a manifest: the ConfigMap that holds it, alone or among other objects.

use serde_saphyr::granit_parser::ScalarStyle;

use super::fault::{Fault, Faults, Position, quoted};
use super::field::{nearest, not_among};
use super::tree::{self, Node, Value};
use crate::model::names::POLICY_KEY;
use crate::policy::Policy;

/// Other tools have a `policy.yaml` too. Of several, the one whose name has this in it is ours.
const OUR_NAME: &str = "taintwarden";

/// Reads a file that is a policy, or a manifest with a ConfigMap that holds one. Faults point
/// into the file.
pub fn parse_file(text: &str) -> Result<Policy, Faults> {
    // Only a manifest may be larger than a policy, so anything else is refused unread.
    if text.len() > super::MAX_BYTES && !text.contains("ConfigMap") {
        return super::parse(text);
    }
    let documents = tree::documents(text)?;
    if !documents.iter().any(is_object) {
        return super::parse(text);
    }
    let held = held_policy(&documents)?;
    match &held.value {
        Value::Null => Ok(Policy::default()),
        Value::Scalar(policy, style) => super::parse(policy).map_err(|Faults(faults)| {
            let is_literal = *style == ScalarStyle::Literal;
            let shift = is_literal.then(|| block_shift(text, held.at, policy)).flatten();
            Faults(faults.into_iter().map(|fault| relocate(fault, held.at, shift)).collect())
        }),
        Value::List(_) | Value::Map(_) => {
            let message = format!("a ConfigMap holds only text; write \"{POLICY_KEY}: |\"");
            Err(Fault::at(held.at, message).into())
        }
    }
}

/// Whether the file, or the policy that its ConfigMap holds, is blank.
pub fn is_blank_file(text: &str) -> bool {
    let documents = tree::documents(text).unwrap_or_default();
    let held = held_policy(&documents).ok();
    super::is_blank(text)
        || held.is_some_and(|it| {
            matches!(it.value, Value::Null) || it.text().is_some_and(super::is_blank)
        })
}

/// Whether a document is a Kubernetes object, and not a policy with a slip in its `kind`.
fn is_object(document: &Node) -> bool {
    let has_body = ["metadata", "data", "items"].iter().any(|key| document.get(key).is_some());
    has_body && kind(document).is_some_and(|kind| !kind.eq_ignore_ascii_case("Policy"))
}

fn kind(object: &Node) -> Option<&str> {
    object.get("kind")?.text()
}

fn held_policy(documents: &[Node]) -> Result<&Node, Fault> {
    let objects = documents.iter().flat_map(|document| match document.get("items") {
        Some(list) => list.items(),
        None => std::slice::from_ref(document),
    });
    let (config_maps, others): (Vec<_>, Vec<_>) =
        objects.partition(|object| kind(object) == Some("ConfigMap"));
    let mut held: Vec<_> = config_maps.iter().flat_map(|it| policies_of(it)).collect();
    if held.iter().any(|&(is_ours, _)| is_ours) {
        held.retain(|&(is_ours, _)| is_ours);
    }
    match held.as_slice() {
        [] => Err(wrong_kind(&others).unwrap_or_else(|| no_policy(&config_maps))),
        [(_, only)] => Ok(only),
        [_, (_, second), ..] => {
            Err(Fault::at(second.at, format!("a second {POLICY_KEY}; keep one in this file")))
        }
    }
}

/// Each `policy.yaml` of a ConfigMap, and whether the ConfigMap's name says that it is ours.
fn policies_of(config_map: &Node) -> impl Iterator<Item = (bool, &Node)> {
    let name = config_map.get("metadata").and_then(|it| it.get("name")?.text());
    let is_ours = name.is_some_and(|name| name.contains(OUR_NAME));
    let policies = data(config_map).filter(|entry| &*entry.key == POLICY_KEY);
    policies.map(move |entry| (is_ours, &entry.value))
}

fn data(config_map: &Node) -> impl Iterator<Item = &tree::Entry> {
    config_map.get("data").into_iter().flat_map(Node::entries)
}

fn wrong_kind(objects: &[&Node]) -> Option<Fault> {
    let kind = objects.iter().find(|it| policies_of(it).next().is_some())?.get("kind")?;
    let text = kind.text()?;
    let message = format!("{} {}", quoted(text), not_among(text, &["ConfigMap"]));
    Some(Fault { at: kind.at, field: "kind".into(), message })
}

fn no_policy(config_maps: &[&Node]) -> Fault {
    let mut entries = config_maps.iter().flat_map(|it| data(it));
    match entries.find(|entry| nearest(&entry.key, &[POLICY_KEY]).is_some()) {
        Some(near) => {
            let key = quoted(&near.key);
            Fault::at(near.at, format!("the key {key} is not read; write \"{POLICY_KEY}\""))
        }
        None => Fault::at(
            config_maps.first().map_or(Position::START, |it| it.at),
            format!("no policy here; give one, or a ConfigMap with {POLICY_KEY} under data"),
        ),
    }
}

/// How many lines and columns further on a `|` block's text stands in the file.
fn block_shift(file: &str, block: Position, text: &str) -> Option<(usize, usize)> {
    let (inner, first) = text.lines().enumerate().find(|(_, line)| !line.trim().is_empty())?;
    let lines = file.lines().enumerate().skip(block.line.saturating_sub(1));
    lines.take(inner + 2).find_map(|(outer, line)| {
        let indentation = line.strip_suffix(first).filter(|it| it.trim().is_empty())?;
        Some((outer.checked_sub(inner)?, indentation.len()))
    })
}

/// Quoted and folded text has other lines than the file, so its faults point to where it starts.
fn relocate(fault: Fault, start: Position, shift: Option<(usize, usize)>) -> Fault {
    let Position { line, column } = fault.at;
    if let Some((down, right)) = shift {
        return Fault { at: Position { line: line + down, column: column + right }, ..fault };
    }
    let message = format!("{} (line {line}, column {column} of {POLICY_KEY})", fault.message);
    Fault { at: start, message, ..fault }
}
