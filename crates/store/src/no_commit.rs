//! What [`Store::commit`](super::Store::commit) does for a store that has none.
//!
//! Doing nothing is right if every change is durable at once, and loses data if the store has
//! reported otherwise. Only the server has seen those reports. It may be calling through wrappers,
//! whose own commits must go on after that of a stable store, so it tells the default through the
//! task and not by an error that it would ignore.

use super::{Error, Result};

tokio::task_local! {
    static IS_NEEDED: bool;
}

/// Runs `commit`, which `is_needed` if the store has reported a write of its file as unstable, or
/// as less stable than was asked for.
pub async fn checked_commit(
    is_needed: bool,
    commit: impl Future<Output = Result<()>>,
) -> Result<()> {
    IS_NEEDED.scope(is_needed, commit).await
}

pub(super) fn default_commit(store: &'static str) -> Result<()> {
    if !IS_NEEDED.try_get().unwrap_or(false) {
        return Ok(());
    }
    tracing::error!(
        "a write was reported as not yet durable, but {store} has no `commit`; implement it, or \
         report every write as `Stability::File`"
    );
    Err(Error::Io)
}
