//! Checks a [`Store`] against the trait's contract, with one call. Needs the feature `suite`.
//!
//! ```
//! # mod pacenfs { pub mod store { pub use pacenfs_store::*; } }
//! use pacenfs::store::{MemoryStore, suite};
//!
//! # #[tokio::main]
//! # async fn main() {
//! let report = suite::check(MemoryStore::new(1 << 30)).await;
//! assert_eq!(report.skipped, []);
//! # }
//! ```
//!
//! Some cases only read: they walk the first few hundred files that the store has, so give a
//! read-only store some. The others each make a directory in the root and leave their files in it,
//! so give a writable store a scratch place. They write some tens of megabytes, and one byte at an
//! offset of 20 GiB unless [`max_file_size`](super::Capabilities::max_file_size) is less.
//!
//! A store that takes no change must be [`read_only`](super::Capabilities::read_only()).
//!
//! The cases for access control lists run only if the store [has them](Store::has_acls).
//!
//! A case is skipped when a change that it needs, that directory included, gets
//! [`Error::Unsupported`](super::Error::Unsupported)
//! or [`Error::ReadOnly`](super::Error::ReadOnly). No case cuts the power, so none can tell whether
//! [`commit`](Store::commit) makes data durable. Later releases may add cases.

#![allow(clippy::unwrap_used, reason = "a case fails by panicking")]

mod acls;
mod attributes;
mod browsing;
mod case;
mod data;
mod listing;
mod names;
mod partial;
mod run;
#[allow(missing_docs, reason = "no part of the API")]
mod subject;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::case::Report;
use self::case::checks;
use self::partial::skip;
use self::subject::mode;
// For the tests of the stores that come with pacenfs.
#[doc(hidden)]
pub use self::subject::{Subject, name};
use super::Store;

/// Runs every case on `store`. The runtime must have time enabled, and races need several threads.
/// The future can be spawned.
///
/// # Panics
///
/// If cases fail, with the name of each and what it found. One that takes five minutes has failed.
pub async fn check(store: impl Store) -> Report {
    check_except(store, &[]).await
}

/// Like [`check`], without the cases that have these names: for a store that differs on purpose.
pub async fn check_except(store: impl Store, cases: &[&str]) -> Report {
    let (report, failures) = run::all(Arc::new(store), cases).await;
    assert!(failures.is_empty(), "the store failed these cases:\n{}", failures.join("\n"));
    report
}
