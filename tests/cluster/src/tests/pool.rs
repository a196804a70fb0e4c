use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::open_definition;
use crate::{
    Cluster, DaemonSetBuilder, NodeBuilder, PodBuilder, api_status, eventually, install_manifests,
};

const KINDS: &str = "nodes,pods,ds,deploy,rs,sts,pdb,controllerrevisions,crd,secrets,sa,svc,roles,\
    rolebindings,clusterroles,clusterrolebindings,priorityclasses,validatingadmissionpolicies,\
    validatingadmissionpolicybindings,mutatingwebhookconfigurations,validatingwebhookconfigurations";

const OBSTACLES: &str = r#"
apiVersion: example.com/v1
kind: Widget
metadata: {namespace: default, name: stuck, finalizers: [example.com/never]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-secrets}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [secrets]}]
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-secrets}
spec: {policyName: no-secrets, validationActions: [Deny]}
"#;

/// Each lease has a runtime of its own, as each test has.
fn leased<T>(test: impl AsyncFnOnce(&Cluster) -> Result<T>) -> Result<(PathBuf, T)> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let cluster = Cluster::lease().await?;
        Ok((cluster.kubeconfig(), test(&cluster).await?))
    })
}

async fn inventory(cluster: &Cluster) -> Result<String> {
    let output = cluster.kubectl(&["get", KINDS, "--all-namespaces", "-o", "name"], "").await?;
    assert!(output.status.success(), "{output:?}");
    Ok(output.stdout)
}

async fn add_secret(cluster: &Cluster) -> Result<()> {
    let name = format!("secret-{}", fastrand::u64(..));
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}))
        .await?;
    Ok(())
}

async fn litter(cluster: &Cluster) -> Result<()> {
    for object in install_manifests()?.iter().filter(|object| object.get("webhooks").is_none()) {
        cluster.apply(object).await?;
    }
    cluster.apply(DaemonSetBuilder::new("default", "agent")).await?;
    let finalizer = json!({"metadata": {"finalizers": ["example.com/never"]}});
    cluster.apply(PodBuilder::new("default", "stuck").merge(&finalizer)).await?;
    cluster.apply(open_definition("example.com", "Widget", "widgets", &["v1"])).await?;
    cluster.apply_yaml(OBSTACLES).await?;
    eventually("the policy to refuse Secrets", async || {
        api_status(&add_secret(cluster).await.err()?)?.is_invalid().then_some(())
    })
    .await?;
    // Last, so that the controllers are still busy when the reset begins.
    cluster.join(NodeBuilder::new("worker")).await?.run_daemon("default", "agent").await?;
    for index in 0..10 {
        cluster.join(NodeBuilder::new(&format!("worker-{index}"))).await?;
    }
    Ok(())
}

#[test]
fn a_leased_cluster_comes_back_as_new_or_is_replaced() -> Result<()> {
    let first = leased(async |cluster| {
        let new = inventory(cluster).await?;
        litter(cluster).await?;
        Ok(new)
    })?;
    let second = leased(async |cluster| {
        add_secret(cluster).await?;
        assert!(cluster.kubectl(&["delete", "secrets", "--all"], "").await?.status.success());
        let reset = inventory(cluster).await?;
        litter(cluster).await?;
        let deleted =
            cluster.kubectl(&["delete", "ns/taintwarden-system", "--wait=false"], "").await?;
        assert!(deleted.status.success(), "{deleted:?}");
        Ok(reset)
    })?;
    assert_eq!(second, first);

    let (replacement, new) = leased(inventory)?;
    assert_ne!(replacement, first.0);
    assert_eq!(new, first.1);
    assert!(!first.0.exists());
    Ok(())
}
