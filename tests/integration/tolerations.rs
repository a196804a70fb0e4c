//! Who gets which tolerations.

use anyhow::Result;
use serde_json::{Value, json};
use test_cluster::DaemonSetBuilder;

use crate::support::{KARPENTER_STARTUP, STARTUP, installed};

fn exists(key: &str) -> Value {
    json!({"key": key, "operator": "Exists", "effect": "NoSchedule"})
}

#[tokio::test]
async fn each_kind_of_daemon_set_gets_its_own_tolerations() -> Result<()> {
    let (cluster, _warden) = installed().await?;
    let critical = json!({"priorityClassName": "system-node-critical"});
    let system_daemon =
        ["NoSchedule", "NoExecute"].map(|it| json!({"operator": "Exists", "effect": it}));
    let gates = json!([exists(KARPENTER_STARTUP), exists(STARTUP)]);
    let own = json!({"tolerations": [exists("own"), exists(STARTUP)]});
    let all = json!({"tolerations": [{"operator": "Exists"}]});
    let new = DaemonSetBuilder::new;
    for (daemon_set, expected) in [
        (new("kube-system", "critical").pod_spec(&critical), json!(system_daemon)),
        (new("kube-system", "both").pod_spec(&critical).required(), json!(system_daemon)),
        (new("apps", "critical-elsewhere").pod_spec(&critical), gates.clone()),
        (new("apps", "required").required(), gates.clone()),
        (new("apps", "by-template").template_annotation("taintwarden.io/required", ""), gates),
        (new("apps", "declined").annotation("taintwarden.io/required", "false"), Value::Null),
        (new("kube-system", "plain"), Value::Null),
        (
            new("apps", "half-covered").required().pod_spec(&own),
            json!([exists("own"), exists(STARTUP), exists(KARPENTER_STARTUP)]),
        ),
        (new("apps", "covered").required().pod_spec(&all), all["tolerations"].clone()),
    ] {
        let stored = cluster.apply(daemon_set).await?;
        let found = &stored["spec"]["template"]["spec"]["tolerations"];
        assert_eq!(*found, expected, "{}", stored["metadata"]["name"]);
    }
    Ok(())
}
