//! Machine-style objects.

use anyhow::Result;
use serde_json::{Value, json};
use test_cluster::{Cluster, api_status};

pub const CLUSTER_API: &str = "cluster.x-k8s.io";

/// An object with `taints` at `path`, where `[]` stands for a list of one.
pub fn with_taints(api_version: &str, kind: &str, name: &str, path: &str, taints: Value) -> Value {
    let mut object = path.rsplit('.').fold(taints, |inner, step| match step.strip_suffix("[]") {
        Some(field) => json!({field: [inner]}),
        None => json!({step: inner}),
    });
    object["apiVersion"] = json!(api_version);
    object["kind"] = json!(kind);
    object["metadata"] = json!({"namespace": "default", "name": name});
    object
}

pub fn always(key: &str) -> Value {
    json!({"key": key, "effect": "NoSchedule", "propagation": "Always"})
}

/// Our reason for refusing the object, or `None` if it was stored. Any other failure is an error.
pub async fn denial(cluster: &Cluster, object: &Value) -> Result<Option<String>> {
    let Err(error) = cluster.apply(object).await else { return Ok(None) };
    let status = api_status(&error).filter(|status| status.code == 403);
    match status
        .and_then(|status| status.message.split_once("taintwarden.io\" denied the request: "))
    {
        Some((_, reason)) => Ok(Some(reason.to_owned())),
        None => Err(error),
    }
}
