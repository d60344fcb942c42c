//! Jobs that nobody waits for any more, as after a timeout.
//!
//! A system call cannot be cancelled, so each such job keeps its thread. A client that asks again
//! and again for a file that hangs must not take all of them.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;
use pacenfs_store::{Error, Result};
use parking_lot::Mutex;

pub(super) const MAX_PER_TOPIC: usize = 16;

/// The file, or the name in a directory, that a job may hang on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Topic(u64);

impl Topic {
    pub(super) fn of(key: impl Hash) -> Self {
        Self(FixedState::default().hash_one(key))
    }
}

pub(super) struct Abandoned {
    max: usize,
    jobs: Mutex<Vec<(Topic, Weak<()>)>>,
}

/// Held while waiting for a job. Dropping it before the job ends abandons the job.
pub(super) struct Waiting<'a> {
    abandoned: &'a Abandoned,
    topic: Topic,
    job: Weak<()>,
}

impl Abandoned {
    pub(super) fn new(max: usize) -> Self {
        Self { max, jobs: Mutex::default() }
    }

    /// Returns what a new job and its waiter must hold, unless too many like it are abandoned.
    pub(super) fn admit(&self, topic: Topic) -> Result<(Arc<()>, Waiting<'_>)> {
        let mut jobs = self.jobs.lock();
        jobs.retain(|(_, job)| job.strong_count() > 0);
        let alike = jobs.iter().filter(|(other, _)| *other == topic).count();
        if alike >= MAX_PER_TOPIC || jobs.len() >= self.max {
            return Err(Error::TryLater);
        }
        let alive = Arc::new(());
        let job = Arc::downgrade(&alive);
        Ok((alive, Waiting { abandoned: self, topic, job }))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.job.strong_count() > 0 {
            self.abandoned.jobs.lock().push((self.topic, Weak::clone(&self.job)));
        }
    }
}
