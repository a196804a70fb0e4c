//! Whether this replica may write.

use tokio::sync::watch;

#[derive(Clone, Debug)]
pub struct Leadership(watch::Receiver<bool>);

impl Leadership {
    /// For the only replica there is.
    pub fn uncontested() -> Self {
        Self(watch::channel(true).1)
    }

    /// To be asked right before each write.
    pub fn is_held(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until it is gained or lost.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
