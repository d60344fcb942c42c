//! The calls that wait for a walk of the export, because the index has lost their file.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Shared;
use super::clock::Moment;
use super::tree::{Found, Tree};
use super::volume::Key;
use super::walk::Walk;
use crate::store::{Error, FileId, Result};

/// "Not found" stands for this many times what the walk took, so that a client that keeps trying a
/// stale handle cannot keep the server walking.
const ABSENCE_PER_WALK: u32 = 10;
const LONGEST_ABSENCE: Duration = Duration::from_secs(60);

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

#[derive(Default)]
pub(super) struct Search {
    queue: Mutex<Queue>,
    has_arrivals: AtomicBool,
    /// How many walks have begun.
    pub walks: AtomicU64,
    /// Counts the starts and ends of the store's own renames of directories.
    pub directory_moves: AtomicU64,
}

/// Waits until a walk has found `id` or ruled it out.
pub(super) async fn find(shared: &Arc<Shared>, id: FileId) -> Result<Found> {
    let (reply, answer) = oneshot::channel();
    {
        let mut queue = shared.search.queue.lock();
        if !queue.is_walking {
            let job = Arc::clone(shared);
            shared.walker.start(move || walk_while_needed(&job))?;
            queue.is_walking = true;
        }
        queue.arrivals.push(Waiter { id, reply, saw_start: false, was_sighted: false });
        shared.search.has_arrivals.store(true, SeqCst);
    }
    answer.await.unwrap_or(Err(Error::TryLater))
}

fn walk_while_needed(shared: &Shared) {
    let Shared { tree, search, .. } = shared;
    let mut wanted = Wanted { tree, search, waiters: HashMap::default() };
    while !shared.is_closing() {
        wanted.admit_arrivals();
        if wanted.is_empty() {
            let mut queue = search.queue.lock();
            queue.is_walking = !queue.arrivals.is_empty();
            if !queue.is_walking {
                return;
            }
            continue;
        }
        wanted.waiters.values_mut().flatten().for_each(|waiter| waiter.saw_start = true);
        let (started, is_first) = (Instant::now(), search.walks.fetch_add(1, SeqCst) == 0);
        let verdict = Walk::new(shared, &mut wanted, is_first).run();
        let absence = (started.elapsed() * ABSENCE_PER_WALK).min(LONGEST_ABSENCE);
        wanted.give_up(verdict, absence.max(tree.tuning.absence));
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

    /// Answers those who wait for `key`, which a directory has just listed at `route`.
    pub(super) fn deliver(&mut self, key: Key, route: &[u8]) {
        let until = self.tree.trust_from_now();
        let reached = self.tree.descend_to(route, key).ok().flatten();
        let Some(found) = reached.and_then(|reached| self.tree.adopt(reached, until).ok()) else {
            self.waiters.get_mut(&key).into_iter().flatten().for_each(|it| it.was_sighted = true);
            return;
        };
        self.tree.index.note_present(found.0.id);
        for Waiter { id, reply, .. } in self.waiters.remove(&key).unwrap_or_default() {
            drop(reply.send(if id == found.0.id { Ok(found.clone()) } else { Err(Error::Stale) }));
        }
    }

    /// Answers with `verdict` those whom a whole walk has not helped.
    fn give_up(&mut self, verdict: Error, absence: Duration) {
        let tree = self.tree;
        self.waiters.retain(|_, waiters| {
            for waiter in waiters.extract_if(.., |waiter| waiter.saw_start) {
                let answer = match tree.locate(waiter.id) {
                    Ok(Some(found)) => Ok(found),
                    Ok(None) if waiter.was_sighted => Err(Error::TryLater),
                    Ok(None) => Err(verdict),
                    Err(error) => Err(error),
                };
                if verdict == Error::Stale && answer.is_err() && !waiter.was_sighted {
                    tree.index.note_absent(waiter.id, Moment::now().plus(absence));
                }
                drop(waiter.reply.send(answer));
            }
            !waiters.is_empty()
        });
    }
}
