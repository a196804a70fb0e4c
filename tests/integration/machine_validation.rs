//! The taints of Machine-style objects, validated by the API server's calls.

use anyhow::Result;
use serde_json::json;
use test_cluster::open_definition;

use crate::support::machines::{CLUSTER_API, always, denial, with_taints};
use crate::support::{STARTUP, installed};

#[tokio::test]
async fn reserved_keys_are_denied_on_machines_and_their_groups() -> Result<()> {
    let (cluster, _warden) = installed().await?;
    for (kind, plural, path) in [
        ("Machine", "machines", "spec.taints"),
        ("MachineSet", "machinesets", "spec.template.spec.taints"),
        ("MachineDeployment", "machinedeployments", "spec.template.spec.taints"),
    ] {
        cluster.apply(open_definition(CLUSTER_API, kind, plural, &["v1beta2"])).await?;
        let object = |key| {
            let taints = json!([always("example.com/fine"), always(key)]);
            with_taints("cluster.x-k8s.io/v1beta2", kind, "a", path, taints)
        };
        for (key, field) in [
            ("node.cluster.x-k8s.io/anything", "key"),
            ("node-role.kubernetes.io/master", "key"),
            ("node-role.kubernetes.io/master-2", "key"),
            ("node.cloudprovider.kubernetes.io/shutdown", "key"),
            ("node.kubernetes.io/not-ready", "key"),
            ("node-role.kubernetes.io/control-plane", "key"),
            (STARTUP, "propagation"),
        ] {
            let reason = denial(&cluster, &object(key)).await?.unwrap_or_default();
            assert!(reason.starts_with(&format!("{path}[1].{field}: ")), "{kind} {key}: {reason}");
        }
        for key in ["node.kubernetes.io/out-of-service", "cluster.x-k8s.io/near", "dedicated"] {
            assert_eq!(denial(&cluster, &object(key)).await?, None, "{kind} {key}");
        }
    }
    Ok(())
}
