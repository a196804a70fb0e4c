//! The way to the API server: watches into a slim index, the policy and the state, and leadership.

mod client;
mod complaint;
pub mod custom;
mod discovery;
mod election;
mod feeds;
mod index;
mod kubeconfig;
mod leadership;
pub mod nodes;
pub mod registration;
pub mod settings;
mod slim;
pub mod snapshot;
pub mod state;
mod upkeep;
pub mod watch;

pub use client::{CallError, Cluster, DEFAULT_NAMESPACE, call};
pub use complaint::Complaint;
pub use discovery::served;
pub use election::Election;
pub use feeds::{DAEMON_POD_LABEL, feed};
pub use index::{Index, Observation, Touched};
pub use leadership::Leadership;
pub use registration::Registration;
pub use settings::Loaded;
pub use upkeep::{Changes, own_metadata, own_rules, save};

pub const POLICY_CONFIG_MAP: &str = "taintwarden-policy";

/// The name of our ServiceAccount, Deployment, Service, Lease and webhook configurations.
pub const NAME: &str = "taintwarden";
