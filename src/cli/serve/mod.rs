//! `taintwarden serve`: wires the webhook and the controller together.

mod args;
mod fitness;
mod server;

use std::process::ExitCode;

use anyhow::Context;

pub use self::args::Args;
use self::args::Component;
use self::server::Server;
use crate::cluster::Cluster;
use crate::cluster::settings::PolicySource;
use crate::telemetry;

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let _logs = telemetry::logs::init(args.log_level, args.log_format);
    let cluster = if args.needs_cluster() { Some(args.connection.open().await?) } else { None };
    let source = match (&args.policy, &cluster) {
        (None, Some(cluster)) => {
            PolicySource::ConfigMap(cluster.clone(), args.policy_configmap.clone())
        }
        (path, _) => {
            let path = path.clone().unwrap_or_default();
            std::fs::File::open(&path)
                .with_context(|| format!("cannot read --policy {}", path.display()))?;
            PolicySource::File(path)
        }
    };
    let mut server = Server::new(source, cluster.clone());
    if args.runs(Component::Webhook) {
        server.start_webhook(&args, cluster.as_ref()).await?;
    }
    if let Some(cluster) = cluster.filter(|_| args.runs(Component::Controller)) {
        let management = match &args.machines_kubeconfig {
            Some(path) => {
                Cluster::connect(Some(path), None, None).await.context("--machines-kubeconfig")?
            }
            None => cluster.clone(),
        };
        server.start_controller(&args, cluster, management.client);
    }
    server.start_probes(&args).await?;
    server.run(args.shutdown_delay).await.map(|()| ExitCode::SUCCESS)
}
