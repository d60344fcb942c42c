//! Commits again when a store says "try later" and some client cannot be told so.
//!
//! JUKEBOX has a client send its call again, so it is only for a call that has changed nothing.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::Instant;

use super::context::WriteBack;
use super::operation::Operation;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// What Linux waits after JUKEBOX.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A store that has failed for good says "try later" for ever, and must not hold up a shutdown.
const LIMIT_AT_SHUTDOWN: Duration = Duration::from_secs(1);

/// How long replies are held.
#[derive(Default)]
pub(super) struct Holding {
    limit: Option<Duration>,
    /// The addresses of the stores that are served, unless all are.
    served: Option<HashSet<usize>>,
}

impl WriteBack {
    /// From now on a reply is held for at most `limit`, and only for the stores at these addresses.
    pub(crate) fn hold_replies(&self, served: HashSet<usize>, limit: Option<Duration>) {
        *self.holding.lock() = Holding { limit, served: Some(served) };
    }

    pub(crate) fn hold_replies_briefly(&self) {
        let limit = &mut self.holding.lock().limit;
        *limit = Some(limit.unwrap_or(Duration::MAX).min(LIMIT_AT_SHUTDOWN));
    }
}

impl Operation {
    /// How long to wait before the sync that began at `started` is tried again, if it is to be.
    ///
    /// A commit that timed out never is: it runs on, and may take an error that the next would miss.
    pub(super) fn pause_before_retry(&self, started: Instant) -> Option<Duration> {
        let Holding { limit, served } = &*self.write_back.holding.lock();
        let (spent, store) = (started.elapsed(), Arc::as_ptr(&self.file.store).addr());
        let pause = spent.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let is_wanted = self.file.changes_waiting.load(SeqCst) > 0
            && !self.file.store.has_ended()
            && served.as_ref().is_none_or(|served| served.contains(&store))
            && limit.is_none_or(|limit| spent + pause < limit);
        is_wanted.then_some(pause)
    }
}
