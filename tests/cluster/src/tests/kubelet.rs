use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::apply::{items_at, text_at};
use crate::{Cluster, DaemonSetBuilder, NodeBuilder, PodBuilder, eventually};

fn taint_keys(node: &Node) -> Vec<String> {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.map(|taint| taint.key.clone()).collect()
}

#[tokio::test]
async fn a_played_kubelet_runs_pods_before_and_after_a_restart_of_the_control_plane() -> Result<()>
{
    let cluster = Cluster::start().await?;
    let recorder = cluster.record_nodes().await?;
    let kubelet =
        cluster.join(NodeBuilder::new("worker").taint("example.com/a=b").boot_id("1")).await?;

    let untaint = Patch::Merge(json!({"spec": {"taints": null}}));
    let refusal =
        Api::<Node>::all(kubelet.client()).patch("worker", &PatchParams::default(), &untaint).await;
    assert!(refusal.unwrap_err().to_string().contains("not allowed to modify taints"));
    kubelet.remove_taint("example.com/a").await?;
    let versions = recorder.versions("worker").await?;
    assert_eq!(&versions[0], kubelet.first_version());
    let registered = vec!["example.com/a", "node.kubernetes.io/not-ready"];
    let history: Vec<_> = versions.iter().map(taint_keys).collect();
    assert_eq!(history, [registered.clone(), registered, vec!["example.com/a"], vec![]]);

    cluster.apply(DaemonSetBuilder::new("logging", "agent")).await?;
    let pod = kubelet.run_daemon("logging", "agent").await?;
    eventually("the DaemonSet to count its pod as ready", async || {
        let args = ["get", "ds/agent", "-n", "logging", "-o", "jsonpath={.status.numberReady}"];
        (cluster.kubectl(&args, "").await.ok()?.stdout == "1").then_some(())
    })
    .await?;
    let since = "2024-05-06T07:08:09Z";
    let unready = json!(kubelet.set_pod_ready_since(&pod, false, since.parse()?).await?);
    let conditions = items_at(&unready, "/status/conditions");
    let ready = conditions.iter().find(|condition| text_at(condition, "/type") == "Ready").unwrap();
    assert_eq!(
        (text_at(ready, "/status"), text_at(ready, "/lastTransitionTime")),
        ("False", since)
    );

    let pods = Api::<Pod>::namespaced(cluster.client(), "logging");
    pods.delete(&pod.name_any(), &DeleteParams::default()).await?;
    kubelet.finish_pod(&pod).await?;
    assert_ne!(kubelet.daemon_pod("logging", "agent").await?.uid(), pod.uid());

    cluster.restart_etcd().await?;
    cluster.restart_api_server().await?;
    let workload = PodBuilder::new("default", "web").build().to_string();
    let created = cluster.kubectl(&["create", "-f", "-"], &workload).await?;
    assert!(created.status.success(), "{created:?}");
    let scheduled = cluster.event("Pod", "web", "Scheduled").await?;
    assert!(scheduled.message.unwrap().ends_with("to worker"));
    Ok(())
}
