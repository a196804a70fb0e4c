//! The watches that fill the index. Each runs only while the policy needs it.

use futures::StreamExt;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::storage::v1::CSINode;
use kube::Client;
use tokio::sync::{mpsc, watch};

use super::watch::{Facts, Source, Update, updates};
use super::{Loaded, Observation};
use crate::policy::Policy;

/// Every DaemonSet pod has this label, and few other pods do.
pub(super) const DAEMON_POD_LABEL: &str = "controller-revision-hash";

/// Sends what the API server shows, until nobody listens.
pub async fn feed(
    client: Client,
    _machines: Client,
    loaded: watch::Receiver<Loaded>,
    to: mpsc::Sender<Observation>,
) {
    let feeder = Feeder { client, loaded, to };
    let pods = |policy: &Policy| {
        let labels = (!policy.pod_disruptions).then_some(DAEMON_POD_LABEL);
        Some(Source { labels, ..Source::all::<Pod>() })
    };
    let csi_nodes = |policy: &Policy| policy.reads_csi_nodes().then(Source::all::<CSINode>);
    tokio::select! {
        () = feeder.follow(|_| Some(Source::all::<Node>()), Observation::Node) => {}
        () = feeder.follow(|_| Some(Source::all::<DaemonSet>()), Observation::DaemonSet) => {}
        () = feeder.follow(pods, Observation::Pod) => {}
        () = feeder.follow(csi_nodes, Observation::CsiNode) => {}
    }
}

struct Feeder {
    client: Client,
    loaded: watch::Receiver<Loaded>,
    to: mpsc::Sender<Observation>,
}

impl Feeder {
    /// Watches whatever `source_for` picks for the policy in force.
    async fn follow<T: Facts>(
        &self,
        source_for: impl Fn(&Policy) -> Option<Source>,
        wrap: fn(Update<T>) -> Observation,
    ) {
        let mut loaded = self.loaded.clone();
        let pick = |loaded: &Loaded| {
            // Without a good policy, watch what the default needs, to be ready for the first one.
            let policy = loaded.settings.as_ref().map(|it| it.policy.clone()).unwrap_or_default();
            loaded.is_read.then(|| source_for(&policy)).flatten()
        };
        loop {
            let source = pick(&loaded.borrow_and_update());
            tokio::select! {
                () = self.forward(source.clone(), wrap) => return,
                is_closed = async { loaded.wait_for(|it| pick(it) != source).await.is_err() } => {
                    // What the old watch brought is no longer kept up.
                    if is_closed || self.to.send(wrap(Update::Listing)).await.is_err() {
                        return;
                    }
                }
            }
        }
    }

    async fn forward<T: Facts>(&self, source: Option<Source>, wrap: fn(Update<T>) -> Observation) {
        let Some(source) = source else { return self.to.closed().await };
        let mut updates = std::pin::pin!(updates(self.client.clone(), source));
        while let Some(update) = updates.next().await {
            if self.to.send(wrap(update)).await.is_err() {
                return;
            }
        }
    }
}
