//! The state's ConfigMap.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use super::{CallError, Cluster, NAME, call};

pub const CONFIG_MAP: &str = "taintwarden-state";

/// The ConfigMap as it was last seen.
#[derive(Clone, Debug)]
pub struct Stored {
    pub data: BTreeMap<String, String>,
    pub metadata: ObjectMeta,
}

impl From<ConfigMap> for Stored {
    fn from(ConfigMap { data, metadata, .. }: ConfigMap) -> Self {
        Self { data: data.unwrap_or_default(), metadata }
    }
}

/// Writes the data, unless someone else has written since `stored` was seen.
pub async fn write(
    cluster: &Cluster,
    stored: Option<&Stored>,
    data: BTreeMap<String, String>,
) -> Result<(), CallError> {
    let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), &cluster.namespace);
    let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
    let new = || ObjectMeta {
        name: Some(CONFIG_MAP.into()),
        labels: Some([("app.kubernetes.io/managed-by".into(), NAME.into())].into()),
        ..ObjectMeta::default()
    };
    let metadata = stored.map_or_else(new, |stored| stored.metadata.clone());
    let config_map = ConfigMap { metadata, data: Some(data), ..ConfigMap::default() };
    match stored {
        Some(_) => call(api.replace(CONFIG_MAP, &params, &config_map)).await.map(drop),
        None => call(api.create(&params, &config_map)).await.map(drop),
    }
}
