//! The fields of each mapping in a policy.

pub struct Shape {
    /// How a message speaks of it.
    pub name: &'static str,
    pub fields: &'static [&'static str],
}

pub const POLICY: Shape = Shape {
    name: "the policy's top level",
    fields: &[
        "apiVersion",
        "kind",
        "mode",
        "gates",
        "criticalDaemonSets",
        "trustedNamespaces",
        "transientTaints",
        "tolerations",
        "nodeTaints",
        "machines",
        "metrics",
    ],
};
pub const GATE: Shape = Shape {
    name: "a gate",
    fields: &[
        "name",
        "taint",
        "inject",
        "nodeSelector",
        "after",
        "waitFor",
        "settle",
        "timeouts",
        "onTimeout",
        "rearm",
    ],
};
pub const GATE_TAINT: Shape = Shape { name: "a gate's taint", fields: &["key", "value", "effect"] };
pub const WAIT_FOR: Shape = Shape {
    name: "a gate's waitFor",
    fields: &["daemonSets", "nodeConditions", "csiDrivers", "allocatable"],
};
pub const TIMEOUTS: Shape =
    Shape { name: "a gate's timeouts", fields: &["scheduling", "readiness"] };
pub const CONDITION: Shape = Shape { name: "a node condition", fields: &["type", "status"] };
pub const DAEMON_SET_WAIT: Shape = Shape {
    name: "an entry of waitFor.daemonSets",
    fields: &[
        "until",
        "kind",
        "namespace",
        "namespaces",
        "name",
        "selector",
        "annotation",
        "templateAnnotation",
        "priorityClassName",
    ],
};
/// The same, without `until`.
pub const MATCH: Shape = Shape { name: "a match", fields: DAEMON_SET_WAIT.fields.split_at(1).1 };
pub const SELECTOR: Shape =
    Shape { name: "a label selector", fields: &["matchLabels", "matchExpressions"] };
pub const EXPRESSION: Shape =
    Shape { name: "an entry of matchExpressions", fields: &["key", "operator", "values"] };
pub const TOLERATION_RULE: Shape =
    Shape { name: "a tolerations rule", fields: &["match", "profile", "add"] };
pub const TOLERATION: Shape = Shape {
    name: "a toleration under add",
    fields: &["key", "operator", "value", "effect", "tolerationSeconds"],
};
pub const NODE_TAINT_RULE: Shape =
    Shape { name: "a nodeTaints rule", fields: &["nodeSelector", "taints"] };
pub const NODE_TAINT: Shape = Shape {
    name: "a taint of a nodeTaints rule",
    fields: &["key", "value", "effect", "propagation"],
};
pub const MACHINES: Shape = Shape {
    name: "machines",
    fields: &["validate", "propagate", "removeUninitialized", "deny", "allow", "targets"],
};
pub const TARGET: Shape = Shape {
    name: "an entry of machines.targets",
    fields: &["group", "kind", "resource", "path", "role", "style"],
};
pub const METRICS: Shape = Shape { name: "metrics", fields: &["podDisruptions"] };

const ALL: [&Shape; 17] = [
    &POLICY,
    &GATE,
    &GATE_TAINT,
    &WAIT_FOR,
    &TIMEOUTS,
    &CONDITION,
    &MATCH,
    &DAEMON_SET_WAIT,
    &SELECTOR,
    &EXPRESSION,
    &TOLERATION_RULE,
    &TOLERATION,
    &NODE_TAINT_RULE,
    &NODE_TAINT,
    &MACHINES,
    &TARGET,
    &METRICS,
];

/// Where a field of this name belongs.
pub fn homes_of(field: &str) -> Vec<&'static str> {
    ALL.iter().filter(|shape| shape.fields.contains(&field)).map(|shape| shape.name).collect()
}
