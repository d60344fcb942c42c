//! Locks that a store shares with its other users.

use super::{ByteRange, Result, async_trait};

/// The kinds of a POSIX record lock, from the weaker to the stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockKind {
    /// Others may hold shared locks on the same bytes.
    Shared,
    /// No one else may hold any.
    Exclusive,
}

/// One owner of locks on a file, from [`Store::open_locks`](super::Store::open_locks). Dropping it
/// frees its locks. No method waits for a lock, and a range that ends at `u64::MAX` has no end.
#[async_trait]
pub trait FileLocks: Send + Sync {
    /// Locks `range`, in place of what this owner had there. If another owner is in the way, it
    /// changes nothing and returns `false`.
    async fn try_lock(&self, range: ByteRange, kind: LockKind) -> Result<bool>;

    /// Frees what this owner has of `range`.
    async fn unlock(&self, range: ByteRange) -> Result<()>;

    /// A lock of another owner that would make [`try_lock`](Self::try_lock) fail.
    async fn blocker(
        &self,
        range: ByteRange,
        kind: LockKind,
    ) -> Result<Option<(ByteRange, LockKind)>>;
}
