//! For stores that remember which calls they have carried out.

use std::hash::{Hash, Hasher};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};

use super::FileId;

/// Names one call of one client. A resend has the same id, on any server with the same handle key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallId(pub [u8; 16]);

/// What a store [remembers](super::Store::recall) of a change that it has made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recalled {
    /// The new file, if the change was a [`create`](super::Store::create).
    pub made: Option<FileId>,
}

impl Recalled {
    /// A change that made the file `made`, or none.
    pub const fn new(made: Option<FileId>) -> Self {
        Self { made }
    }
}

/// What the directory store tells the server's journal from within a change, which spares the
/// server a call of its own. Its methods never block.
pub trait Witness: Send + Sync {
    /// The name that the change is about to add is free.
    fn name_is_free(&self);

    /// The change is made, and is about to be synced.
    fn applied(&self, made: Option<FileId>);
}

pub(crate) enum Note {
    Call(CallId),
    /// Weak, since a store may keep a caller for longer than its call.
    Witness(Weak<dyn Witness>),
}

/// What rides with a caller on one change. It is no part of who the caller is.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("..")]
pub(crate) struct Attached(pub Option<Arc<Note>>);

impl PartialEq for Attached {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Attached {}
impl UnwindSafe for Attached {}
impl RefUnwindSafe for Attached {}

impl Hash for Attached {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
