//! Every decision, as a pure function: policy, facts and the time go in, a verdict comes out.
//!
//! Nothing here is async, calls an API or reads a clock. The webhook, the controller and the
//! commands all ask these same functions, so they cannot disagree.

pub mod admission;
pub mod change;
pub mod checkup;
pub mod diagnosis;
pub mod disruption;
#[cfg(test)]
pub mod fixtures;
pub mod gate;
pub mod intervention;
pub mod machine_taints;
mod patch;
pub mod placement;
pub mod propagation;
mod settings;
pub mod shell;
pub mod state;
pub mod tolerations;
pub mod webhook_rules;
pub mod wording;

pub use settings::Settings;
