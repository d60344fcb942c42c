//! The calls that wait for a walk of the export, because the index has lost their file.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use pacenfs_store::{Error, FileId, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::clock::Moment;
use super::reached::Found;
use super::tree::Tree;
use super::volume::Key;

/// The index's outdated places can form a loop.
const MAX_DEPTH: usize = 4096;

pub(super) struct Waiter {
    pub id: FileId,
    pub reply: oneshot::Sender<Result<Found>>,
    /// Whether the present walk began after it came. Only such a walk can rule its file out.
    pub saw_start: bool,
    /// Whether the walk met its file, but that moved on before it could be opened.
    pub was_sighted: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    pub arrivals: Vec<Waiter>,
    pub is_walking: bool,
}

#[derive(Default)]
pub(super) struct Search {
    pub queue: Mutex<Queue>,
    pub has_arrivals: AtomicBool,
    /// How many walks have begun.
    pub walks: AtomicU64,
    /// Whether the next walk is to see every file, for the `id_table`.
    pub wants_census: AtomicBool,
}

/// The files that a walk is looking for.
pub(super) struct Wanted<'a> {
    pub tree: &'a Tree,
    pub search: &'a Search,
    pub waiters: HashMap<Key, Vec<Waiter>>,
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
    pub(super) fn give_up(&mut self, verdict: &Verdict, absence: Duration) {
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

/// How a walk ended for the files that it did not find.
pub(super) struct Verdict {
    pub error: Error,
    /// Directories that moved on each time before they could be opened.
    pub elusive: HashSet<Key>,
}
