//! The flags that every command with a cluster shares.

use std::path::PathBuf;

use crate::cluster::Cluster;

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
