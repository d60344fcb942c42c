//! A change that a store makes, syncs and describes in one step.

use std::pin::Pin;

use super::{Attributes, FileId, Name, NewFile, Result, SetAttributes};

/// The arguments of one of the methods of [`Store`](super::Store), for
/// [`change_durably`](super::Store::change_durably).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of the method")]
pub enum Change<'a> {
    /// [`set_attributes`](super::Store::set_attributes).
    SetAttributes { id: FileId, change: &'a SetAttributes },
    /// [`create`](super::Store::create).
    Create { dir: FileId, name: &'a Name, file: NewFile<'a>, initial: &'a SetAttributes },
    /// [`remove`](super::Store::remove).
    Remove { dir: FileId, name: &'a Name },
    /// [`remove_dir`](super::Store::remove_dir).
    RemoveDir { dir: FileId, name: &'a Name },
}

impl Change<'_> {
    /// The file whose attributes it sets, or the directory whose entries it changes.
    pub fn subject(&self) -> FileId {
        match *self {
            Self::SetAttributes { id, .. } => id,
            Self::Create { dir, .. } | Self::Remove { dir, .. } | Self::RemoveDir { dir, .. } => {
                dir
            }
        }
    }
}

/// What came of a [`Change`] that was made.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Changed {
    /// The result of committing its subject, and a new file or directory.
    pub synced: Result<()>,
    /// The new file, after [`Change::Create`].
    pub made: Option<Attributes>,
    /// Its subject afterwards. Without this, the server asks.
    pub after: Option<Attributes>,
}

impl Changed {
    /// With no attributes yet.
    pub fn new(synced: Result<()>) -> Self {
        Self { synced, made: None, after: None }
    }
}

/// A [`Change`] that begins when it is first polled. It fails only if the change was not made.
pub type PendingChange<'a> = Pin<Box<dyn Future<Output = Result<Changed>> + Send + 'a>>;
