//! The store's size limit.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Error, Result};

/// Counts the bytes of memory that files, names and data take, and refuses more than the limit.
pub(super) struct Budget {
    limit: u64,
    free: AtomicU64,
}

impl Budget {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, free: limit.into() }
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn free(&self) -> u64 {
        self.free.load(Relaxed)
    }

    pub(super) fn take(&self, bytes: u64) -> Result<()> {
        let taken = self.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes));
        taken.map(drop).map_err(|_| Error::NoSpace)
    }

    pub(super) fn give_back(&self, bytes: u64) {
        self.free.fetch_add(bytes, Relaxed);
    }
}
