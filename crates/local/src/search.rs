//! Keeps one walk of the export going for as long as any call waits for one.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use pacenfs_store::{Error, FileId, Result};
use tokio::sync::oneshot;

use super::backend::Backend;
use super::reached::Found;
use super::walk::Walk;
use super::wanted::{Queue, Waiter, Wanted};

/// "Not found" stands for this many times what the walk took, so that a client that keeps trying a
/// stale handle cannot keep the server walking.
const ABSENCE_PER_WALK: u32 = 10;
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);
impl Queue {
    fn keep_walking(&mut self, backend: &Arc<Backend>) -> Result<()> {
        if !self.is_walking {
            let job = Arc::clone(backend);
            backend.walker.start(move || walk_while_needed(&job))?;
            self.is_walking = true;
        }
        Ok(())
    }
}

/// Waits until a walk has found `id` or ruled it out.
pub(super) async fn find(backend: &Arc<Backend>, id: FileId) -> Result<Found> {
    let (reply, answer) = oneshot::channel();
    {
        let mut queue = backend.search.queue.lock();
        queue.keep_walking(backend)?;
        queue.arrivals.push(Waiter { id, reply, saw_start: false, was_sighted: false });
        backend.search.has_arrivals.store(true, SeqCst);
    }
    answer.await.unwrap_or(Err(Error::TryLater))
}

/// Has a walk rid the `id_table` of the files that local programs have removed.
pub(super) fn start_census(backend: &Arc<Backend>) {
    let mut queue = backend.search.queue.lock();
    backend.search.wants_census.store(true, SeqCst);
    // If it is refused, the next walk does it.
    let _ = queue.keep_walking(backend);
}

fn walk_while_needed(backend: &Backend) {
    let Backend { tree, search, .. } = backend;
    let mut wanted = Wanted { tree, search, waiters: HashMap::default() };
    while !backend.is_closing() {
        wanted.admit_arrivals();
        let is_census = search.wants_census.swap(false, SeqCst);
        if wanted.is_empty() && !is_census {
            let mut queue = search.queue.lock();
            queue.is_walking = !queue.arrivals.is_empty() || search.wants_census.load(SeqCst);
            if !queue.is_walking {
                return;
            }
            continue;
        }
        wanted.waiters.values_mut().flatten().for_each(|waiter| waiter.saw_start = true);
        let (started, is_first) = (Instant::now(), search.walks.fetch_add(1, SeqCst) == 0);
        let verdict = Walk::new(backend, &mut wanted, is_first, is_census).run();
        if is_census && verdict.error == Error::Stale && verdict.elusive.is_empty() {
            tree.recording.id_table().end_census();
        }
        let absence = (started.elapsed() * ABSENCE_PER_WALK).min(LONGEST_ABSENCE);
        wanted.give_up(&verdict, absence.max(tree.tuning.absence));
    }
}
