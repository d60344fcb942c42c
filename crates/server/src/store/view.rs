//! Whether two stores with one handle key are sure to show the same files in the same way.

use std::any::TypeId;

use super::LocalStore;

/// A wrapper has a view of its own, since nothing tells what it hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// That of the store at this address, however many `Arc`s lead to it.
    Of(usize),
    /// All of the directory that is its root.
    Directory,
}

impl View {
    pub(super) fn of<S: ?Sized + 'static>(store: &S) -> Self {
        if TypeId::of::<S>() == TypeId::of::<LocalStore>() {
            Self::Directory
        } else {
            Self::Of(std::ptr::from_ref(store).addr())
        }
    }
}
