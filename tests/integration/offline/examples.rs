//! The policies in `examples/policies`.

use serde_json::json;
use test_cluster::{DaemonSetBuilder, NodeBuilder};

use super::run;
use crate::support::STARTUP;

const GPU: &str = "startup-taint.cluster-autoscaler.kubernetes.io/taintwarden-gpu";

/// Each file, its gate's key, and a workload that must get past it.
const EXAMPLES: [(&str, &str, &str); 10] = [
    ("cilium", "node.cilium.io/agent-not-ready", "DaemonSet/kube-system/cilium"),
    ("cilium", STARTUP, "Deployment/kube-system/cilium-operator"),
    ("datadog", "agent.datadoghq.com/not-ready", "DaemonSet/datadog/datadog-agent"),
    ("ebs-csi", "ebs.csi.aws.com/agent-not-ready", "DaemonSet/kube-system/ebs-csi-node"),
    ("gpu", GPU, "DaemonSet/gpu-operator/nvidia-operator-validator"),
    ("gpu", GPU, "DaemonSet/gpu-operator/nvidia-driver-daemonset"),
    ("istio", "cni.istio.io/not-ready", "DaemonSet/istio-system/istio-cni-node"),
    ("istio", "cni.istio.io/not-ready", "DaemonSet/istio-system/ztunnel"),
    ("istio", "cni.istio.io/not-ready", "Deployment/istio-system/istiod"),
    ("istio", "cni.istio.io/not-ready", "Deployment/kube-system/coredns"),
];

#[test]
fn every_example_is_valid_without_a_warning() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/policies");
    let files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let report = run(&["check", "-o", "json", file.to_str().unwrap()], "").json();
        assert_eq!((&report["valid"], &report["warnings"]), (&json!(true), &json!([])), "{report}");
        let is_tried = EXAMPLES.iter().any(|(name, ..)| file.file_stem().unwrap() == *name);
        assert!(is_tried, "add {} to EXAMPLES", file.display());
    }
}

#[test]
fn each_example_taints_a_node_and_lets_only_its_daemons_past() {
    for (example, key, workload) in EXAMPLES {
        let parts: Vec<_> = workload.split('/').collect();
        let mut daemon = DaemonSetBuilder::new(parts[1], parts[2]).label("app", parts[2]);
        if example == "datadog" {
            daemon = daemon.label("agent.datadoghq.com/component", "agent");
        }
        let list = json!({"apiVersion": "v1", "kind": "List", "items": [
            NodeBuilder::new("worker").label("pool", "gpu"),
            daemon.merge(&json!({"kind": parts[0]})),
            DaemonSetBuilder::new("default", "other"),
        ]});
        let policy = format!("examples/policies/{example}.yaml");
        let report = run(&["review", "--policy", &policy, "-o", "json", "-"], &list.to_string());
        let has_key = |index: usize| {
            let patch = report.json()["objects"][index]["patch"].to_string();
            patch.contains(&format!("\"key\":\"{key}\""))
        };
        assert_eq!([0, 1, 2].map(has_key), [true, true, false], "{workload}: {}", report.stdout);
    }
}
