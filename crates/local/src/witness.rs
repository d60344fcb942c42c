//! Telling the server's journal what a change finds and does, from the thread that makes it.

use std::io::ErrorKind;
use std::sync::Weak;

use pacenfs_store::{Caller, FileId, Witness};

use super::backend::Backend;
use super::node::Node;

pub(super) struct Report(Option<Weak<dyn Witness>>);

impl Report {
    pub fn to(caller: &Caller) -> Self {
        Self(caller.witness())
    }

    /// Comes before `name` is added to `dir`.
    pub fn look(&self, backend: &Backend, dir: &Node, name: &[u8]) {
        if let Some(witness) = &self.0
            && let Err(error) = backend.tree.modes.child(&dir.fd, name)
            && error.kind() == ErrorKind::NotFound
            && let Some(witness) = witness.upgrade()
        {
            witness.name_is_free();
        }
    }

    pub fn applied(&self, made: Option<FileId>) {
        if let Some(witness) = self.0.as_ref().and_then(Weak::upgrade) {
            witness.applied(made);
        }
    }
}
