//! `taintwarden import`.

use serde_json::{Value, json};

use super::{Ran, assert_refused, run};

/// Imports, and returns what `check` makes of the result too.
fn import(tool: &str, input: &str) -> (Ran, Value) {
    let ran = run(&["import", tool, "-"], input);
    assert!(ran.stdout.contains("kind: Policy"), "{ran:?}");
    let checked = run(&["check", "-o", "json", "-"], &ran.stdout).json();
    assert_eq!(checked["valid"], true, "{checked}");
    let comments = ran.stdout.replace("\n#   ", " ");
    for note in ran.stderr.lines() {
        assert!(comments.contains(&note.replace("not carried over:", "# -")), "{note}: {ran:?}");
    }
    (ran, checked)
}

#[track_caller]
fn assert_has(gate: &Value, fields: &Value) {
    for (field, expected) in fields.as_object().unwrap() {
        assert_eq!(&gate[field], expected, "{field} of {gate}");
    }
}

fn deployment(container: &str) -> String {
    format!(
        "kind: Deployment\nmetadata: {{name: tool, namespace: tools}}\n\
         spec: {{template: {{spec: {{containers: [{{name: sidecar}}, {container}]}}}}}}\n"
    )
}

#[test]
fn nodetaint_reads_alike_from_flags_variables_and_values() {
    let settings = "{NODE_TAINT: a.io/wait, DAEMONSET_ANNOTATION: a.io/crucial}";
    let config_map = format!("---\n{{kind: ConfigMap, metadata: {{name: c}}, data: {settings}}}");
    for input in [
        deployment("{args: [--node-taint=a.io/wait, --daemonset-annotation, a.io/crucial]}"),
        deployment(
            "{args: ['--node-taint=$(KEY)'], env: [{name: KEY, value: a.io/wait}, \
             {name: NODE_TAINT, value: overridden}, {name: DAEMONSET_ANNOTATION, \
             valueFrom: {configMapKeyRef: {name: c, key: DAEMONSET_ANNOTATION}}}]}",
        ) + &config_map,
        deployment("{envFrom: [{configMapRef: {name: c}}]}") + &config_map,
        config_map.clone(),
        format!("config: {settings}"),
    ] {
        let (ran, policy) = import("nodetaint", &input);
        assert_eq!((ran.code, ran.stderr.as_str()), (0, ""));
        let expected = json!({
            "taints": ["a.io/wait:NoSchedule"],
            "inject": false,
            "waitFor": ["DaemonSets with the pod annotation a.io/crucial, until Ready"],
            "schedulingTimeout": "never",
            "readinessTimeout": "never",
        });
        assert_has(&policy["gates"][0], &expected);
    }
}

#[test]
fn nidhogg_gives_a_gate_for_each_daemon_set() {
    let config = r#"
daemonsets: [{name: kiam, namespace: kube-system}, {name: kiam, namespace: "123"}]
nodeSelector: ["role, !master", "group in (a, b),zone!=z", "os==linux", "cores>4"]
taintNamePrefix: example.com
taintEffect: NoExecute
taintRemovalDelayInSeconds: 10
"surprise\nmode: Release": 1
"#;
    let config_map = json!({"kind": "ConfigMap", "data": {"config.yaml": config}}).to_string();
    for input in [config, &config_map] {
        let (ran, policy) = import("nidhogg", input);
        assert_eq!((ran.code, &policy["mode"]), (0, &json!("Enforce")));
        assert!(ran.stderr.contains("surprise") && ran.stderr.contains("cores>4"), "{ran:?}");
        let expected = json!({
            "name": "kiam-2",
            "taints": ["example.com/123.kiam:NoExecute"],
            "inject": true,
            "nodeSelector": "role,!master,group in (a,b),zone notin (z),os=linux,cores",
            "waitFor": ["DaemonSets named kiam in 123, until Ready"],
            "settle": "10s",
            "rearm": "Always",
        });
        assert_has(&policy["gates"][1], &expected);
    }
}

#[test]
fn a_gate_that_cannot_be_written_is_left_out_and_fails_the_run() {
    let long = "x".repeat(70);
    let config = format!("daemonsets: [{{name: {long}, namespace: a}}, {{name: b, namespace: a}}]");
    let (ran, policy) = import("nidhogg", &config);
    assert!(ran.code == 1 && ran.stderr.contains("is left out: the key"), "{ran:?}");
    assert_eq!(policy["gates"].as_array().unwrap().len(), 1);
    assert_eq!(policy["gates"][0]["taints"], json!(["nidhogg.uswitch.com/a.b:NoSchedule"]));
}

#[test]
fn datadog_keeps_its_timeouts_and_namespaces() {
    let operator = deployment(
        "{args: [-untaintControllerEnabled=true, -untaintControllerWaitForCSIDriver], env: [
           {name: WATCH_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}},
           {name: DD_UNTAINT_CONTROLLER_TIMEOUT, value: 1.5m},
           {name: DD_UNTAINT_CONTROLLER_SCHEDULING_TIMEOUT, valueFrom: {secretKeyRef: {name: s}}},
           {name: DD_UNTAINT_CONTROLLER_TIMEOUT_POLICY, value: keep}],
          envFrom: [{configMapRef: {name: tuning}}, {secretRef: {name: keys}}]}",
    );
    let (ran, policy) = import("datadog", &operator);
    for note in
        ["SCHEDULING_TIMEOUT comes from outside the file", "ConfigMap tuning", "Secret keys"]
    {
        assert!(ran.stderr.contains(note), "{note}: {ran:?}");
    }
    let expected = json!({
        "taints": ["agent.datadoghq.com/not-ready=presence:NoSchedule"],
        "inject": false,
        "waitFor": [
            "DaemonSets in tools labelled agent.datadoghq.com/component=agent, until Ready",
            "DaemonSets named datadog-csi-driver-node-server, until Ready",
        ],
        "schedulingTimeout": "5m",
        "readinessTimeout": "1m30s",
        "onTimeout": "Hold",
    });
    assert_has(&policy["gates"][0], &expected);
}

const RULES: &str = "
kind: List
items:
  - kind: NodeReadinessRule
    metadata: {name: net.example.com}
    spec:
      conditions:
        - {type: a.io/Up, requiredStatus: 'True'}
        - {type: a.io/Broken, requiredStatus: 'False', defaultStatus: 'False'}
      conditionPolicy: anyOf
      enforcementMode: continuous
      taint: {key: readiness.k8s.io/net, value: pending, effect: NoSchedule}
      nodeSelector: {matchLabels: {pool: 'on'}}
      dryRun: false
  - kind: NodeReadinessRule
    metadata: {name: trial}
    spec:
      conditions: [{type: a.io/Disk, requiredStatus: 'True'}]
      taint: {key: readiness.k8s.io/disk, effect: NoSchedule}
      dryRun: true
";

#[test]
fn readiness_rules_become_gates_and_their_differences_are_named() {
    let (ran, policy) = import("node-readiness", RULES);
    assert_eq!(ran.code, 1, "a rule is left out");
    for difference in ["anyOf", "defaultStatus of a.io/Broken", "rule trial is left out"] {
        assert!(ran.stderr.contains(difference), "{difference}: {ran:?}");
    }
    assert_eq!(policy["gates"].as_array().unwrap().len(), 1);
    let expected = json!({
        "name": "net-example-com",
        "taints": ["readiness.k8s.io/net=pending:NoSchedule"],
        "nodeSelector": "pool=on",
        "waitFor": ["condition a.io/Up=True", "condition a.io/Broken=False"],
        "rearm": "Always",
    });
    assert_has(&policy["gates"][0], &expected);
}

#[test]
fn dry_runs_and_the_audit_flag_give_audit_mode() {
    let (ran, policy) = import("node-readiness", &RULES.replace("dryRun: false", "dryRun: true"));
    assert_eq!(ran.code, 0);
    assert_eq!((&policy["mode"], &policy["gates"][1]["rearm"]), (&json!("Audit"), &json!("Never")));
    let ran = run(&["import", "node-readiness", "--audit", "-"], RULES);
    assert!(ran.stdout.contains("\nmode: Audit\n"), "{ran:?}");
}

#[test]
fn a_file_that_gives_no_gate_is_refused_with_what_to_give_instead() {
    let other = deployment("{args: [--verbose]}");
    for (tool, input, cause) in [
        ("nodetaint", &*other, "give nodetaint's Deployment"),
        ("nodetaint", "NODE_TAINT: k", "DAEMONSET_ANNOTATION is not set"),
        ("nodetaint", "{NODE_TAINT: a b, DAEMONSET_ANNOTATION: k}", "the key \"a b\""),
        ("nidhogg", &other, "the ConfigMap that its pod mounts"),
        ("nidhogg", "daemonsets: [{name: a}]", "missing field `namespace`"),
        ("datadog", &other, "give the Datadog operator's Deployment"),
        ("datadog", "DD_UNTAINT_CONTROLLER_TIMEOUT: 600", "has no unit"),
        ("datadog", "DD_UNTAINT_CONTROLLER_TIMEOUT_POLICY: drop", "write remove or keep"),
        ("node-readiness", "", "it has no NodeReadinessRule"),
        ("node-readiness", &RULES.replace("continuous", "always"), "rule net.example.com"),
    ] {
        assert_refused(&run(&["import", tool, "-"], input), cause);
    }
}
