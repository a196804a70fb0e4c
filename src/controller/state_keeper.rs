//! Keeps the state's ConfigMap in step with the policy, and says what is wrong with that policy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::report::Reporter;
use crate::cluster::{Cluster, Index, Loaded, state};
use crate::model::TaintId;
use crate::policy::Mode;
use crate::rules::state::State;
use crate::rules::{Settings, propagation, tolerations};

const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Events expire after an hour, and a standing problem must stay in sight.
const REMINDER: Duration = Duration::from_mins(30);

#[derive(Default)]
pub struct StateKeeper {
    is_touched: bool,
    is_writing: bool,
    reminded: Option<Instant>,
    told_fault: Option<Arc<str>>,
    /// The DaemonSets that each pending gate was last said to wait for.
    told_pending: BTreeMap<String, Vec<String>>,
}

impl StateKeeper {
    pub fn touch(&mut self) {
        self.is_touched = true;
    }

    /// The write to make, if the state is behind.
    pub fn start(
        &mut self,
        cluster: &Cluster,
        loaded: &Loaded,
        index: &Index,
        reporter: &Reporter,
    ) -> Option<impl Future<Output = ()> + use<>> {
        if self.reminded.is_none_or(|time| time.elapsed() > REMINDER) {
            let is_writing = self.is_writing;
            *self = Self { is_touched: true, is_writing, ..Self::default() };
            self.reminded = Some(Instant::now());
        }
        if !self.is_touched || self.is_writing || !index.is_synced() {
            return None;
        }
        self.is_touched = false;
        if let Some(fault) = loaded.fault.as_ref().filter(|_| loaded.fault != self.told_fault) {
            reporter.policy_invalid(loaded, fault);
        }
        self.told_fault.clone_from(&loaded.fault);

        let settings = loaded.settings.as_ref()?;
        // Once `cleanup` has begun the state is its to delete, and must stay deleted.
        let state = settings.state.as_ref().filter(|state| !state.stopped)?;
        let is_on_a_node = |id: &TaintId| {
            index.nodes().any(|(_, node)| node.taints.iter().any(|taint| taint.has_id(id)))
        };
        let (policy, now) = (&settings.policy, Timestamp::now());
        let mut next = State {
            policy: loaded.policy_text.as_deref().map(str::to_owned),
            ..State::clone(state)
        };
        if policy.mode == Mode::Enforce {
            let nodes =
                index.nodes().map(|(_, node)| (node, index.machine_of(node).ok().flatten()));
            next.declared = propagation::follow(&state.declared, policy, nodes, now);
        }
        let next = next.follow(policy, index.daemon_sets(), is_on_a_node, now);
        let data = next.write();
        let next = Settings { state: Some(Arc::new(next)), ..settings.clone() };
        self.tell_pending(&next, loaded, index, reporter);
        if loaded.stored.as_ref().is_some_and(|stored| stored.data == data) {
            return None;
        }
        self.is_writing = true;
        let (cluster, stored, before) = (cluster.clone(), loaded.stored.clone(), state.clone());
        Some(async move {
            match state::write(&cluster, stored.as_deref(), data).await {
                Ok(()) => next.state.iter().for_each(|after| log_transitions(&before, after)),
                // Our last write has not come back through the watch yet.
                Err(error) if error.code() == Some(409) => {
                    tokio::time::sleep(AFTER_FAILURE / 20).await;
                }
                Err(error) => {
                    let error = error.to_string();
                    tracing::error!(error, "cannot write the state; no new gate turns active");
                    tokio::time::sleep(AFTER_FAILURE).await;
                }
            }
        })
    }

    pub fn finish(&mut self) {
        (self.is_writing, self.is_touched) = (false, true);
    }

    fn tell_pending(
        &mut self,
        settings: &Settings,
        loaded: &Loaded,
        index: &Index,
        reporter: &Reporter,
    ) {
        let policy = &settings.policy;
        let enforced = policy.gates.iter().filter(|_| settings.mode() == Mode::Enforce);
        let pending = enforced.filter(|gate| !settings.is_active(gate)).map(|gate| {
            let lacking = tolerations::locked_out(policy, gate, index.daemon_sets());
            (gate.name.clone(), lacking.map(ToString::to_string).collect::<Vec<_>>())
        });
        let pending: BTreeMap<_, _> = pending.collect();
        for (gate, lacking) in &pending {
            if self.told_pending.get(gate) != Some(lacking) {
                reporter.gate_pending(loaded, gate, lacking);
            }
        }
        self.told_pending = pending;
    }
}

fn log_transitions(before: &State, after: &State) {
    for (id, key) in &after.keys {
        if before.keys.get(id).is_none_or(|before| before.status != key.status) {
            let (taint, status) = (id.to_string(), key.status.to_string());
            tracing::info!(gate = key.gate, taint, status, "a gate's status changed");
        }
    }
}
