//! Which calls are likely to hang together.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;

use crate::export::handle::claimed_file;
use crate::store::FileId;

/// What a call is about. Calls on one topic share a budget, so that if they hang, no others do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Topic {
    pub file: Option<FileId>,
    detail: u64,
}

impl Topic {
    /// The handle is not checked. A call with a forged one fails before it can hang.
    pub fn of(handle: &[u8]) -> Self {
        Self { file: claimed_file(handle), detail: 0 }
    }

    /// A narrower topic, such as one procedure on the file or one name in the directory.
    pub fn and(self, detail: impl Hash) -> Self {
        Self { detail: FixedState::with_seed(self.detail).hash_one(detail), ..self }
    }
}
