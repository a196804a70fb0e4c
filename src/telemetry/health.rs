//! Readiness, as a list of what is still awaited.

use std::collections::BTreeSet;

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub struct Health {
    awaited: Mutex<BTreeSet<&'static str>>,
}

impl Health {
    /// Keeps the server unready until [`Self::done`] is called with the same words.
    pub fn wait_for(&self, what: &'static str) {
        self.awaited.lock().insert(what);
    }

    pub fn done(&self, what: &'static str) {
        let mut awaited = self.awaited.lock();
        if awaited.remove(what) && awaited.is_empty() {
            tracing::info!("ready");
        }
    }

    pub fn awaited(&self) -> Vec<&'static str> {
        self.awaited.lock().iter().copied().collect()
    }
}
