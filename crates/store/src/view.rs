//! Whether two stores with one handle key are sure to show the same files in the same way.

/// A wrapper has a view of its own, since nothing tells what it hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// That of the store at this address, however many `Arc`s lead to it.
    Of(usize),
    /// All of the directory that is its root.
    Directory,
}

impl View {
    pub(super) fn of<S: ?Sized>(store: &S) -> Self {
        Self::Of(std::ptr::from_ref(store).addr())
    }
}
