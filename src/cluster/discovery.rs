//! Which kinds a cluster serves.

use kube::api::ApiResource;
use kube::error::DiscoveryError;
use kube::{Client, discovery};

use super::{CallError, call};

/// Those of the kinds that the cluster serves, each at its most stable version.
pub async fn served(
    client: &Client,
    group: &str,
    kinds: &[&str],
) -> Result<Vec<ApiResource>, CallError> {
    let resources = call(async {
        match discovery::group(client, group).await {
            Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Ok(Vec::new()),
            group => Ok(group?.resources_by_stability()),
        }
    })
    .await?;
    let find = |kind: &&str| resources.iter().find(|(it, _)| it.kind == *kind);
    Ok(kinds.iter().filter_map(find).map(|(resource, _)| resource.clone()).collect())
}
