//! The built program against a real control plane. One binary, so that all tests share its clusters.

#![expect(clippy::float_cmp, reason = "the metrics compared are whole numbers")]
#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a helper may fail its test")]

mod listener;
mod machine_validation;
mod placement;
mod policy_source;
mod release;
mod startup;
mod support;
mod tolerations;
