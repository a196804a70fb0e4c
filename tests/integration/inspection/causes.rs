//! `explain` names the real cause of each blocker.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use test_cluster::{Cluster, DaemonSetBuilder, eventually_ok};

use super::{ago, daemon, data, held, named, says, serverless, text};

/// Waits until each requirement has its reason, and the words in its message, detail or command.
async fn assert_causes(cluster: &Cluster, causes: &[(&str, &str, &str)]) -> Result<()> {
    eventually_ok("each cause to be named", || async {
        let report = data(cluster, &["explain", "worker"]).await?;
        for (name, reason, words) in causes {
            let found = named(&report["gates"][0]["requirements"], name);
            let is_named = found["reason"] == *reason && found.to_string().contains(words);
            ensure!(is_named, "{name} should be {reason} with {words:?}, and is {found}");
        }
        Ok(())
    })
    .await
}

async fn warn_of(cluster: &Cluster, pod: &Pod, reason: &str, message: &str) -> Result<Value> {
    let name = pod.name_any();
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"namespace": "apps", "name": name},
        "involvedObject": {"kind": "Pod", "namespace": "apps", "name": name, "uid": pod.uid()},
        "type": "Warning", "reason": reason, "message": message, "lastTimestamp": ago(0),
    });
    cluster.apply(event).await
}

fn container(name: &str, state: &Value, last_state: &Value) -> Value {
    let restarts = if last_state.is_null() { 0 } else { 4 };
    json!([{
        "name": name, "image": "idle", "imageID": "", "ready": false, "restartCount": restarts,
        "state": state, "lastState": last_state,
    }])
}

#[tokio::test]
async fn what_the_kubelet_reports_of_a_pod_is_told_with_the_next_command() -> Result<()> {
    let cluster = serverless("").await?;
    for name in ["fine", "pull", "crash", "probe", "mount", "config", "new", "leaving"] {
        cluster.apply(daemon(name)).await?;
    }
    let setup = json!({"initContainers": [{"name": "setup", "image": "example.invalid/setup"}]});
    cluster.apply(daemon("init").pod_spec(&setup)).await?;
    let kubelet = cluster.join(held("worker")).await?;
    kubelet.run_daemon("apps", "fine").await?;

    let waiting = |reason, message| json!({"waiting": {"reason": reason, "message": message}});
    let running = json!({"running": {"startedAt": ago(0)}});
    let killed =
        json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "a\n\u{1b}[2J"}});
    let none = &Value::Null;
    for (name, phase, state, last_state, event) in [
        (
            "pull",
            "Pending",
            waiting("ImagePullBackOff", "Back-off pulling image"),
            none,
            Some(("Failed", "Failed to pull image: not found")),
        ),
        ("crash", "Running", waiting("CrashLoopBackOff", "back-off 40s"), &killed, None),
        (
            "probe",
            "Running",
            running.clone(),
            none,
            Some(("Unhealthy", "Readiness probe failed: 503")),
        ),
        (
            "mount",
            "Pending",
            waiting("ContainerCreating", ""),
            none,
            Some(("FailedMount", "MountVolume.SetUp failed")),
        ),
        (
            "config",
            "Pending",
            waiting("CreateContainerConfigError", "secret key not found"),
            none,
            None,
        ),
        ("init", "Pending", waiting("PodInitializing", ""), none, None),
    ] {
        let pod = kubelet.daemon_pod("apps", name).await?;
        let status = json!({
            "phase": phase,
            "containerStatuses": container("main", &state, last_state),
            "initContainerStatuses": (name == "init").then(|| container("setup", &running, none)),
        });
        kubelet.patch_pod_status(&pod, &status).await?;
        if let Some((reason, message)) = event {
            warn_of(&cluster, &pod, reason, message).await?;
        }
    }
    let leaving = kubelet.daemon_pod("apps", "leaving").await?.name_any();
    Api::<Pod>::namespaced(cluster.client(), "apps")
        .delete(&leaving, &DeleteParams::default())
        .await?;

    let causes = [
        ("apps/fine", "Ready", r#""met":true"#),
        ("apps/pull", "ImagePullBackOff", "Failed to pull image: not found"),
        ("apps/crash", "CrashLoopBackOff", "code 137 (OOMKilled); restarts: 4"),
        ("apps/probe", "ProbeFailing", "Readiness probe failed: 503"),
        ("apps/mount", "FailedMount", "MountVolume.SetUp failed"),
        ("apps/config", "CreateContainerConfigError", "secret key not found"),
        ("apps/init", "Initializing", "-c setup"),
        ("apps/new", "Starting", "kubectl -n apps describe pod new-"),
        ("apps/leaving", "Terminating", &leaving),
    ];
    assert_causes(&cluster, &causes).await?;
    let report = text(&cluster, &["explain", "node/worker"]).await?;
    assert!(report.lines().all(|line| line.len() <= 80), "{report}");
    says(&report, &["Node worker is held", r"> a\n\u{1b}[2J", "-c main --previous", "ok apps/fine"])
}

#[tokio::test]
async fn a_daemon_without_a_pod_says_why_and_so_does_one_that_is_not_required() -> Result<()> {
    let cluster = serverless(
        "trustedNamespaces: [apps]
gates:
  - name: startup
    waitFor:
      daemonSets: [{annotation: taintwarden.io/required}, {namespace: apps, name: ghost}]
      nodeConditions: [{type: example.com/Network, status: 'True'}]
      csiDrivers: [disk.example.com]
      allocatable: [example.com/gpu]",
    )
    .await?;
    let greedy =
        json!([{"name": "main", "image": "idle", "resources": {"requests": {"cpu": "99"}}}]);
    for daemon_set in [
        daemon("greedy").pod_spec(&json!({"containers": greedy})),
        daemon("refused").pod_spec(&json!({"priorityClassName": "absent"})),
        daemon("gpu").pod_spec(&json!({"nodeSelector": {"pool": "gpu"}})),
        DaemonSetBuilder::new("apps", "intolerant").required(),
        DaemonSetBuilder::new("default", "stranger").required(),
    ] {
        cluster.apply(daemon_set).await?;
    }
    cluster.join(held("worker")).await?;
    let causes = [
        ("apps/greedy", "Unschedulable", "Insufficient cpu"),
        ("apps/refused", "FailedCreate", "no PriorityClass with name absent"),
        ("apps/intolerant", "MissingToleration", "taintwarden backfill"),
        ("apps/ghost", "NoSuchDaemonSet", "does not exist"),
        ("condition:example.com/Network", "ConditionNotMet", "must be True"),
        ("csi:disk.example.com", "DriverNotRegistered", "describe csinode worker"),
        ("allocatable:example.com/gpu", "NotAllocatable", "device plugin"),
    ];
    assert_causes(&cluster, &causes).await?;
    let skipped = [
        "skipped apps/gpu: its nodeSelector asks for pool=gpu",
        "skipped default/stranger: its annotation does not count",
    ];
    says(&text(&cluster, &["explain", "worker"]).await?, &skipped)?;
    says(&text(&cluster, &["status"]).await?, &["is pending", "would lock out apps/intolerant"])?;

    cluster.register(held("booting").taint("karpenter.sh/unregistered:NoExecute")).await?;
    let early = [
        "and is not Ready",
        "taint:karpenter.sh/unregistered: Registering",
        "apps/refused: UntoleratedTaint it gets no pod until the node loses the taint karpenter.sh",
    ];
    says(&text(&cluster, &["explain", "booting"]).await?, &early)
}
