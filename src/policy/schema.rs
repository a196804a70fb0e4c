//! The policy's JSON Schema, for editors. It knows fields and types; the parser knows the rest.

use serde_json::{Map, Value, json};
use strum::VariantNames;

use super::parse::{
    API_VERSION, CONDITION_STATUSES, KIND, MAX_GATE_NAME, MAX_GATES, MAX_NODE_TAINTS,
    SELECTOR_OPERATORS, TOLERATION_OPERATORS,
};
use super::{Mode, OnTimeout, Profile, Rearm, Role, Style, Until};
use crate::model::{Effect, Propagation, WorkloadKind};

/// A field's name, type and description.
type Property = (&'static str, Value, &'static str);

const DURATION: &str = r"([0-9]+(\.[0-9]+)?(h|m|s|ms|us|ns))+";

pub fn schema() -> Value {
    let metrics =
        [("podDisruptions", boolean(), "Count pods that lose their node. Default: true.")];
    let policy = object([
        ("apiVersion", choice(&[API_VERSION]), "May be omitted."),
        ("kind", choice(&[KIND]), "May be omitted."),
        ("mode", choice(Mode::VARIANTS), "Audit only reports; Release opens every gate."),
        ("gates", at_most(MAX_GATES, list(gate())), "Default: one gate, named startup."),
        ("criticalDaemonSets", list(shared("match")), "These get the SystemDaemon tolerations."),
        ("trustedNamespaces", list(text()), "Annotations count only here. Default: everywhere."),
        ("transientTaints", list(text()), "More keys that go by themselves; a* is a prefix."),
        ("tolerations", list(toleration_rule()), "Rules that give workloads tolerations."),
        ("nodeTaints", list(node_taint_rule()), "Rules that put Machine-style taints on nodes."),
        ("machines", machines(), "Validation and propagation of Machines' taints."),
        ("metrics", object(metrics), "Metrics that cost something to keep."),
    ]);
    let head = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "taintwarden policy",
        "$defs": {"match": object(match_fields()), "selector": selector()},
    });
    merged(head, policy)
}

fn gate() -> Value {
    let name = merged(text(), json!({"maxLength": MAX_GATE_NAME}));
    let taint = merged(object(taint_fields()), json!({"type": ["string", "object", "null"]}));
    let timeout = || matching(&format!("^(never|{DURATION})$"));
    let timeouts = object([
        ("scheduling", timeout(), "For a required DaemonSet to have a pod. Default: 5m."),
        ("readiness", timeout(), "For the gate to open. Default: 10m."),
    ]);
    let settle = matching(&format!("^{DURATION}$"));
    let gate = object([
        ("name", name, "A DNS label."),
        ("taint", requiring(&["key"], taint), "key=value:Effect. Default: a key chosen per node."),
        ("inject", boolean(), "false: only remove a taint that others set. Default: true."),
        ("nodeSelector", shared("selector"), "The new nodes that get the taint. Default: all."),
        ("after", list(text()), "Gates that must open first."),
        ("waitFor", wait_for(), "Default: DaemonSets annotated taintwarden.io/required."),
        ("settle", settle, "How long everything must have stayed ready. Default: 0s."),
        ("timeouts", timeouts, "Each is a duration, or never."),
        ("onTimeout", choice(OnTimeout::VARIANTS), "Default: Release, which opens the gate."),
        ("rearm", choice(Rearm::VARIANTS), "When an open gate shuts again. Default: Never."),
    ]);
    requiring(&["name"], gate)
}

fn wait_for() -> Value {
    let until = ("until", choice(Until::VARIANTS), "How far the pod must get. Default: Ready.");
    let statuses: Vec<_> = CONDITION_STATUSES.iter().map(|it| json!(it)).collect();
    let status = json!({"enum": ([statuses, vec![json!(true), json!(false)]].concat())});
    let condition = object([
        ("type", text(), "The type of the Node's condition."),
        ("status", status, "Default: True."),
    ]);
    object([
        ("daemonSets", list(object(match_fields().into_iter().chain([until]))), "Any one selects."),
        ("nodeConditions", list(requiring(&["type"], condition)), "Conditions that must hold."),
        ("csiDrivers", list(text()), "Drivers that must be listed in the node's CSINode."),
        ("allocatable", list(text()), "Resources that must be above zero."),
    ])
}

fn match_fields() -> [Property; 8] {
    [
        ("kind", choice(WorkloadKind::VARIANTS), "Deployment only in a tolerations rule."),
        ("namespace", text(), "The workload's namespace."),
        ("namespaces", list(text()), "Any of these, in place of namespace."),
        ("name", text(), "The workload's name."),
        ("selector", shared("selector"), "Over the workload's own labels."),
        ("annotation", text(), "On the workload or its pod template, with any value but false."),
        ("templateAnnotation", text(), "On the pod template, with any value."),
        ("priorityClassName", text(), "The pod template's priority class."),
    ]
}

fn selector() -> Value {
    let labels = json!({"type": ["object", "null"], "additionalProperties": label_value()});
    let expression = object([
        ("key", text(), "A label's key."),
        ("operator", choice(SELECTOR_OPERATORS), "How the label must stand to the values."),
        ("values", list(label_value()), "For In and NotIn."),
    ]);
    object([
        ("matchLabels", labels, "Labels that must all be there."),
        ("matchExpressions", list(requiring(&["key", "operator"], expression)), "All must hold."),
    ])
}

fn taint_fields() -> [Property; 3] {
    [
        ("key", text(), "The taint's key, which must not be a reserved one."),
        ("value", label_value(), "The taint's value."),
        ("effect", choice(Effect::VARIANTS), "The taint's effect."),
    ]
}

fn toleration_rule() -> Value {
    let toleration = object([
        ("key", text(), "Omit it, with Exists, for every key."),
        ("operator", choice(TOLERATION_OPERATORS), "Default: Equal."),
        ("value", label_value(), "For Equal."),
        ("effect", choice(Effect::VARIANTS), "Default: every effect."),
        ("tolerationSeconds", json!({"type": "integer"}), "For NoExecute. Default: for ever."),
    ]);
    let rule = object([
        ("match", shared("match"), "The workloads that get the tolerations."),
        ("profile", choice(Profile::VARIANTS), "A named set of tolerations."),
        ("add", list(toleration), "Tolerations, as in a pod."),
    ]);
    requiring(&["match"], rule)
}

fn node_taint_rule() -> Value {
    let propagation = ("propagation", choice(Propagation::VARIANTS), "Always puts it back.");
    let taint = object(taint_fields().into_iter().chain([propagation]));
    let taints = list(requiring(&["key", "effect", "propagation"], taint));
    let rule = object([
        ("nodeSelector", shared("selector"), "The nodes that get the taints. Default: all."),
        ("taints", at_most(MAX_NODE_TAINTS, taints), "Unique by key and effect."),
    ]);
    requiring(&["taints"], rule)
}

fn machines() -> Value {
    let target = object([
        ("group", text(), "The kind's API group."),
        ("kind", text(), "The kind, such as Pool."),
        ("resource", text(), "Its resource, such as pools."),
        ("path", text(), "The way to its taints, such as spec.groups[].taints."),
        ("role", choice(Role::VARIANTS), "What its nodes are for. Default: Worker."),
        ("style", choice(Style::VARIANTS), "Core taints have no propagation. Default: Machine."),
    ]);
    let targets = list(requiring(&["group", "kind", "resource", "path"], target));
    object([
        ("validate", boolean(), "Refuse Machines with bad taints. Default: true."),
        ("propagate", boolean(), "Copy a Machine's taints to its Node. Default: false."),
        ("removeUninitialized", boolean(), "Then remove the uninitialized taint. Default: false."),
        ("deny", list(text()), "Keys to refuse beside the built-in ones; a* is a prefix."),
        ("allow", list(text()), "Exceptions to either list."),
        ("targets", targets, "Kinds to validate beside the built-in ones."),
    ])
}

/// Like a list, it may be left empty.
fn object(properties: impl IntoIterator<Item = Property>) -> Value {
    let properties = properties.into_iter().map(|(name, schema, description)| {
        (name.to_owned(), merged(json!({"description": description}), schema))
    });
    let properties: Map<_, _> = properties.collect();
    json!({"type": ["object", "null"], "additionalProperties": false, "properties": properties})
}

fn list(item: Value) -> Value {
    merged(json!({"type": ["array", "null"]}), Value::from_iter([("items", item)]))
}

fn requiring(fields: &[&str], object: Value) -> Value {
    merged(object, json!({"required": fields}))
}

fn at_most(count: usize, list: Value) -> Value {
    merged(list, json!({"maxItems": count}))
}

fn shared(name: &str) -> Value {
    json!({"$ref": format!("#/$defs/{name}")})
}

fn choice(choices: &[&str]) -> Value {
    json!({"enum": choices})
}

fn matching(pattern: &str) -> Value {
    json!({"type": "string", "pattern": pattern})
}

fn text() -> Value {
    json!({"type": "string"})
}

fn label_value() -> Value {
    json!({"type": ["string", "number", "boolean", "null"]})
}

fn boolean() -> Value {
    json!({"type": "boolean"})
}

fn merged(mut schema: Value, more: Value) -> Value {
    if let (Value::Object(schema), Value::Object(more)) = (&mut schema, more) {
        schema.extend(more);
    }
    schema
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::policy::parse;

    /// The choices that the parser lists when the full policy has `value` at `pointer`.
    fn offered(policy: &Value, pointer: &str, value: Value) -> BTreeSet<String> {
        let mut policy = policy.clone();
        *policy.pointer_mut(pointer).unwrap() = value;
        let faults = parse(&policy.to_string()).unwrap_err().to_string();
        let fault = faults.lines().find(|line| line.contains("zzzzzz")).unwrap();
        let (_, choices) = fault.rsplit_once("write ").unwrap();
        let choices = choices.trim_start_matches("one of ").split(", ");
        choices.map(|choice| choice.trim_matches('"').to_owned()).collect()
    }

    /// Walks the full policy and the schema together, and notes the descriptions that it meets.
    fn compare(root: &Value, schema: &Value, policy: &Value, at: &str, met: &mut BTreeSet<String>) {
        met.extend(schema["description"].as_str().map(str::to_owned));
        let target =
            schema["$ref"].as_str().map(|it| root.pointer(it.trim_start_matches('#')).unwrap());
        let (schema, value) = (target.unwrap_or(schema), policy.pointer(at).unwrap());
        if let Some(choices) = schema["enum"].as_array() {
            let choices = choices.iter().filter_map(Value::as_str).map(str::to_owned).collect();
            assert_eq!(offered(policy, at, json!("zzzzzz")), choices, "{at}");
        }
        if let (Some(properties), Some(given)) =
            (schema["properties"].as_object(), value.as_object())
        {
            let fields = properties.keys().cloned().collect();
            assert_eq!(offered(policy, at, json!({"zzzzzz": 1})), fields, "{at}");
            for name in given.keys() {
                compare(root, &properties[name], policy, &format!("{at}/{name}"), met);
            }
        }
        for index in 0..value.as_array().map_or(0, Vec::len) {
            compare(root, &schema["items"], policy, &format!("{at}/{index}"), met);
        }
    }

    fn descriptions(schema: &Value) -> BTreeSet<String> {
        let inner = schema.as_object().into_iter().flat_map(Map::values).flat_map(descriptions);
        inner.chain(schema["description"].as_str().map(str::to_owned)).collect()
    }

    #[test]
    fn the_schema_has_the_fields_and_choices_of_the_parser() {
        let policy = serde_saphyr::from_str(include_str!("parse/full.yaml")).unwrap();
        let (schema, mut met) = (schema(), BTreeSet::new());
        compare(&schema, &schema, &policy, "", &mut met);
        assert_eq!(met, descriptions(&schema), "full.yaml must have every field");
    }

    #[test]
    fn the_published_schema_is_fresh() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/policy.schema.json");
        let published: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert!(published == schema(), "run: cargo run -- check --schema > {path}");
    }
}
