//! From text to a policy.

use super::Policy;

/// All that is wrong with a policy, one fault a line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Faults(String);

pub fn parse(text: &str) -> Result<Policy, Faults> {
    if text.trim().is_empty() {
        Ok(Policy::default())
    } else {
        Err(Faults("only the default policy can be read".into()))
    }
}
