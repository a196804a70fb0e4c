//! A match: which DaemonSets or Deployments a part of the policy is about.

use crate::model::{Selector, Workload, WorkloadKind};

/// All fields that are given must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Match {
    pub kind: WorkloadKind,
    pub namespaces: Option<Vec<String>>,
    pub name: Option<String>,
    pub selector: Selector,
    /// On the object or its pod template, with any value but `false`.
    pub annotation: Option<String>,
    /// On the pod template, with any value at all, as nodetaint reads it.
    pub template_annotation: Option<String>,
    pub priority_class: Option<String>,
}

impl Match {
    pub fn matches(&self, workload: &Workload, annotations_count: bool) -> bool {
        let template = &workload.template;
        let is_set = |key: &String| workload.annotation_values(key).any(|value| value != "false");
        let is_on_template = |key: &String| template.annotations.contains_key(key);
        self.addresses(workload)
            && self.selector.matches(&workload.labels)
            && self.annotation.iter().all(|key| annotations_count && is_set(key))
            && self.template_annotation.iter().all(|key| annotations_count && is_on_template(key))
            && (self.priority_class.is_none() || self.priority_class == template.priority_class)
    }

    /// Whether kind, namespace and name fit, whatever the other fields say.
    pub fn addresses(&self, workload: &Workload) -> bool {
        self.kind == workload.kind
            && self.namespaces.iter().all(|all| all.contains(&workload.namespace))
            && self.name.iter().all(|name| *name == workload.name)
    }
}
