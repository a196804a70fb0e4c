//! Slim facts of the whole cluster, by node.
//!
//! It does no I/O: observations go in, and it tells which nodes they concern. A relist is applied
//! in place and swept at its end, so it never takes twice the memory.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::watch::Update;
use crate::model::{
    CsiNode, Node, ObjectId, Owner, PlacedPod, Pod, ResourceVersion, Sighting, Workload,
};
use crate::rules::gate::{Caches, Facts};

#[derive(Debug)]
pub enum Observation {
    Node(Update<Node>),
    Pod(Update<PlacedPod>),
    DaemonSet(Update<Workload>),
    CsiNode(Update<CsiNode>),
}

/// What an observation calls for another look at.
#[derive(Debug, PartialEq, Eq)]
pub enum Touched {
    Node(Arc<str>),
    /// The Node is gone. Another may have its name already.
    Gone(Arc<str>),
    Everything,
}

#[derive(Debug, Default)]
pub struct Index {
    by_node: HashMap<Arc<str>, Entry>,
    /// Sorted by namespace and name.
    daemon_sets: Vec<Workload>,
    lists: Lists,
    freshness: Freshness,
}

/// All that is known under one node name. Pods can arrive before their Node, and outlive it.
#[derive(Debug, Default)]
struct Entry {
    node: Option<Box<Node>>,
    pods: Vec<Pod>,
    csi_drivers: Vec<String>,
    /// The tick at which the Node appeared, or its labels last changed.
    placed: u64,
}

#[derive(Debug, Default)]
struct Lists {
    nodes: List<String>,
    pods: List<ObjectId>,
    daemon_sets: List<ObjectId>,
    csi_nodes: List<String>,
}

/// What the list under way has shown. `None` once it is complete.
#[derive(Debug)]
struct List<K>(Option<HashSet<K>>);

impl<K> Default for List<K> {
    fn default() -> Self {
        Self(Some(HashSet::new()))
    }
}

impl<K: std::hash::Hash + Eq> List<K> {
    fn note(&mut self, key: impl FnOnce() -> K) {
        if let Some(shown) = &mut self.0 {
            shown.insert(key());
        }
    }

    fn is_complete(&self) -> bool {
        self.0.is_none()
    }
}

/// A Node's event can overtake that of an earlier DaemonSet. A consistent list, begun after a Node
/// was seen, tells which version the DaemonSet watch must reach to be no older than that Node.
#[derive(Debug, Default)]
struct Freshness {
    /// Counts the Nodes' appearances and changes of labels.
    tick: u64,
    /// The newest version that the DaemonSet watch has brought.
    reached: ResourceVersion,
    /// The tick at which the latest list began, and the newest version in it.
    awaited: Option<(u64, ResourceVersion)>,
    confirmed: u64,
}

impl Freshness {
    /// Whether more nodes are confirmed now.
    fn advance(&mut self) -> bool {
        let reached = self.awaited.take_if(|(_, version)| *version <= self.reached);
        reached.map(|(tick, _)| self.confirmed = tick).is_some()
    }
}

impl Index {
    pub fn apply(&mut self, observation: Observation) -> Vec<Touched> {
        match observation {
            Observation::Node(update) => self.apply_node(update),
            Observation::Pod(update) => self.apply_pod(update).into_iter().collect(),
            Observation::DaemonSet(update) => self.apply_daemon_set(update),
            Observation::CsiNode(update) => self.apply_csi_node(update).into_iter().collect(),
        }
    }

    /// Takes in the answer to our own write, so that the next decision does not wait for the watch.
    pub fn written(&mut self, node: Node, sighting: Sighting) {
        if self.node(&node.name).is_some_and(|known| known.uid == node.uid) {
            self.put_node(node, sighting);
        }
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.by_node.get(name)?.node.as_deref()
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Arc<str>, &Node)> {
        self.by_node.iter().filter_map(|(name, entry)| Some((name, entry.node.as_deref()?)))
    }

    pub fn daemon_sets(&self) -> &[Workload] {
        &self.daemon_sets
    }

    /// Whether every list that all gates need is complete.
    pub fn is_synced(&self) -> bool {
        let Lists { nodes, pods, daemon_sets, .. } = &self.lists;
        nodes.is_complete() && pods.is_complete() && daemon_sets.is_complete()
    }

    pub fn facts(&self, name: &str) -> Option<Facts<'_>> {
        let entry = self.by_node.get(name)?;
        Some(Facts {
            node: entry.node.as_deref()?,
            pods: &entry.pods,
            csi_drivers: self.lists.csi_nodes.is_complete().then_some(&entry.csi_drivers),
            daemon_sets: &self.daemon_sets,
            caches: match entry.placed {
                _ if !self.is_synced() => Caches::Syncing,
                placed if placed > self.freshness.confirmed => Caches::Unconfirmed,
                _ => Caches::Current,
            },
        })
    }

    /// The tick to pass to [`Self::confirm`] for a list that begins now, unless the last list is
    /// still being waited for.
    pub fn tick(&self) -> Option<u64> {
        self.freshness.awaited.is_none().then_some(self.freshness.tick)
    }

    /// Takes in the newest version in a consistent list of the DaemonSets that began at `tick`.
    pub fn confirm(&mut self, tick: u64, newest: ResourceVersion) -> Vec<Touched> {
        self.freshness.awaited = Some((tick, newest));
        self.newly_confirmed()
    }

    fn newly_confirmed(&mut self) -> Vec<Touched> {
        let before = self.freshness.confirmed;
        if !self.freshness.advance() {
            return Vec::new();
        }
        // Those that came too late for this list are woken too, to ask for the next.
        let waiting = self.by_node.iter().filter(|(_, entry)| entry.placed > before);
        waiting.map(|(name, _)| Touched::Node(name.clone())).collect()
    }

    fn apply_node(&mut self, update: Update<Node>) -> Vec<Touched> {
        match update {
            Update::Listing => self.lists.nodes = List::default(),
            Update::Seen(node, sighting, _) => {
                self.lists.nodes.note(|| node.name.clone());
                let is_namesake = self.node(&node.name).is_some_and(|known| known.uid != node.uid);
                let gone =
                    is_namesake.then(|| self.remove_node(&node.name, node.created)).flatten();
                return gone.into_iter().chain([self.put_node(node, sighting)]).collect();
            }
            Update::Unreadable(_) => {}
            Update::Deleted(node) => {
                return self.remove_node(&node.name, jiff::Timestamp::MAX).into_iter().collect();
            }
            Update::Listed => {
                let shown = self.lists.nodes.0.take().unwrap_or_default();
                let names = self.nodes().map(|(name, _)| name.clone());
                let vanished: Vec<_> = names.filter(|name| !shown.contains(&**name)).collect();
                let gone =
                    vanished.iter().filter_map(|it| self.remove_node(it, jiff::Timestamp::MAX));
                return gone.chain([Touched::Everything]).collect();
            }
        }
        Vec::new()
    }

    fn put_node(&mut self, node: Node, sighting: Sighting) -> Touched {
        let name = self.key(&node.name);
        let entry = self.by_node.entry(name.clone()).or_default();
        let known = entry.node.as_deref();
        // A list is believed even when it is older, as after a restore of etcd.
        let is_stale = matches!(sighting, Sighting::Watched(_))
            && known.is_some_and(|known| known.version > node.version);
        if !is_stale {
            if known.is_none_or(|known| known.labels != node.labels) {
                self.freshness.tick += 1;
                entry.placed = self.freshness.tick;
            }
            entry.node = Some(Box::new(node.observed(known, sighting)));
        }
        Touched::Node(name)
    }

    /// Forgets a Node. The pods made before `succeeded` were its own.
    fn remove_node(&mut self, name: &str, succeeded: jiff::Timestamp) -> Option<Touched> {
        let key = self.key(name);
        let entry = self.by_node.get_mut(name)?;
        entry.node.take()?;
        for pod in entry.pods.iter_mut().filter(|pod| pod.created < succeeded) {
            pod.outlived_node = true;
        }
        self.drop_if_empty(name);
        Some(Touched::Gone(key))
    }

    fn apply_pod(&mut self, update: Update<PlacedPod>) -> Option<Touched> {
        // Only a daemon's pod can change a verdict.
        let touched = |name, pod: &Pod| matches!(pod.owner, Owner::DaemonSet(_)).then_some(name);
        match update {
            Update::Listing => self.lists.pods = List::default(),
            Update::Seen(PlacedPod { node, pod }, sighting, _) => {
                let name = self.key(&node?);
                self.lists.pods.note(|| pod.id);
                let pods = &mut self.by_node.entry(name.clone()).or_default().pods;
                let Some(known) = pods.iter_mut().find(|known| known.id == pod.id) else {
                    // Doubling would waste more than a node's few pods can earn back.
                    pods.reserve_exact(1);
                    pods.push(pod.observed(None, sighting));
                    return touched(Touched::Node(name), &pod);
                };
                let before = std::mem::replace(known, pod.observed(Some(known), sighting));
                let daemon = if pod.owner == Owner::Other { &before } else { &pod };
                return touched(Touched::Node(name), daemon).filter(|_| before != *known);
            }
            Update::Unreadable(_) => {}
            Update::Deleted(PlacedPod { node, pod }) => {
                let name = self.key(&node?);
                self.by_node.get_mut(&name)?.pods.retain(|known| known.id != pod.id);
                self.drop_if_empty(&name);
                return touched(Touched::Node(name), &pod);
            }
            Update::Listed => {
                let shown = self.lists.pods.0.take().unwrap_or_default();
                self.sweep(|_, entry| entry.pods.retain(|pod| shown.contains(&pod.id)));
                return Some(Touched::Everything);
            }
        }
        None
    }

    fn apply_daemon_set(&mut self, update: Update<Workload>) -> Vec<Touched> {
        let mut has_changed = false;
        match update {
            Update::Listing => {
                self.lists.daemon_sets = List::default();
                self.freshness.reached = ResourceVersion::default();
                // A list may not show what the watch was to reach, if that has been deleted since.
                self.freshness.awaited = None;
            }
            Update::Seen(daemon_set, _, version) => {
                self.lists.daemon_sets.note(|| daemon_set.id);
                self.freshness.reached = self.freshness.reached.max(version);
                has_changed = self.put_daemon_set(daemon_set);
            }
            Update::Unreadable(version) => {
                self.freshness.reached = self.freshness.reached.max(version);
            }
            Update::Deleted(daemon_set) => {
                self.daemon_sets.retain(|known| known.id != daemon_set.id);
                has_changed = true;
            }
            Update::Listed => {
                let shown = self.lists.daemon_sets.0.take().unwrap_or_default();
                self.daemon_sets.retain(|known| shown.contains(&known.id));
                self.freshness.awaited = None;
                has_changed = true;
            }
        }
        let mut touched = self.newly_confirmed();
        touched.extend((has_changed && self.is_synced()).then_some(Touched::Everything));
        touched
    }

    /// Whether anything that a decision reads has changed. A status update changes nothing.
    fn put_daemon_set(&mut self, new: Workload) -> bool {
        let place = self.daemon_sets.binary_search_by(|known| {
            (&known.namespace, &known.name).cmp(&(&new.namespace, &new.name))
        });
        match place.map(|at| self.daemon_sets.get_mut(at)) {
            Ok(Some(known)) if *known != new => *known = new,
            Ok(_) => return false,
            Err(at) => self.daemon_sets.insert(at, new),
        }
        true
    }

    fn apply_csi_node(&mut self, update: Update<CsiNode>) -> Option<Touched> {
        let (name, drivers) = match update {
            Update::Listing => {
                self.lists.csi_nodes = List::default();
                self.sweep(|_, entry| entry.csi_drivers.clear());
                return None;
            }
            Update::Seen(CsiNode { name, drivers }, ..) => (self.key(&name), drivers),
            Update::Unreadable(_) => return None,
            Update::Deleted(CsiNode { name, .. }) => (self.key(&name), Vec::new()),
            Update::Listed => {
                self.lists.csi_nodes.0 = None;
                return Some(Touched::Everything);
            }
        };
        self.by_node.entry(name.clone()).or_default().csi_drivers = drivers;
        self.drop_if_empty(&name);
        Some(Touched::Node(name))
    }

    /// The shared copy of a node's name.
    fn key(&self, name: &str) -> Arc<str> {
        self.by_node.get_key_value(name).map_or_else(|| name.into(), |(key, _)| key.clone())
    }

    fn drop_if_empty(&mut self, name: &str) {
        if self.by_node.get(name).is_some_and(Entry::is_empty) {
            self.by_node.remove(name);
        }
    }

    fn sweep(&mut self, mut prune: impl FnMut(&str, &mut Entry)) {
        self.by_node.retain(|name, entry| {
            prune(name, entry);
            !entry.is_empty()
        });
    }
}

impl Entry {
    fn is_empty(&self) -> bool {
        self.node.is_none() && self.pods.is_empty() && self.csi_drivers.is_empty()
    }
}
