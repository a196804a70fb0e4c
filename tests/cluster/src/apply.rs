//! Server-side apply of any object.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams, TypeMeta};
use kube::core::Status;
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::eventually_ok;

/// The objects of a YAML stream.
pub fn parse_yaml(text: &str) -> Result<Vec<Value>> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(text).context("invalid YAML")?;
    objects.retain(|object| !object.is_null());
    Ok(objects)
}

/// The API server's answer, if that is what caused the error.
pub fn api_status(error: &anyhow::Error) -> Option<&Status> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status),
        _ => None,
    }
}

/// The string at a JSON pointer, or an empty one.
pub(crate) fn text_at<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The items of the array at a JSON pointer, or none.
pub(crate) fn items_at<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub(crate) async fn api_for(client: &Client, object: &Value) -> Result<Api<DynamicObject>> {
    let kind = GroupVersionKind::try_from(TypeMeta::deserialize(object)?)?;
    let (resource, capabilities) = pinned_kind(client, &kind).await?;
    Ok(match (capabilities.scope, text_at(object, "/metadata/namespace")) {
        (Scope::Cluster, _) => Api::all_with(client.clone(), &resource),
        (Scope::Namespaced, "") => Api::default_namespaced_with(client.clone(), &resource),
        (Scope::Namespaced, namespace) => {
            Api::namespaced_with(client.clone(), namespace, &resource)
        }
    })
}

pub(crate) async fn apply(client: &Client, object: &Value) -> Result<Value> {
    let (kind, name) = (text_at(object, "/kind"), text_at(object, "/metadata/name"));
    let applied = async {
        let api = api_for(client, object).await?;
        if let Some(namespace) = api.namespace() {
            ensure_namespace(client, namespace).await?;
        }
        let stored = api.patch(name, &as_manager(), &Patch::Apply(object)).await?;
        if kind == "CustomResourceDefinition" {
            eventually_ok("it to be established", || establish(client, &api, name)).await?;
        }
        anyhow::Ok(serde_json::to_value(stored)?)
    };
    applied.await.with_context(|| format!("cannot apply {kind} {name}"))
}

fn as_manager() -> PatchParams {
    PatchParams::apply("test-cluster").force()
}

async fn ensure_namespace(client: &Client, name: &str) -> Result<()> {
    let namespaces = Api::<Namespace>::all(client.clone());
    if namespaces.get_metadata_opt(name).await?.is_none() {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        namespaces.patch(name, &as_manager(), &Patch::Apply(namespace)).await?;
    }
    Ok(())
}

async fn establish(client: &Client, definitions: &Api<DynamicObject>, name: &str) -> Result<()> {
    let definition = definitions.get(name).await?.data;
    let established = |condition: &Value| {
        (text_at(condition, "/type"), text_at(condition, "/status")) == ("Established", "True")
    };
    let index = items_at(&definition, "/status/conditions").iter().position(established);
    let index = index.context("the condition Established is not True")?;

    // For five seconds after that condition's time, the API server delays each create by two.
    let backdate = serde_json::from_value(json!([
        {"op": "test", "path": format!("/status/conditions/{index}/type"), "value": "Established"},
        {"op": "add", "path": format!("/status/conditions/{index}/lastTransitionTime"), "value": "2020-01-01T00:00:00Z"},
    ]))?;
    definitions.patch_status(name, &PatchParams::default(), &Patch::<()>::Json(backdate)).await?;

    let (group, kind) =
        (text_at(&definition, "/spec/group"), text_at(&definition, "/spec/names/kind"));
    for version in items_at(&definition, "/spec/versions") {
        if version.get("served") == Some(&Value::Bool(true)) {
            pinned_kind(client, &GroupVersionKind::gvk(group, text_at(version, "/name"), kind))
                .await?;
        }
    }
    Ok(())
}
