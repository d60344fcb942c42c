//! Keeps a walk of a file system going for as long as any call waits for one.
//!
//! Each file system has its own, on its own thread, so one that hangs holds up only its own files.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use pacenfs_store::{Error, FileId, Result};
use tokio::sync::oneshot;

use super::backend::Backend;
use super::tree::Tree;
use super::walk::Walk;
use super::wanted::{Answer, Queue, Search, Waiter, Wanted};

/// "Not found" stands for this many times what the walk took, so that a client that keeps trying a
/// stale handle cannot keep the server walking.
const ABSENCE_PER_WALK: u32 = 10;
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);

/// Waits until a walk of `file_system` has found `id` or ruled it out.
pub(super) async fn find(backend: &Arc<Backend>, file_system: u64, id: FileId) -> Answer {
    let (search, (reply, answer)) = (backend.searches.of(file_system), oneshot::channel());
    {
        let mut queue = search.queue.lock();
        keep_walking(backend, &search, &mut queue)?;
        // A walk that hangs takes none away.
        queue.arrivals.retain(|waiter| !waiter.reply.is_closed());
        queue.arrivals.push(Waiter { id, reply, saw_start: false, was_sighted: false });
        search.has_arrivals.store(true, SeqCst);
    }
    answer.await.unwrap_or(Err(Error::TryLater))
}

/// Has walks rid the `id_table` of the files that local programs have removed.
pub(super) fn start_census(backend: &Arc<Backend>) {
    let recorded = backend.tree.volumes().into_iter().filter(|volume| volume.is_recorded);
    for file_system in recorded.map(|volume| volume.file_system).collect::<HashSet<_>>() {
        let search = backend.searches.of(file_system);
        let mut queue = search.queue.lock();
        search.wants_census.store(true, SeqCst);
        // If it is refused, the next walk does it.
        let _ = keep_walking(backend, &search, &mut queue);
    }
}

fn keep_walking(backend: &Arc<Backend>, search: &Arc<Search>, queue: &mut Queue) -> Result<()> {
    if !queue.is_walking {
        let (job, search) = (Arc::clone(backend), Arc::clone(search));
        backend.walker.start(move || walk_while_needed(&job, &search))?;
        queue.is_walking = true;
    }
    Ok(())
}

fn walk_while_needed(backend: &Backend, search: &Search) {
    let tree = &backend.tree;
    let mut wanted = Wanted { tree, search, waiters: HashMap::default() };
    while !backend.is_closing() {
        wanted.admit_arrivals();
        wanted.drop_departed();
        let is_census = search.wants_census.swap(false, SeqCst);
        if wanted.is_empty() && !is_census {
            let mut queue = search.queue.lock();
            queue.is_walking = !queue.arrivals.is_empty() || search.wants_census.load(SeqCst);
            if !queue.is_walking {
                return;
            }
            continue;
        }
        walk_once(backend, &mut wanted, is_census);
    }
}

fn walk_once(backend: &Backend, wanted: &mut Wanted<'_>, is_census: bool) {
    let (tree, search, started) = (wanted.tree, wanted.search, Instant::now());
    wanted.waiters.values_mut().flatten().for_each(|waiter| waiter.saw_start = true);
    search.walks.fetch_add(1, SeqCst);
    let mut volumes = wanted.volumes();
    let is_first = !volumes.is_subset(&search.entered.lock());
    let census = is_census.then(|| tree.recording.id_table().with(|records| records.census()));
    if is_census {
        let here = tree.volumes().into_iter().filter(|it| it.file_system == search.file_system);
        volumes.extend(here.filter(|volume| volume.is_recorded).map(|volume| volume.id));
    }
    let verdict = Walk::new(backend, wanted, volumes, is_first, is_census).run();
    search.entered.lock().extend(&verdict.met);
    if let Some(census) = census
        && verdict.error == Error::Stale
        && verdict.elusive.is_empty()
    {
        tree.recording.id_table().end_census(census, &verdict.met);
    }
    wanted.give_up(&verdict, absence_after(tree, started));
}

/// How long "not found" stands after a search that began at `started`.
pub(super) fn absence_after(tree: &Tree, started: Instant) -> Duration {
    (started.elapsed() * ABSENCE_PER_WALK).min(LONGEST_ABSENCE).max(tree.tuning.absence)
}
