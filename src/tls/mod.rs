//! The certificate that the webhook serves: where it comes from, and how it is swapped.

pub mod directory;
pub mod issue;
mod serving;

pub use serving::ServingCertificate;
