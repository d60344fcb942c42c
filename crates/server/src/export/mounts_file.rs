//! Keeps each export's part of the mount list in its state folder. The list is only advisory, so no
//! call waits for that.

use std::fmt::Write;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::handle::ExportId;
use super::mounts::Mounted;
use super::served::Served;
use super::set::{Exports, WeakExports};
use super::state_folder::StateFolder;
use super::table::Table;

const FILE_NAME: &str = "mounts";
const HEADING: &str = "pacenfs mounts, format 1";
/// Shows that the file is whole.
const LAST_LINE: &str = "end";
const RETRY_AFTER: Duration = Duration::from_secs(5);

impl Served {
    /// Exports with ids may share a folder, and the paths of the hook's may be secrets.
    fn mounts_folder(&self) -> Option<&Arc<StateFolder>> {
        self.state.as_ref().filter(|_| self.id.is_none() && !self.is_hook_only)
    }
}

impl Exports {
    /// Reads the lists of the exports that `new` adds. It waits for the disk.
    pub(super) fn load_mounts(&self, old: &Table, new: &Table) {
        for served in new.all() {
            let export = served.signer.export();
            let is_new = old.by_id(export).is_none_or(|old| old.mounts_folder().is_none());
            let Some(folder) = served.mounts_folder().filter(|it| is_new && it.is_held()) else {
                continue;
            };
            let Ok(Some(contents)) = folder.peek(FILE_NAME) else { continue };
            let Some(mounts) = parse(&contents) else {
                let path = folder.path().join(FILE_NAME);
                tracing::warn!("{path:?} is damaged or from a newer pacenfs, and is begun anew");
                continue;
            };
            for (host, path) in mounts {
                self.mounts().restore(Mounted { host, path, is_listed: true, export });
            }
        }
    }

    /// The export's folder and its list, if it has a folder.
    fn list_of(&self, export: ExportId) -> Option<(Arc<StateFolder>, String)> {
        let folder = Arc::clone(self.table().by_id(export)?.mounts_folder()?);
        let mounts = self.mounts().entries().into_iter().filter(|it| it.export == export);
        Some((folder, to_text(mounts.map(|it| (it.host, it.path)))))
    }

    pub(crate) fn forget_mounts(&self, host: IpAddr) {
        self.mounts().remove(|mount| mount.host == host);
    }
}

/// Saves the lists whenever some are `unsaved`. Changes that come during one write share the next.
pub(super) async fn keep(exports: WeakExports, unsaved: Arc<Notify>) -> Option<()> {
    loop {
        unsaved.notified().await;
        let (now, exports) = (exports.upgrade()?, exports.clone());
        if now.table().all().any(|export| export.mounts_folder().is_some()) {
            drop(now);
            if !spawn_blocking(move || save(&exports)).await.ok()?? {
                tokio::time::sleep(RETRY_AFTER).await;
            }
        } else {
            now.mounts().take_changed();
        }
    }
}

/// Writes the lists that have changed, and says whether it could. It waits for the disk, and keeps
/// no store open meanwhile.
pub(super) fn save(exports: &WeakExports) -> Option<bool> {
    let saving = Arc::clone(&exports.upgrade()?.mounts().saving);
    let mut failing = saving.lock();
    let (changed, failed_before) =
        (exports.upgrade()?.mounts().take_changed(), std::mem::take(&mut *failing));
    for export in changed {
        let Some((folder, text)) = exports.upgrade()?.list_of(export) else { continue };
        if folder.is_held()
            && let Err(error) = folder.replace(FILE_NAME, text.into())
        {
            if !failed_before.contains(&export) {
                tracing::warn!("cannot save the list of mounts in {:?}: {error}", folder.path());
            }
            failing.insert(export);
        }
    }
    exports.upgrade()?.mounts().note_changed(failing.iter().copied());
    Some(failing.is_empty())
}

fn to_text(mounts: impl Iterator<Item = (IpAddr, Vec<u8>)>) -> String {
    let mut text = format!("{HEADING}\n");
    for (host, path) in mounts {
        let _ = writeln!(text, "{host} {}", hex::encode(path));
    }
    text + LAST_LINE + "\n"
}

fn parse(contents: &[u8]) -> Option<Vec<(IpAddr, Vec<u8>)>> {
    let mut lines = str::from_utf8(contents).ok()?.lines();
    if (lines.next()?, lines.next_back()?) != (HEADING, LAST_LINE) {
        return None;
    }
    let mount = |line: &str| {
        let (host, path) = line.split_once(' ')?;
        let path = hex::decode(path).ok().filter(|path| path.len() <= super::MountPath::MAX_LEN);
        Some((host.parse().ok()?, path?))
    };
    lines.map(mount).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str =
        "pacenfs mounts, format 1\n192.0.2.7 2f7372762f61\n2001:db8::7 2f610aff\nend\n";

    #[test]
    fn a_format_1_file_opens_and_is_written_the_same() {
        let mounts = [("192.0.2.7", &b"/srv/a"[..]), ("2001:db8::7", b"/a\n\xff")]
            .map(|(host, path)| (host.parse().unwrap(), path.to_vec()));
        assert_eq!(parse(FORMAT_1.as_bytes()).unwrap(), mounts);
        assert_eq!(to_text(mounts.into_iter()), FORMAT_1);
    }

    #[test]
    fn a_file_that_is_cut_short_garbled_or_newer_is_refused() {
        for length in 0..FORMAT_1.len() - 1 {
            assert_eq!(parse(&FORMAT_1.as_bytes()[..length]), None, "at {length}");
        }
        for (right, wrong) in [("format 1", "format 2"), (".7 ", ".700 "), ("0aff", "0af")] {
            assert_eq!(parse(FORMAT_1.replace(right, wrong).as_bytes()), None);
        }
    }
}
