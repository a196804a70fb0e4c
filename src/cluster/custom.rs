//! Other projects' resources, whose definitions may come and go.

use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};

use super::watch::{Source, Update, list};
use super::{CallError, call};
use crate::model::Machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Custom {
    group: &'static str,
    /// Those that we can read, the best first.
    versions: &'static [&'static str],
    kind: &'static str,
    pub plural: &'static str,
}

pub const MACHINES: Custom = Custom {
    group: "cluster.x-k8s.io",
    versions: &["v1beta2", "v1beta1"],
    kind: "Machine",
    plural: "machines",
};

pub const NODE_CLAIMS: Custom =
    Custom { group: "karpenter.sh", versions: &["v1"], kind: "NodeClaim", plural: "nodeclaims" };

impl Custom {
    /// All its objects, if the cluster serves it. Discovery needs no permission.
    pub async fn discover(self, client: &Client) -> Result<Option<Source>, CallError> {
        for version in self.versions {
            match call(client.list_api_group_resources(&format!("{}/{version}", self.group))).await
            {
                Ok(served) if served.resources.iter().any(|it| it.name == self.plural) => {
                    let kind = GroupVersionKind::gvk(self.group, version, self.kind);
                    return Ok(Some(Source::of(ApiResource::from_gvk_with_plural(
                        &kind,
                        self.plural,
                    ))));
                }
                Err(error) if error.code() != Some(404) => return Err(error),
                Ok(_) | Err(_) => {}
            }
        }
        Ok(None)
    }
}

/// Whether the Machine is stored just as we know it.
pub async fn is_current(client: &Client, machine: &Machine) -> Result<bool, CallError> {
    let Some(all) = MACHINES.discover(client).await? else { return Ok(false) };
    let (namespace, name) = (Some(machine.namespace.clone()), Some(machine.name.clone()));
    let mut is_current = false;
    let compare = |update: Update<Machine>| {
        is_current |=
            matches!(update, Update::Seen(stored, ..) if stored.version == machine.version);
    };
    list(client, &Source { namespace, name, ..all }, compare).await?;
    Ok(is_current)
}
