//! The calls that wait for a walk of the export, because the index has lost their file.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use pacenfs_store::{Error, FileId, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Shared;
use super::clock::Moment;
use super::tree::{Found, Tree};
use super::volume::Key;
use super::walk::{Verdict, Walk};

/// "Not found" stands for this many times what the walk took, so that a client that keeps trying a
/// stale handle cannot keep the server walking.
const ABSENCE_PER_WALK: u32 = 10;
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);
/// The index's outdated places can form a loop.
const MAX_DEPTH: usize = 4096;

struct Waiter {
    id: FileId,
    reply: oneshot::Sender<Result<Found>>,
    /// Whether the present walk began after it came. Only such a walk can rule its file out.
    saw_start: bool,
    /// Whether the walk met its file, but that moved on before it could be opened.
    was_sighted: bool,
}

#[derive(Default)]
struct Queue {
    arrivals: Vec<Waiter>,
    is_walking: bool,
}

impl Queue {
    fn keep_walking(&mut self, shared: &Arc<Shared>) -> Result<()> {
        if !self.is_walking {
            let job = Arc::clone(shared);
            shared.walker.start(move || walk_while_needed(&job))?;
            self.is_walking = true;
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Search {
    queue: Mutex<Queue>,
    has_arrivals: AtomicBool,
    /// How many walks have begun.
    pub walks: AtomicU64,
    /// Whether the next walk is to see every file, for the `id_table`.
    wants_census: AtomicBool,
}

/// Waits until a walk has found `id` or ruled it out.
pub(super) async fn find(shared: &Arc<Shared>, id: FileId) -> Result<Found> {
    let (reply, answer) = oneshot::channel();
    {
        let mut queue = shared.search.queue.lock();
        queue.keep_walking(shared)?;
        queue.arrivals.push(Waiter { id, reply, saw_start: false, was_sighted: false });
        shared.search.has_arrivals.store(true, SeqCst);
    }
    answer.await.unwrap_or(Err(Error::TryLater))
}

/// Has a walk rid the `id_table` of the files that local programs have removed.
pub(super) fn start_census(shared: &Arc<Shared>) {
    let mut queue = shared.search.queue.lock();
    shared.search.wants_census.store(true, SeqCst);
    // If it is refused, the next walk does it.
    let _ = queue.keep_walking(shared);
}

fn walk_while_needed(shared: &Shared) {
    let Shared { tree, search, .. } = shared;
    let mut wanted = Wanted { tree, search, waiters: HashMap::default() };
    while !shared.is_closing() {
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
        let verdict = Walk::new(shared, &mut wanted, is_first, is_census).run();
        if is_census && verdict.error == Error::Stale && verdict.elusive.is_empty() {
            tree.id_table().end_census();
        }
        let absence = (started.elapsed() * ABSENCE_PER_WALK).min(LONGEST_ABSENCE);
        wanted.give_up(&verdict, absence.max(tree.tuning.absence));
    }
}

/// The files that a walk is looking for.
pub(super) struct Wanted<'a> {
    tree: &'a Tree,
    search: &'a Search,
    waiters: HashMap<Key, Vec<Waiter>>,
}

impl Wanted<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub(super) fn contains(&self, key: Key) -> bool {
        self.waiters.contains_key(&key)
    }

    /// Whether any is on another volume than the export's own.
    pub(super) fn has_nested_volume(&self) -> bool {
        self.waiters.keys().any(|key| key.volume != 0)
    }

    /// Whether any is on a volume that has not been met yet.
    pub(super) fn has_unknown_volume(&self) -> bool {
        self.waiters.keys().any(|key| self.tree.volume(key.volume).is_none())
    }

    /// Takes on the calls that have come meanwhile, unless the index can answer them by now.
    pub(super) fn admit_arrivals(&mut self) {
        if !self.search.has_arrivals.load(SeqCst) {
            return;
        }
        self.search.has_arrivals.store(false, SeqCst);
        let arrivals = std::mem::take(&mut self.search.queue.lock().arrivals);
        for waiter in arrivals {
            match self.tree.locate(waiter.id) {
                Ok(Some(found)) => drop(waiter.reply.send(Ok(found))),
                _ => self.waiters.entry(waiter.id.into()).or_default().push(waiter),
            }
        }
    }

    /// Answers those who wait for `key`, which a directory has just listed. It is not `found` if it
    /// moved on before it could be opened.
    pub(super) fn deliver(&mut self, key: Key, found: Option<Found>) {
        let Some(found) = found else {
            self.waiters.get_mut(&key).into_iter().flatten().for_each(|it| it.was_sighted = true);
            return;
        };
        self.tree.index.note_present(found.0.id);
        for Waiter { id, reply, .. } in self.waiters.remove(&key).unwrap_or_default() {
            drop(reply.send(if id == found.0.id { Ok(found.clone()) } else { Err(Error::Stale) }));
        }
    }

    /// Answers with `verdict` those whom a whole walk has not helped.
    fn give_up(&mut self, verdict: &Verdict, absence: Duration) {
        let tree = self.tree;
        self.waiters.retain(|&key, waiters| {
            let above = std::iter::successors(Some(key), |key| tree.index.parent(*key));
            let may_be_inside = above.take(MAX_DEPTH).any(|key| verdict.elusive.contains(&key));
            for waiter in waiters.extract_if(.., |waiter| waiter.saw_start) {
                let is_about = waiter.was_sighted || may_be_inside;
                let answer = match tree.locate(waiter.id) {
                    Ok(Some(found)) => Ok(found),
                    Ok(None) if is_about => Err(Error::TryLater),
                    Ok(None) => Err(verdict.error),
                    Err(error) => Err(error),
                };
                if verdict.error == Error::Stale && answer.is_err() && !is_about {
                    tree.index.note_absent(waiter.id, Moment::now().plus(absence));
                }
                drop(waiter.reply.send(answer));
            }
            !waiters.is_empty()
        });
    }
}
