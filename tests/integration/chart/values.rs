//! What the chart makes of its values, with no cluster.

use anyhow::Result;
use serde_json::{Value, json};
use test_cluster::Programs;

use super::{CHART, items, of_kind, read, template, yaml};

async fn rendered(values: &str) -> Result<Vec<Value>> {
    template(&Programs::find().await?, &yaml(values), &[])
}

/// Each permission of the server's or the hook's roles, as `Kind verb resource[/name]`.
fn permissions(objects: &[Value], role: &str) -> Vec<String> {
    let mut permissions = Vec::new();
    for role in objects.iter().filter(|object| object["metadata"]["name"] == role) {
        for rule in items(&role["rules"]) {
            let names = rule.get("resourceNames").map(Value::to_string).unwrap_or_default();
            for resource in items(&rule["resources"]) {
                permissions.extend(items(&rule["verbs"]).iter().map(|verb| {
                    format!("{} {verb} {resource}{names}", role["kind"]).replace('"', "")
                }));
            }
            assert!(!rule.to_string().contains('*'), "a wildcard: {rule}");
        }
    }
    permissions
}

#[tokio::test]
async fn a_typo_or_an_impossible_choice_is_refused_by_name() -> Result<()> {
    for (values, complaint) in [
        ("replicas: 3", "'replicas' not allowed"),
        ("tls: {mode: certmanager}", "/tls/mode"),
        ("policy: {gates: [{name: a, injekt: false}]}", "'injekt' not allowed"),
        ("policy: 'gates: ['", "policy is not a YAML mapping"),
        ("policy: ' '", "policy is empty"),
        ("tls: {mode: ExistingSecret}", "set tls.existingSecret.name"),
        ("admissionPolicy: {enabled: true}", "which this cluster does not serve"),
    ] {
        let error = rendered(values).await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{values}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn an_empty_field_of_the_policy_takes_its_default_as_in_the_server() -> Result<()> {
    let empty = "policy: '{gates: [{name: startup, inject: null}], machines: {validate: null}}'";
    let (given, default) = (rendered(empty).await?, rendered("{}").await?);
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        assert_eq!(of_kind(&given, kind), of_kind(&default, kind));
    }
    Ok(())
}

#[tokio::test]
async fn the_cleanup_pod_takes_the_node_affinity_and_no_other() -> Result<()> {
    let nodes = "nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: []}";
    let both = format!("{{{nodes}, podAntiAffinity: {{}}}}");
    let objects = rendered(&format!("affinity: {both}")).await?;
    let affinity = |kind| &of_kind(&objects, kind)["spec"]["template"]["spec"]["affinity"];
    assert_eq!([affinity("Deployment"), affinity("Job")], [&yaml(&both), &yaml(nodes)]);
    Ok(())
}

#[tokio::test]
async fn the_roles_have_no_wildcard_and_only_what_the_values_call_for() -> Result<()> {
    let most = rendered("policy: {machines: {propagate: true}}").await?;
    let least =
        rendered("{tls: {mode: CertManager}, policy: {metrics: {podDisruptions: false}}}").await?;
    let (always, hook) =
        (permissions(&least, "taintwarden"), permissions(&most, "taintwarden-cleanup"));
    assert!(!always.is_empty() && !hook.is_empty());
    assert!(!always.iter().chain(&hook).any(|permission| permission.contains("secrets")));

    let mut optional = permissions(&most, "taintwarden");
    optional.retain(|permission| !always.contains(permission));
    optional.sort();
    let expected = [
        "ClusterRole get mutatingwebhookconfigurations[taintwarden]",
        "ClusterRole get validatingwebhookconfigurations[taintwarden]",
        "ClusterRole list machines",
        "ClusterRole list nodeclaims",
        "ClusterRole patch mutatingwebhookconfigurations[taintwarden]",
        "ClusterRole patch validatingwebhookconfigurations[taintwarden]",
        "ClusterRole watch machines",
        "ClusterRole watch nodeclaims",
        "Role create secrets",
        "Role get secrets[taintwarden-tls]",
        "Role list secrets[taintwarden-tls]",
        "Role update secrets[taintwarden-tls]",
        "Role watch secrets[taintwarden-tls]",
    ];
    assert_eq!(optional, expected);
    Ok(())
}

#[tokio::test]
async fn our_pods_tolerate_every_taint_that_only_we_remove() -> Result<()> {
    let objects = rendered(
        "policy:
          gates:
            - {name: plain}
            - {name: bare, taint: a.io/bare, inject: false}
            - {name: full, taint: 'a.io/full=x:NoExecute'}
            - {name: map, taint: {key: a.io/map, value: 1}}
            - {name: soft, taint: {key: a.io/soft, effect: PreferNoSchedule}}
          nodeTaints:
            - taints: [{key: everywhere, effect: NoExecute, propagation: Always}]
            - nodeSelector: {matchLabels: {pool: gpu}}
              taints: [{key: gpu, effect: NoSchedule, propagation: Always}]
          machines: {removeUninitialized: true}",
    )
    .await?;
    let expected = [
        ("readiness.k8s.io/taintwarden-plain", "NoSchedule"),
        ("startup-taint.cluster-autoscaler.kubernetes.io/taintwarden-plain", "NoSchedule"),
        ("a.io/bare", "NoSchedule"),
        ("a.io/full", "NoExecute"),
        ("a.io/map", "NoSchedule"),
        ("a.io/soft", "PreferNoSchedule"),
        ("everywhere", "NoExecute"),
        ("CriticalAddonsOnly", "NoSchedule"),
        ("node-role.kubernetes.io/control-plane", "NoSchedule"),
        ("node.cloudprovider.kubernetes.io/uninitialized", "NoSchedule"),
        ("node.cluster.x-k8s.io/uninitialized", "NoSchedule"),
    ]
    .map(|(key, effect)| json!({"key": key, "operator": "Exists", "effect": effect}));
    for kind in ["Deployment", "Job"] {
        let pod = &of_kind(&objects, kind)["spec"]["template"]["spec"];
        assert_eq!(items(&pod["tolerations"]), expected, "{kind}");
    }
    Ok(())
}

#[tokio::test]
async fn only_the_webhooks_that_the_policy_needs_are_registered() -> Result<()> {
    for (policy, expected) in [
        ("gates: [], criticalDaemonSets: []", "policy"),
        ("gates: [{name: a, inject: false}], criticalDaemonSets: []", "daemonsets policy"),
        ("gates: null", "nodes daemonsets policy"),
        ("gates: [], nodeTaints: [{taints: []}]", "nodes daemonsets policy"),
    ] {
        let values = format!("policy: {{machines: {{validate: false}}, {policy}}}");
        let objects = rendered(&values).await?;
        let webhooks = objects.iter().flat_map(|object| items(&object["webhooks"]));
        let names: Vec<_> = webhooks.filter_map(|webhook| webhook["name"].as_str()).collect();
        assert_eq!(names.join(" ").replace(".taintwarden.io", ""), expected, "{policy}");
    }
    Ok(())
}

#[tokio::test]
async fn no_webhook_fails_closed_in_audit_mode() -> Result<()> {
    for (mode, fails_closed) in [("Audit", false), ("Enforce", true), ("null", true)] {
        let objects = rendered(&format!("policy: '{{mode: {mode}}}'")).await?;
        let mut webhooks = objects.iter().flat_map(|object| items(&object["webhooks"]));
        assert_eq!(webhooks.any(|it| it["failurePolicy"] == "Fail"), fails_closed, "{mode}");
    }
    Ok(())
}

#[tokio::test]
async fn a_policy_given_as_text_is_stored_as_it_is_and_implies_the_same() -> Result<()> {
    let text = "  # Ours.\ngates: [{name: net, taint: a.io/net}]\nmachines:\n";
    let programs = Programs::find().await?;
    let from_text = template(&programs, &json!({"policy": text}), &[])?;
    let from_map = template(&programs, &json!({"policy": yaml(text)}), &[])?;
    assert_eq!(of_kind(&from_text, "ConfigMap")["data"]["policy.yaml"], text);
    let is_derived = |object: &&Value| object["kind"] != "ConfigMap";
    assert!(from_text.iter().filter(is_derived).eq(from_map.iter().filter(is_derived)));
    Ok(())
}

#[tokio::test]
async fn the_alerts_and_the_dashboard_are_embedded_unchanged() -> Result<()> {
    let objects = rendered("{prometheusRule: {enabled: true}, dashboard: {enabled: true}}").await?;
    let file = |name| read(&format!("{CHART}/files/{name}")).remove(0);
    assert_eq!(of_kind(&objects, "PrometheusRule")["spec"], file("alerts.yaml"));
    let dashboard = objects.iter().find_map(|object| object["data"]["taintwarden.json"].as_str());
    assert_eq!(yaml(dashboard.unwrap()), file("dashboard.json"));
    Ok(())
}
