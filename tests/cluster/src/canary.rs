//! Knowing that a component has caught up: it has once it reacts to an object made just now.

use anyhow::{Result, ensure};
use kube::Client;
use kube::api::{DeleteParams, DynamicObject, PostParams};
use serde_json::{Value, json};

use crate::apply::{api_for, apply};
use crate::control_plane::ControlPlane;
use crate::wait::eventually_while;
use crate::{DaemonSetBuilder, PodBuilder, eventually_ok};

const NAMESPACE: &str = "test-cluster";
const GROUP: &str = "admissionregistration.k8s.io";

/// Waits for the workload controllers and the scheduler.
pub(crate) async fn wait_for_controllers(plane: &ControlPlane, client: &Client) -> Result<()> {
    // None of these leads to a pod on a node, so nothing is left to chase afterwards.
    let nowhere = json!({"nodeSelector": {"test-cluster/no-such-label": "true"}});
    let daemon_set = DaemonSetBuilder::new(NAMESPACE, "canary").pod_spec(&nowhere);
    let workload = |kind: &str, spec: Value| {
        daemon_set.clone().merge(&json!({"kind": kind, "spec": spec})).build()
    };
    let observed = "/status/observedGeneration";
    let canaries = [
        (workload("DaemonSet", json!({})), observed),
        (workload("Deployment", json!({"replicas": 0, "paused": true})), observed),
        (workload("ReplicaSet", json!({"replicas": 0})), observed),
        (PodBuilder::new(NAMESPACE, "canary").spec(&nowhere).build(), "/status/conditions/0"),
    ];
    for (canary, reaction) in canaries {
        apply(client, &canary).await?;
        let api = api_for(client, &canary).await?;
        let reacted = || async {
            ensure!(
                api.get("canary").await?.data.pointer(reaction).is_some(),
                "no reaction to {canary}"
            );
            Ok(())
        };
        eventually_while("the controllers to catch up", || plane.ensure_running(), reacted).await?;
        api.delete("canary", &DeleteParams::background().grace_period(0)).await?;
    }
    Ok(())
}

/// Waits until the API server, which reloads them once a second, has dropped deleted policies.
pub(crate) async fn wait_for_policies(plane: &ControlPlane, client: &Client) -> Result<()> {
    let validating = json!({"validations": [{"expression": "false"}]});
    let mutating = json!({
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": "[JSONPatch{op: 'remove', path: '/absent'}]"}}],
    });
    let deny = json!({"validationActions": ["Deny"]});
    wait_for_policy(client, "Validating", "v1", &validating, &deny).await?;
    if let Some(version) = plane.mutating_policy_version() {
        wait_for_policy(client, "Mutating", version, &mutating, &json!({})).await?;
    }
    Ok(())
}

/// Installs a policy that refuses one ConfigMap of a unique name, and waits for the refusal.
async fn wait_for_policy(
    client: &Client,
    family: &str,
    version: &str,
    policy: &Value,
    binding: &Value,
) -> Result<()> {
    let name = format!("canary-{}", fastrand::u64(..));
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"],
        "resources": ["configmaps"], "resourceNames": [name],
    });
    for (kind, mut spec, more) in [
        ("AdmissionPolicy", json!({"matchConstraints": {"resourceRules": [rule]}}), policy),
        ("AdmissionPolicyBinding", json!({"policyName": name}), binding),
    ] {
        json_patch::merge(&mut spec, more);
        let object = json!({
            "apiVersion": format!("{GROUP}/{version}"), "kind": format!("{family}{kind}"),
            "metadata": {"name": name}, "spec": spec,
        });
        apply(client, &object).await?;
    }
    let probe = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": NAMESPACE, "name": name}});
    let api = api_for(client, &probe).await?;
    let probe: DynamicObject = serde_json::from_value(probe)?;
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    eventually_ok("admission policies to be reloaded", || async {
        let answer = api.create(&dry_run, &probe).await;
        let refused = matches!(&answer, Err(kube::Error::Api(status)) if status.message.contains(&format!("'{name}'")));
        ensure!(refused, "the answer was {answer:?}");
        Ok(())
    })
    .await
}
