//! Whether this replica may write.

use std::time::Instant;

use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

#[derive(Clone, Copy, Debug)]
enum Term {
    None,
    Until(Instant),
    Endless,
}

impl Term {
    fn is_running(&self) -> bool {
        match self {
            Self::None => false,
            Self::Until(end) => Instant::now() < *end,
            Self::Endless => true,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Leadership {
    term: watch::Receiver<Term>,
    writes: TaskTracker,
}

/// Leave to start one write now. A leader that stops keeps its lease until this is dropped.
#[derive(Clone)]
pub struct WritePermit {
    _under_way: TaskTrackerToken,
}

impl Leadership {
    /// For the only replica there is.
    pub fn uncontested() -> Self {
        Self { term: watch::channel(Term::Endless).1, writes: TaskTracker::new() }
    }

    /// Reads the clock, so it is right even in a process that has just been woken.
    pub fn is_held(&self) -> bool {
        self.term.borrow().is_running()
    }

    /// To be asked right before each write.
    pub fn permit(&self) -> Option<WritePermit> {
        // Counted before the check, so that a resignation in between waits for it.
        let permit = WritePermit { _under_way: self.writes.token() };
        self.is_held().then_some(permit)
    }

    /// Waits until it is gained, regained or given up. Running out wakes nobody.
    pub async fn changed(&mut self) {
        if self.term.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

impl WritePermit {
    pub async fn cover<T>(self, write: impl Future<Output = T>) -> T {
        write.await
    }
}

/// The election's end of a [`Leadership`].
pub(super) struct Mandate {
    term: watch::Sender<Term>,
    writes: TaskTracker,
}

impl Mandate {
    pub fn new() -> Self {
        Self { term: watch::Sender::new(Term::None), writes: TaskTracker::new() }
    }

    pub fn leadership(&self) -> Leadership {
        Leadership { term: self.term.subscribe(), writes: self.writes.clone() }
    }

    /// Tells whether this begins a term.
    pub fn extend(&self, end: Instant) -> bool {
        self.set(Term::Until(end))
    }

    /// Tells whether this ends a term.
    pub fn revoke(&self) -> bool {
        self.set(Term::None)
    }

    /// Permits no more writes, and waits for those under way.
    pub async fn resign(&self) {
        self.revoke();
        self.writes.close();
        self.writes.wait().await;
    }

    fn set(&self, new: Term) -> bool {
        self.term.send_if_modified(|it| std::mem::replace(it, new).is_running() != new.is_running())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    fn far() -> Instant {
        Instant::now() + Duration::from_hours(1)
    }

    #[test]
    fn a_term_runs_out_by_itself_and_only_regaining_it_is_news() {
        let mandate = Mandate::new();
        let mut leadership = mandate.leadership();
        mandate.extend(Instant::now());
        assert!(leadership.permit().is_none());
        for is_news in [true, false] {
            mandate.extend(far());
            assert_eq!(leadership.changed().now_or_never().is_some(), is_news);
            assert!(leadership.is_held());
        }
    }

    #[test]
    fn resigning_stops_new_writes_and_waits_for_those_under_way() {
        let mandate = Mandate::new();
        mandate.extend(far());
        let write = mandate.leadership().permit().unwrap().cover(async {});
        let mut resigning = Box::pin(mandate.resign());
        assert!((&mut resigning).now_or_never().is_none());
        assert!(mandate.leadership().permit().is_none());
        write.now_or_never();
        assert!(resigning.now_or_never().is_some());
    }
}
