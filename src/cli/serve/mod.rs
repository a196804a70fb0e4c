//! `taintwarden serve`: wires the webhook and the controller together.

mod args;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::{mpsc, watch};

pub use self::args::Args;
use self::args::Component;
use super::tasks::{Tasks, terminated};
use crate::cluster::settings::{self, PolicySource};
use crate::cluster::{self, Cluster, Leadership, Loaded, Registration};
use crate::controller::{self, Controller, Events};
use crate::telemetry::{self, Health, Metrics};
use crate::tls::{self, ServingCertificate};
use crate::webhook::{self, Admitter};

const POLICY: &str = "the policy and the state";

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    telemetry::logs::init(args.log_level, args.log_format);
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
        let machines = match &args.machines_kubeconfig {
            Some(path) => {
                Cluster::connect(Some(path), None, None).await.context("--machines-kubeconfig")?
            }
            None => cluster.clone(),
        };
        server.start_controller(cluster, machines.client, Leadership::uncontested());
    }
    // Last, so that `/readyz` knows of everything that it must wait for.
    let listener = args.bind_address.listen("--bind-address").await?;
    let routes = telemetry::routes::router(server.health.clone(), server.metrics.clone());
    server.tasks.try_spawn("health listener", async { Ok(axum::serve(listener, routes).await?) });

    tokio::select! {
        error = server.tasks.first_death() => Err(error),
        result = terminated() => result.map(|()| ExitCode::SUCCESS),
    }
}

/// What the components share.
struct Server {
    tasks: Tasks,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    loaded: watch::Receiver<Loaded>,
}

impl Server {
    fn new(source: PolicySource, state_in: Option<Cluster>) -> Self {
        let (health, metrics) = (Arc::new(Health::default()), Arc::new(Metrics::new()));
        let (sender, loaded) = watch::channel(Loaded::default());
        let mut tasks = Tasks::default();
        tasks.spawn("policy source", settings::follow(source, state_in, sender, metrics.clone()));
        health.wait_for(POLICY);
        let (mut first, waiting) = (loaded.clone(), health.clone());
        tokio::spawn(async move {
            if first.wait_for(|loaded| loaded.is_read).await.is_ok() {
                waiting.done(POLICY);
            }
        });
        Self { tasks, health, metrics, loaded }
    }

    async fn start_webhook(
        &mut self,
        args: &Args,
        cluster: Option<&Cluster>,
    ) -> anyhow::Result<()> {
        let certificate = ServingCertificate::new(self.metrics.certificate_expiry.clone());
        let directory = args.tls_dir.as_ref().context(
            "the webhook needs a certificate; pass --tls-dir (`taintwarden certs DIR` makes one)",
        )?;
        tls::directory::load(directory, &certificate)
            .await
            .with_context(|| format!("cannot use --tls-dir {}", directory.display()))?;

        let (registered, registration) = watch::channel(Registration::default());
        let policy_in = cluster.filter(|_| args.policy.is_none());
        if let Some(cluster) = policy_in {
            let follow = Registration::follow(cluster.client.clone(), registered);
            self.tasks.spawn("watch of the webhook configurations", follow);
        }
        let routes = webhook::router(Admitter {
            loaded: self.loaded.clone(),
            registration,
            policy_config_map: policy_in
                .map(|it| (it.namespace.clone(), args.policy_configmap.clone())),
            metrics: self.metrics.clone(),
        });
        let listener = args.webhook_address.listen("--webhook-address").await?;
        let (tls, mut loaded) = (certificate.server_config()?, self.loaded.clone());
        self.tasks.try_spawn("webhook", async move {
            // An answer before the policy is known would let a node in ungated, without a trace.
            loaded.wait_for(|loaded| loaded.is_read).await?;
            webhook::listener::serve(listener, tls, routes).await;
            Ok(())
        });
        Ok(())
    }

    fn start_controller(
        &mut self,
        cluster: Cluster,
        machines: kube::Client,
        leadership: Leadership,
    ) {
        let (events, queued) = Events::new();
        let (sender, observations) = mpsc::channel(controller::BATCH);
        let client = cluster.client.clone();
        self.health.wait_for(controller::CACHES);
        self.tasks.spawn("event poster", controller::post_events(client.clone(), queued));
        self.tasks
            .spawn("watches", cluster::feed(client, machines.clone(), self.loaded.clone(), sender));
        let controller = Controller::new(cluster, leadership, events, self.metrics.clone())
            .with_management(machines);
        let run = controller.run(self.loaded.clone(), observations, self.health.clone());
        self.tasks.try_spawn("controller", run);
    }
}
