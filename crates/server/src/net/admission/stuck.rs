//! Names what is stuck, in the log and in the stats.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::queues::Queues;
use crate::rpc::{Class, Topic};
use crate::schedule::{News, PacingStats, StuckExport, StuckFile};

const MAX_EXPORTS: usize = 32;
const MAX_FILES: usize = 8;

/// Says nothing without an export: it has been removed, or the calls wait for the mount hook.
pub(super) fn log(export: Option<String>, class: Class, news: News<Topic>) {
    let Some(export) = export else { return };
    let calls = match class {
        Class::Query => "queries",
        Class::Read => "reads",
        Class::Write => "writes",
        Class::StableWrite => "stable writes",
        Class::Change => "changes",
        Class::Commit => "commits",
    };
    let (News::Stuck(topic) | News::Recovered(topic)) = news;
    let inode = topic.and_then(|topic| topic.file).map(|file| file.inode);
    match (news, inode) {
        (News::Stuck(_), Some(inode)) => {
            tracing::warn!(%export, inode, "a file is stuck: the store does not answer its {calls}");
        }
        (News::Stuck(_), None) => {
            tracing::warn!(%export, "an export is stuck: its store does not answer {calls}");
        }
        (News::Recovered(_), Some(inode)) => {
            tracing::info!(%export, inode, "a file is no longer stuck: its {calls} have ended");
        }
        (News::Recovered(_), None) => {
            tracing::info!(%export, "an export is no longer stuck: its {calls} run again");
        }
    }
}

pub(super) fn report(all: &[Arc<Queues>], stats: &mut PacingStats) {
    // Exports that the mount hook chose may share a path, and a label must not come twice.
    let mut exports = BTreeMap::<_, (StuckExport, BTreeMap<_, StuckFile>)>::new();
    for queues in all {
        let found: Vec<_> = queues.stuck().collect();
        stats.stuck_calls += found.iter().map(|stuck| stuck.calls).sum::<usize>();
        let Some(path) = found.first().and_then(|_| queues.path()) else { continue };
        let (export, files) = exports.entry(path).or_default();
        for stuck in found {
            let time = queues.shared.now().saturating_sub(stuck.since);
            (export.calls, export.time) = (export.calls + stuck.calls, export.time.max(time));
            let Some(id) = stuck.topic.file else { continue };
            let file = files.entry(id).or_insert(StuckFile { id, calls: 0, time });
            (file.calls, file.time) = (file.calls + stuck.calls, file.time.max(time));
        }
    }
    for (path, (export, files)) in exports {
        let (file_count, mut files) = (files.len(), Vec::from_iter(files.into_values()));
        files.sort_by_key(|file| Reverse(file.time));
        files.truncate(MAX_FILES);
        stats.stuck_exports.push(StuckExport { path, file_count, files, ..export });
    }
    stats.stuck_exports.sort_by_key(|export| Reverse(export.time));
    stats.stuck_exports.truncate(MAX_EXPORTS);
}
