//! The one place where disruptions are counted.
//!
//! Every replica sees each Node go, and the leader counts it. Its event is named after the Node's
//! UID and so can be created only once: a new leader offers all that it saw lately, and counts
//! just what its predecessor did not.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::time::Instant;

use super::events::{self, Reason};
use crate::rules::disruption::{Disruption, Pools, capacity_type};
use crate::telemetry::Metrics;

/// Far longer than a change of leader takes.
const STANDBY_MEMORY: Duration = Duration::from_mins(2);

/// All that is kept of a Node that is gone, until it is counted.
pub struct Tally {
    node: String,
    uid: String,
    pods: u64,
    reason: &'static str,
    pool: String,
    capacity_type: &'static str,
    /// When a standby saw it. No other replica can have counted what the leader saw.
    seen_as_standby: Option<Instant>,
}

pub struct Disruptions {
    metrics: Arc<Metrics>,
    pools: Pools,
    uncounted: VecDeque<Tally>,
    is_posting: bool,
}

impl Disruptions {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, pools: Pools::default(), uncounted: VecDeque::new(), is_posting: false }
    }

    pub fn note(&mut self, Disruption { node, pods, reason }: Disruption, is_leader: bool) {
        self.uncounted.push_back(Tally {
            pool: self.pools.label(&node.labels).to_owned(),
            capacity_type: capacity_type(&node.labels),
            node: node.name,
            uid: node.uid,
            pods,
            reason: reason.into(),
            seen_as_standby: (!is_leader).then(Instant::now),
        });
    }

    /// For a standby: by now the leader has counted these.
    pub fn forget_old(&mut self) {
        for tally in &mut self.uncounted {
            tally.seen_as_standby.get_or_insert_with(Instant::now);
        }
        self.uncounted
            .retain(|it| it.seen_as_standby.is_some_and(|at| at.elapsed() < STANDBY_MEMORY));
    }

    /// For the leader: the event to post next. It yields the tally, if that is ours to count.
    pub fn start(
        &mut self,
        client: &Client,
    ) -> Option<impl Future<Output = Option<Tally>> + use<>> {
        let tally = self.uncounted.pop_front_if(|_| !self.is_posting)?;
        self.is_posting = true;
        let client = client.clone();
        Some(async move {
            let Tally { node, uid, pods, reason, .. } = &tally;
            let noun = if *pods == 1 { "pod" } else { "pods" };
            let message = format!("{pods} {noun} lost this node; reason: {reason}");
            let is_ours = match events::post_once(
                &client,
                node,
                uid,
                Reason::PodsDisrupted,
                &message,
            )
            .await
            {
                Ok(()) => true,
                Err(error) if error.code() == Some(409) => false,
                Err(error) => {
                    tracing::warn!(node, error = error.to_string(), "cannot post PodsDisrupted");
                    tally.seen_as_standby.is_none()
                }
            };
            is_ours.then_some(tally)
        })
    }

    pub fn finish(&mut self, counted: Option<Tally>) {
        self.is_posting = false;
        if let Some(Tally { node, pods, reason, pool, capacity_type, .. }) = counted {
            self.metrics.pods_disrupted.with([reason, &pool, capacity_type]).inc_by(pods);
            self.metrics.nodes_disrupted.with([reason, &pool, capacity_type]).inc();
            tracing::info!(node, pods, reason, nodepool = pool, capacity_type, "disrupted");
        }
    }
}
