//! The flags that every command with a cluster shares.

use std::path::PathBuf;
use std::sync::Arc;

use super::output::warn;
use crate::cluster::{self, Cluster, Loaded};
use crate::policy::Policy;
use crate::rules::Settings;
use crate::rules::state::State;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's own credentials]
    #[arg(long, env = "TAINTWARDEN_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, env = "TAINTWARDEN_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// Where taintwarden is installed [default: the pod's own, or taintwarden-system]
    #[arg(long, short, env = "TAINTWARDEN_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
}

impl Connection {
    pub async fn open(&self) -> anyhow::Result<Cluster> {
        let Self { kubeconfig, context, namespace } = self;
        Cluster::connect(kubeconfig.as_deref(), context.as_deref(), namespace.as_deref()).await
    }

    /// The flags that lead kubectl, or another of our commands, to the same cluster.
    pub fn flags(&self) -> Vec<String> {
        let kubeconfig = self.kubeconfig.iter().map(|it| format!("--kubeconfig={}", it.display()));
        kubeconfig.chain(self.context.iter().map(|it| format!("--context={it}"))).collect()
    }
}

#[derive(clap::Args)]
pub struct PolicyName {
    /// The ConfigMap that holds the policy
    #[arg(long, env = "TAINTWARDEN_POLICY_CONFIGMAP", value_name = "NAME")]
    #[arg(default_value = cluster::POLICY_CONFIG_MAP)]
    pub policy_configmap: String,
}

impl PolicyName {
    /// What is in force, with a warning where that is not what the operator may think.
    pub async fn load(&self, cluster: &Cluster) -> anyhow::Result<Settings> {
        let loaded = cluster::snapshot::settings(cluster, &self.policy_configmap).await?;
        if loaded.fault.is_some() {
            warn("the policy is invalid; going by the last good one, if there was one");
        } else if loaded.policy_object.is_none() && loaded.stored.is_none() {
            let namespace = &cluster.namespace;
            warn(format_args!("no policy in the namespace {namespace}; going by the default"));
        }
        Ok(loaded.settings.clone().unwrap_or_else(|| without_policy(&loaded)))
    }
}

/// With no good policy, the state still tells which taints are ours.
fn without_policy(loaded: &Loaded) -> Settings {
    let nothing =
        Policy { gates: Vec::new(), critical_daemon_sets: Vec::new(), ..Policy::default() };
    let state = loaded.stored.as_ref().map(|stored| Arc::new(State::read(&stored.data).0));
    Settings { policy: Arc::new(nothing), state }
}
