//! Matches and label selectors.

use super::field::{Field, Fields, Pair};
use super::{scalars, shapes};
use crate::model::{Operator, Requirement, Selector, WorkloadKind, syntax};
use crate::policy::Match;

/// Node affinity's `Gt` and `Lt` are not among them.
pub const SELECTOR_OPERATORS: &[&str] = &["In", "NotIn", "Exists", "DoesNotExist"];

/// A match in a place that is about DaemonSets alone.
pub fn daemon_set_match(fields: &Fields) -> Match {
    let matcher = workload_match(fields);
    if let (WorkloadKind::Deployment, Some(kind)) = (matcher.kind, fields.get("kind")) {
        kind.fault("only a tolerations rule can match a Deployment; match a DaemonSet here");
    }
    matcher
}

pub fn workload_match(fields: &Fields) -> Match {
    let narrows = |name: &&str| *name != "kind" && fields.get(name).is_some();
    if !shapes::MATCH.fields.iter().any(narrows) {
        fields.lacks(
            "an empty match would select everything; add a name, a namespace or an annotation, \
             or write selector: {} if that is meant",
        );
    }
    Match {
        kind: fields.read("kind", Field::variant).unwrap_or_default(),
        namespaces: namespaces(fields),
        name: fields.read("name", scalars::dns_name),
        selector: fields.read("selector", selector).unwrap_or_default(),
        annotation: fields.read("annotation", scalars::annotation_key),
        template_annotation: fields.read("templateAnnotation", scalars::annotation_key),
        priority_class: fields.read("priorityClassName", scalars::dns_name),
    }
}

fn namespaces(fields: &Fields) -> Option<Vec<String>> {
    let one = fields.read("namespace", scalars::dns_label).map(|one| vec![one]);
    let Some(many) = fields.get("namespaces") else { return one };
    if fields.get("namespace").is_some() {
        many.fault("cannot stand beside namespace; keep one of the two");
    } else if many.is_empty_list() {
        many.fault("is empty, so nothing would match; list a namespace, or omit it for all");
    }
    Some(many.list(scalars::dns_label))
}

pub fn selector(field: &Field) -> Option<Selector> {
    let fields = field.fields(&shapes::SELECTOR)?;
    let labels = fields.read("matchLabels", Field::pairs).unwrap_or_default();
    let mut requirements: Vec<_> = labels.iter().filter_map(label).collect();
    // A mapping has no order, so tools that rewrite one must not change the policy.
    requirements.sort_by(|one, other| one.key.cmp(&other.key));
    requirements.extend(fields.list("matchExpressions", expression).unwrap_or_default());
    Some(Selector(requirements))
}

fn label(Pair { name, key, value }: &Pair) -> Option<Requirement> {
    if let Err(why) = syntax::check_key(name) {
        key.fault(format!("the key {why}"));
    }
    let values = vec![scalars::label_value(value)?];
    Some(Requirement { key: (*name).to_owned(), operator: Operator::In, values })
}

fn expression(field: &Field) -> Option<Requirement> {
    let fields = field.fields(&shapes::EXPRESSION)?;
    let key = fields.require("key", "example.com/pool").and_then(scalars::key);
    let values = fields.list("values", scalars::label_value).unwrap_or_default();
    let operator = fields.require("operator", "In")?.one_of(SELECTOR_OPERATORS)?.parse().ok()?;
    match (operator, fields.get("values").filter(|values| !values.is_empty_list())) {
        (Operator::In | Operator::NotIn, None) => {
            fields.lacks(format!("{operator} needs values; list at least one"));
        }
        (Operator::Exists | Operator::DoesNotExist, Some(values)) => {
            values.fault(format!("{operator} takes no values; remove them, or use In or NotIn"));
        }
        _ => {}
    }
    Some(Requirement { key: key?, operator, values })
}
