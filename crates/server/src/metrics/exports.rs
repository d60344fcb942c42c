//! What is counted for each export.

use std::net::IpAddr;

use thread_local::ThreadLocal;

use super::meter::Ended;
use super::tally::Tally;

/// An export that is being served. Its counts start when it is added, and last through changes of
/// its paths and rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExportStats {
    /// What [`Export::id`](crate::Export::id) gave it.
    pub id: Option<String>,
    /// Its path and then its aliases, with all but printable ASCII escaped.
    pub paths: Vec<String>,
    /// Whether the mount hook chose it, or it was made [like one](crate::Export::hook_only).
    pub is_hook_only: bool,
    /// Whether it is [withheld](crate::Export::withheld).
    pub is_withheld: bool,
    /// An address for each path that was mounted and not unmounted. A client that crashes stays
    /// here. The list survives a restart if the export has a state directory and no id.
    pub mounts: Vec<IpAddr>,
    /// Calls that have finished, well or not.
    pub calls: u64,
    /// Those that ended with an error, which includes each lookup of a missing name.
    pub errors: u64,
    /// File data in replies to READ.
    pub bytes_read: u64,
    /// File data that WRITE has accepted.
    pub bytes_written: u64,
    /// Data in its store that is not yet known to be durable.
    pub dirty_bytes: u64,
    /// Calls now waiting for their turn at its store. With pacing off, it is zero.
    pub queued_calls: usize,
    /// Calls that its store has left unanswered for
    /// [`stuck_timeout`](crate::PacingConfig::stuck_timeout). With pacing off, it is zero.
    pub stuck_calls: usize,
}

#[derive(Default)]
pub(crate) struct ExportMeter(ThreadLocal<Counters>);

#[derive(Default)]
#[repr(align(64))]
struct Counters {
    calls: Tally,
    errors: Tally,
    bytes_read: Tally,
    bytes_written: Tally,
}

impl ExportMeter {
    #[inline]
    pub fn end(&self, ended: &Ended) {
        let mine = self.0.get_or_default();
        mine.calls.add(1);
        mine.errors.add(ended.error.is_some().into());
        mine.bytes_read.add(ended.bytes_read);
        mine.bytes_written.add(ended.bytes_written);
    }

    pub fn stats(&self) -> ExportStats {
        let total = |tally: fn(&Counters) -> &Tally| {
            self.0.iter().fold(0_u64, |sum, thread| sum.wrapping_add(tally(thread).get()))
        };
        ExportStats {
            calls: total(|it| &it.calls),
            errors: total(|it| &it.errors),
            bytes_read: total(|it| &it.bytes_read),
            bytes_written: total(|it| &it.bytes_written),
            ..ExportStats::default()
        }
    }
}
