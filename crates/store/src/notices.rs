//! What a store is told of why it is called.

tokio::task_local! {
    static REASON: CommitReason;
}

/// Why the server calls [`Store::commit`](crate::Store::commit).
///
/// Whatever the reason, the commit must make the range durable: the server does not ask again for
/// data that a commit has covered. The reason lets a store choose a cheap way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitReason {
    /// The file is new, or its attributes or entries have changed. No written data waits.
    Change,
    /// A client sent COMMIT, as it does for `close` and `fsync`, and when it is short of memory.
    Client,
    /// A client wants one write to be durable. Linux sends a small file in this way.
    StableWrite,
    /// The server wants written data to be durable: it is old, there is much of it, or the export is
    /// ending. More may follow.
    Flush,
}

impl CommitReason {
    /// The reason for the commit that this task is in, through any number of wrappers. Ask before
    /// you spawn. Outside the server's commits it is [`Client`](Self::Client).
    pub fn current() -> Self {
        REASON.try_get().unwrap_or(Self::Client)
    }

    /// Runs `commit` with this as the [`current`](Self::current) reason, for a test or another task.
    pub fn scope<F: Future>(self, commit: F) -> impl Future<Output = F::Output> {
        REASON.scope(self, commit)
    }
}

/// What [`Store::try_idle`](crate::Store::try_idle) is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Idle {
    /// Whether the file was made, written or resized since its last notice that succeeded.
    pub was_written: bool,
}

impl Idle {
    /// A notice, for a test.
    pub const fn new(was_written: bool) -> Self {
        Self { was_written }
    }
}
