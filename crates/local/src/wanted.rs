//! The calls that wait for a walk of one file system, because the index has lost their file.

use std::sync::Arc;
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

/// `None` if the file's volume is not on the file system that was asked.
pub(super) type Answer = Result<Option<Found>>;

pub(super) struct Waiter {
    pub id: FileId,
    pub reply: oneshot::Sender<Answer>,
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

/// The search of each file system that has had one.
#[derive(Default)]
pub(super) struct Searches(Mutex<HashMap<u64, Arc<Search>>>);

impl Searches {
    pub(super) fn of(&self, file_system: u64) -> Arc<Search> {
        let new = || Arc::new(Search { file_system, ..Search::default() });
        Arc::clone(self.0.lock().entry(file_system).or_insert_with(new))
    }
}

#[derive(Default)]
pub(super) struct Search {
    pub file_system: u64,
    pub queue: Mutex<Queue>,
    pub has_arrivals: AtomicBool,
    /// How many walks have begun.
    pub walks: AtomicU64,
    /// How many directories they have opened.
    pub steps: AtomicU64,
    /// The volumes that they have entered.
    pub entered: Mutex<HashSet<u32>>,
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

    pub(super) fn volumes(&self) -> HashSet<u32> {
        self.waiters.keys().map(|key| key.volume).collect()
    }

    /// Drops the calls that no longer wait, as when another file system has had their file.
    pub(super) fn drop_departed(&mut self) {
        self.waiters.retain(|_, waiters| {
            waiters.retain(|waiter| !waiter.reply.is_closed());
            !waiters.is_empty()
        });
    }

    /// Takes on the calls that have come meanwhile, unless the index can answer them by now.
    pub(super) fn admit_arrivals(&mut self) {
        if !self.search.has_arrivals.load(SeqCst) {
            return;
        }
        self.search.has_arrivals.store(false, SeqCst);
        let arrivals = std::mem::take(&mut self.search.queue.lock().arrivals);
        for waiter in arrivals {
            match self.locate(waiter.id) {
                found @ Ok(Some(_)) => drop(waiter.reply.send(found)),
                _ => self.waiters.entry(waiter.id.into()).or_default().push(waiter),
            }
        }
    }

    /// Asks the index, unless that would lead to another file system.
    fn locate(&self, id: FileId) -> Answer {
        match self.tree.volume(id.volume) {
            Some(volume) if volume.file_system == self.search.file_system => self.tree.locate(id),
            _ => Ok(None),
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
            let answer = if id == found.0.id { Ok(Some(found.clone())) } else { Err(Error::Stale) };
            drop(reply.send(answer));
        }
    }

    /// Answers with `verdict` those whom a whole walk has not helped.
    pub(super) fn give_up(&mut self, verdict: &Verdict, absence: Duration) {
        let (index, mut all) = (&self.tree.index, std::mem::take(&mut self.waiters));
        all.retain(|&key, waiters| {
            let may_be_inside = index.ancestry(key).any(|key| verdict.elusive.contains(&key));
            let is_elsewhere =
                verdict.error == Error::Stale && !verdict.met.contains(&{ key.volume });
            for waiter in waiters.extract_if(.., |waiter| waiter.saw_start) {
                let is_about = waiter.was_sighted || may_be_inside;
                let answer = match self.locate(waiter.id) {
                    Ok(None) if is_about => Err(Error::TryLater),
                    Ok(None) if !is_elsewhere => Err(verdict.error),
                    answer => answer,
                };
                if verdict.error == Error::Stale && answer.is_err() && !is_about {
                    index.note_absent(waiter.id, Moment::now().plus(absence));
                }
                drop(waiter.reply.send(answer));
            }
            !waiters.is_empty()
        });
        self.waiters = all;
    }
}

/// How a walk ended for the files that it did not find.
pub(super) struct Verdict {
    pub error: Error,
    /// Directories that moved on each time before they could be opened.
    pub elusive: HashSet<Key>,
    /// The volumes that it has been through.
    pub met: HashSet<u32>,
}
