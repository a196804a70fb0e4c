//! The smallest valid objects, to be shaped by a test. Each serializes as the object itself.

use serde::Serialize;
use serde_json::{Value, json};

/// What every builder has.
macro_rules! builder {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Serialize)]
        #[serde(transparent)]
        #[must_use]
        pub struct $name(Value);

        impl $name {
            pub fn label(self, key: &str, value: &str) -> Self {
                self.merge(&json!({"metadata": {"labels": {key: value}}}))
            }

            pub fn annotation(self, key: &str, value: &str) -> Self {
                self.merge(&json!({"metadata": {"annotations": {key: value}}}))
            }

            /// Applies a JSON merge patch to the whole object: lists are replaced, null removes.
            pub fn merge(mut self, patch: &Value) -> Self {
                json_patch::merge(&mut self.0, patch);
                self
            }

            pub fn build(self) -> Value {
                self.0
            }
        }
    };
}

builder! {
    /// A Linux Node with room for pods, as a kubelet registers it: not yet Ready.
    NodeBuilder
}

impl NodeBuilder {
    pub fn new(name: &str) -> Self {
        let resources = json!({"cpu": "64", "memory": "256Gi", "pods": "1000"});
        Self(json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"},
            },
            "status": {"capacity": resources, "allocatable": resources},
        }))
    }

    /// Appends a taint in kubectl's syntax: `key[=value][:effect]`, NoSchedule by default.
    pub fn taint(self, taint: &str) -> Self {
        let (pair, effect) = taint.rsplit_once(':').unwrap_or((taint, "NoSchedule"));
        let mut taints = crate::apply::items_at(&self.0, "/spec/taints").to_vec();
        taints.push(match pair.split_once('=') {
            Some((key, value)) => json!({"key": key, "value": value, "effect": effect}),
            None => json!({"key": pair, "effect": effect}),
        });
        self.merge(&json!({"spec": {"taints": taints}}))
    }

    pub fn boot_id(self, id: &str) -> Self {
        self.merge(&json!({"status": {"nodeInfo": {"bootID": id}}}))
    }

    pub fn provider_id(self, id: &str) -> Self {
        self.merge(&json!({"spec": {"providerID": id}}))
    }

    pub fn allocatable(self, resource: &str, quantity: &str) -> Self {
        let amount = json!({resource: quantity});
        self.merge(&json!({"status": {"capacity": amount, "allocatable": amount}}))
    }
}

builder! {
    /// A DaemonSet whose pods have the label `app: NAME`.
    DaemonSetBuilder
}

impl DaemonSetBuilder {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {
                "selector": {"matchLabels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": minimal_pod_spec()},
            },
        }))
    }

    /// Makes the default policy's gate wait for it.
    pub fn required(self) -> Self {
        self.annotation("taintwarden.io/required", "true")
    }

    pub fn template_annotation(self, key: &str, value: &str) -> Self {
        self.merge(&json!({"spec": {"template": {"metadata": {"annotations": {key: value}}}}}))
    }

    /// Merges `patch` into the pod template's spec.
    pub fn pod_spec(self, patch: &Value) -> Self {
        self.merge(&json!({"spec": {"template": {"spec": patch}}}))
    }
}

builder! {
    /// A workload Pod without an owner or tolerations, left to the scheduler.
    PodBuilder
}

impl PodBuilder {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": namespace, "name": name},
            "spec": minimal_pod_spec(),
        }))
    }

    /// Merges `patch` into the spec.
    pub fn spec(self, patch: &Value) -> Self {
        self.merge(&json!({"spec": patch}))
    }
}

/// A namespaced CRD that stores whatever it is given, in the last of its versions.
pub fn open_definition(group: &str, kind: &str, plural: &str, versions: &[&str]) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = |name| {
        let storage = Some(name) == versions.last();
        json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": schema}})
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions.iter().map(version).collect::<Value>(),
        },
    })
}

fn minimal_pod_spec() -> Value {
    json!({"containers": [{"name": "main", "image": "example.invalid/idle:1"}]})
}
