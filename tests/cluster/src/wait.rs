//! Waiting for a condition, never for a time.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};

/// Only a failing test waits this long, so it can be generous to a busy machine.
pub(crate) const DEADLINE: Duration = Duration::from_mins(1);

/// Polls `probe` until it gives a value. `what` completes "waiting for ...".
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> Result<T> {
    let polling = async {
        let mut pause = Pause::default();
        loop {
            match probe().await {
                Some(value) => return value,
                None => pause.take().await,
            }
        }
    };
    timeout(DEADLINE, polling).await.ok().with_context(|| gave_up(what))
}

/// Polls `probe` until it succeeds. A failure carries the probe's last error.
pub async fn eventually_ok<T, F>(what: &str, probe: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    eventually_while(what, || Ok(()), probe).await
}

/// Like [`eventually_ok`], but fails as soon as `hopeful` does.
pub(crate) async fn eventually_while<T, F>(
    what: &str,
    hopeful: impl Fn() -> Result<()>,
    mut probe: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut last_error = anyhow!("the first attempt never finished");
    let polling = async {
        let mut pause = Pause::default();
        loop {
            hopeful().with_context(|| format!("while waiting for {what}"))?;
            match probe().await {
                Ok(value) => return Ok(value),
                Err(error) => last_error = error,
            }
            pause.take().await;
        }
    };
    let outcome = timeout(DEADLINE, polling).await;
    outcome.unwrap_or_else(|_| Err(last_error.context(gave_up(what))))
}

fn gave_up(what: &str) -> String {
    format!("gave up after {DEADLINE:?} of waiting for {what}")
}

/// Short at first, for the common quick case, then long enough to leave the cores to others.
#[derive(Default)]
struct Pause(Duration);

impl Pause {
    async fn take(&mut self) {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(5), Duration::from_millis(100));
        sleep(self.0).await;
    }
}
