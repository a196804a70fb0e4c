//! How gates stand to each other: no two alike, and each behind those that it comes `after`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::fault::quoted;
use super::field::{Field, nearest};
use crate::model::clip;
use crate::policy::Gate;

/// A suggestion compares a name with every gate's, which is too slow to do for thousands.
const MAX_SUGGESTIONS: usize = 10;

/// A gate as it was written, with the places that a fault may point to.
pub struct Declared<'a> {
    pub gate: Gate,
    pub after: Vec<(&'a str, Field<'a>)>,
    pub name_field: Field<'a>,
    pub taint_field: Field<'a>,
}

/// Sorts the gates, and gives each all those that it comes after.
pub fn arrange(mut waiting: Vec<Declared>) -> Vec<Gate> {
    drop_namesakes(&mut waiting);
    check_taints(&waiting);
    drop_unknown_names(&mut waiting);

    let mut placed = BTreeMap::<String, BTreeSet<String>>::new();
    let mut gates = Vec::new();
    while !waiting.is_empty() {
        let is_due = |it: &Declared| it.after.iter().all(|(name, _)| placed.contains_key(*name));
        let next = waiting.iter().position(is_due).unwrap_or_else(|| report_cycle(&waiting));
        let Declared { mut gate, mut after, .. } = waiting.remove(next);
        // The longest chain first: it has most of the others in it.
        after.sort_by_cached_key(|(name, _)| Reverse(placed.get(*name).map(BTreeSet::len)));
        for (name, _) in after {
            if gate.after.insert(name.to_owned()) {
                gate.after.extend(placed.get(name).into_iter().flatten().cloned());
            }
        }
        placed.insert(gate.name.clone(), gate.after.clone());
        gates.push(gate);
    }
    gates
}

fn drop_namesakes(all: &mut Vec<Declared>) {
    let mut first = HashMap::new();
    all.retain(|Declared { gate, name_field, .. }| {
        let path = first.entry(gate.name.clone()).or_insert_with(|| name_field.path().to_owned());
        let is_first = path == name_field.path();
        if !is_first {
            name_field.fault(format!("{:?} is also {path}; give each gate its own", gate.name));
        }
        is_first
    });
}

fn check_taints(all: &[Declared]) {
    let mut owners = HashMap::new();
    for Declared { gate, taint_field, .. } in all {
        for taint in gate.taints() {
            if let Some(owner) = owners.insert(taint.id(), &gate.name) {
                let id = quoted(&taint.id().to_string());
                taint_field.fault(format!(
                    "{id} is also the taint of gate {owner:?}; give each gate its own key"
                ));
            }
        }
    }
}

fn drop_unknown_names(all: &mut [Declared]) {
    let names: Vec<_> = all.iter().map(|it| it.gate.name.clone()).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut suggestions = 0..MAX_SUGGESTIONS;
    for declared in all {
        let mut seen = BTreeSet::new();
        declared.after.retain(|(name, field)| {
            if !names.contains(name) {
                let near = suggestions.next().and_then(|_| nearest(name, &names));
                let fix =
                    near.map_or("add it, or remove this".into(), |it| format!("write {it:?}"));
                field.fault(format!("{} is no gate of this policy; {fix}", quoted(name)));
                return false;
            }
            seen.insert(*name)
        });
    }
}

/// Every waiting gate waits for another of them, so following those leads into a cycle. Gives the
/// index of a gate on it.
fn report_cycle(waiting: &[Declared]) -> usize {
    let index_of = |name: &str| waiting.iter().position(|it| it.gate.name == name);
    let mut trail: Vec<(usize, &str, &Field)> = Vec::new();
    let mut here = 0;
    while !trail.iter().any(|&(index, ..)| index == here) {
        let mut edges = waiting.get(here).into_iter().flat_map(|it| &it.after);
        let Some((next, name, field)) =
            edges.find_map(|(name, it)| Some((index_of(name)?, name, it)))
        else {
            break;
        };
        trail.push((here, name, field));
        here = next;
    }
    let cycle: Vec<_> = trail.into_iter().skip_while(|&(index, ..)| index != here).collect();
    if let (Some((_, _, field)), Some((_, start, _))) = (cycle.first(), cycle.last()) {
        let names: Vec<_> = cycle.iter().map(|&(_, name, _)| name).collect();
        let cycle = clip(&names.join(" after "), 200);
        field.fault(format!("makes a cycle, {start} after {cycle}; remove one of these"));
    }
    here
}
