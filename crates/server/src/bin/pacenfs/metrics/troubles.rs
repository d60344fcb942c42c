//! What is wrong at one moment, in words. `top`, `status` and `/health` all say it.

use std::time::Duration;

use super::exports::{ExportRow, State};
use super::snapshot::{Snapshot, StuckExport};
use crate::units::{format_duration, format_size};

/// A kind, which stays the same when the words change, and a sentence.
pub(crate) type Trouble = (&'static str, String);

/// The gravest first. It reads only gauges, so the growth between two snapshots does as well.
pub(crate) fn present(now: &Snapshot) -> Vec<Trouble> {
    let mut troubles = Vec::from_iter(now.stuck.iter().map(|export| ("stuck", stuck(export))));
    troubles.extend(now.exports.iter().filter_map(|export| of_export(export, &now.stuck)));
    if now.figures.failing_state_folders > 0.0 {
        let text = "The state directory cannot be written, so locks may be refused and a restart \
                    may lose replies. The server's log says why.";
        troubles.push(("state_dir", text.into()));
    }
    if now.figures.reload_failed > 0.0 {
        let text = "The last reload failed, so the configuration in force is not the file's. \
                    `pacenfs status` and the log say why.";
        troubles.push(("reload_failed", text.into()));
    }
    if now.figures.audit_log_failing > 0.0 {
        let text = "The audit log is not being written. The server's log says why.";
        troubles.push(("audit_log", text.into()));
    }
    troubles
}

/// Left out of `/health`, since a stranger's own name server can cause it.
pub(crate) fn failing_lookups(now: &Snapshot) -> Option<String> {
    let text = "Some clients wait because a host, netgroup or user cannot be looked up. The \
                server's log names it.";
    (now.figures.failing_lookups > 0.0).then(|| text.into())
}

/// Told for as long as the server runs, since once is too often.
pub(crate) fn failed_syncs(failures: f64) -> Option<String> {
    (failures > 0.0).then(|| {
        format!(
            "Syncs have failed ({failures} since the start), and clients were told to send their data \
             again. Look at the server's log and the disk."
        )
    })
}

fn of_export(export: &ExportRow, stuck: &[StuckExport]) -> Option<Trouble> {
    let ExportRow { path, available_bytes, available_files, .. } = export;
    let is_told = |it: &StuckExport| it.export == path.as_bytes().escape_ascii().to_string();
    Some(match export.state {
        State::Stuck if !stuck.iter().any(is_told) => {
            ("stuck", format!("{path} is stuck: its store does not answer."))
        }
        State::Full if *available_files == Some(0) => {
            ("disk_full", format!("{path} is full: it has no room for another file."))
        }
        State::Full => {
            let left = format_size(available_bytes.unwrap_or(0));
            ("disk_full", format!("{path} is full: it has {left} left."))
        }
        State::Failed => {
            let cause = export.failed_because.as_deref().unwrap_or_default();
            ("export_failed", format!("{path} has failed: {cause}"))
        }
        State::Withheld => {
            ("withheld", format!("{path} is withheld from clients. `pacenfs exports` says why."))
        }
        _ => return None,
    })
}

fn stuck(StuckExport { export, calls, seconds, file_count, files }: &StuckExport) -> String {
    let inodes: Vec<_> = files.iter().map(|file| file.inode.to_string()).collect();
    let what = match (*file_count, inodes.join(", ")) {
        (0, _) => format!("{export} is"),
        (1, inode) => format!("The file with inode {inode} in {export} is"),
        (count, inodes) => format!("{count} files in {export}, with inodes such as {inodes}, are"),
    };
    let noun = if *calls == 1 { "call" } else { "calls" };
    let time = format_duration(Duration::try_from_secs_f64(*seconds).unwrap_or_default());
    format!("{what} stuck: the store has left {calls} {noun} unanswered, for up to {time}.")
}
