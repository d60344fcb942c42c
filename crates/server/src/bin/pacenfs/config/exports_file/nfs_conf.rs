//! What nfs.conf(5) adds to the meaning of an exports file.

use std::path::Path;

use crate::config::files;
use crate::config::report::{Line, Report};

/// Whether mountd is told to look up callers' groups. `folder` is `nfs.conf.d`, whose files
/// override the `nfs.conf` beside it.
pub(super) fn manages_gids(folder: &Path, report: &mut Report) -> bool {
    let main = files::read(&folder.with_extension(""), report);
    let mut is_on = false;
    for (whole, text) in main.into_iter().chain(files::read_all(folder, "conf", report)) {
        let mut section = String::new();
        for (index, text) in text.to_ascii_lowercase().lines().map(str::trim).enumerate() {
            let line = Line { number: index + 1, ..whole };
            if let Some((name, _)) = text.strip_prefix('[').and_then(|it| it.split_once(']')) {
                section = name.trim().into();
            }
            let Some((key, value)) = text.split_once('=') else { continue };
            let value = value.split(['#', ';']).next().unwrap_or_default();
            match (section.as_str(), key.trim(), value.trim().trim_matches(['"', '\''])) {
                (_, _, "") => {}
                ("mountd", "manage-gids", "1" | "t" | "true" | "y" | "yes" | "on") => is_on = true,
                ("mountd", "manage-gids", "0" | "f" | "false" | "n" | "no" | "off") => {
                    is_on = false
                }
                ("mountd", "manage-gids", _) => {
                    report.warn(line, "`manage-gids` is ignored here; expected y or n");
                }
                ("exports", "rootdir", dir) if dir != "/" => {
                    report.warn(line, "`rootdir` is ignored, so exports are served as written");
                }
                (_, "include", _) => report.warn(line, "the file that `include` names is not read"),
                _ => {}
            }
        }
    }
    is_on
}
