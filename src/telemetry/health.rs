//! Readiness, as a list of what is still awaited.

use std::collections::BTreeSet;

use tokio::sync::watch;

#[derive(Debug, Default)]
pub struct Health {
    awaited: watch::Sender<BTreeSet<&'static str>>,
}

impl Health {
    /// Keeps the server unready until [`Self::done`] is called with the same words.
    pub fn require(&self, what: &'static str) {
        self.awaited.send_if_modified(|awaited| awaited.insert(what));
    }

    pub fn done(&self, what: &'static str) {
        if self.awaited.send_if_modified(|it| it.remove(what)) && self.awaited.borrow().is_empty() {
            tracing::info!("ready");
        }
    }

    /// Waits until [`Self::done`] has been called with these words.
    pub async fn reached(&self, what: &'static str) {
        // It fails only without a sender, and `self` is one.
        let _ = self.awaited.subscribe().wait_for(|awaited| !awaited.contains(what)).await;
    }

    pub fn awaited(&self) -> Vec<&'static str> {
        self.awaited.borrow().iter().copied().collect()
    }
}
