//! Reads the format of `/etc/exports`, with the meaning that exports(5) gives it.

pub(super) mod options;
#[cfg(test)]
mod tests;
mod words;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use self::options::InForce;
use self::words::Word;
use super::export::{ClientRule, ExportConfig, Source, is_plain, resolve_existing};
use super::hosts::Hosts;
use super::report::{Line, Report};

/// The entries that name one directory make one export.
pub(super) fn parse(text: &str, report: &mut Report) -> Vec<ExportConfig> {
    let (mut all, mut positions) = (Vec::new(), HashMap::new());
    for entry in words::entries(text, report) {
        let [first, rest @ ..] = entry.as_slice() else { continue };
        let Some(dir) = report.accept(first.line, directory(first)) else { continue };
        let at = *positions.entry(resolve_existing(dir)).or_insert_with(|| {
            let export = ExportConfig::new(Some(first.line), Source::Directory(dir.into()));
            all.push(ExportConfig { defaults: InForce::default().options(), ..export });
            all.len() - 1
        });
        if all[at].directory() != Some(dir) && is_plain(dir) {
            all[at].mount_as.push(dir.into());
        }
        all[at].read_clients(first.line, rest, report);
        all[at].rules.sort_by_key(|rule| rule.hosts.precedence());
    }
    all
}

fn directory(word: &Word) -> Result<&Path, String> {
    let path = Path::new(OsStr::from_bytes(&word.bytes));
    if !path.is_absolute() {
        return Err(format!(
            "expected an absolute path, not {path:?}; to go on with the line above, end it with \\"
        ));
    }
    Ok(path)
}

impl ExportConfig {
    /// Reads what follows the path in one entry.
    fn read_clients(&mut self, line: Line, words: &[Word], report: &mut Report) {
        let mut defaults = InForce::default();
        let is_defaults = |word: &Word| word.bytes.starts_with(b"-");
        for word in words {
            let text = String::from_utf8_lossy(&word.bytes);
            match text.strip_prefix('-') {
                Some(list) => defaults.apply(list, word.line, report),
                None => self.read_client(&text, defaults.clone(), word.line, report),
            }
        }
        if words.iter().all(is_defaults) {
            let dir = self.name();
            report.warn(line, format!("{dir:?} has no client named, so it is served to anyone"));
            self.add(Hosts::Anyone, &defaults, line, report);
        } else if let Some(last) = words.last().filter(|last| is_defaults(last)) {
            report.mistake(
                last.line,
                "options after a dash are for the clients that follow, and none does",
            );
        }
    }

    /// Reads `client`, `client(options)` or `(options)`.
    fn read_client(&mut self, word: &str, mut in_force: InForce, line: Line, report: &mut Report) {
        let (client, list) = word.split_once('(').unwrap_or((word, ")"));
        let Some(list) = list.strip_suffix(')').filter(|list| !list.contains(['(', ')'])) else {
            let cause = "expected CLIENT(OPTION,OPTION), with no space inside and one after it";
            return report.mistake(line, format!("bad option list in {word:?}: {cause}"));
        };
        in_force.apply(list, line, report);
        let hosts = if word.starts_with('(') {
            let dir = self.name();
            let warning = format!(
                "{word} follows a space, so it opens {dir:?} to anyone, and is not for the client \
                 before it; remove the space, or write *{word}"
            );
            report.warn(line, warning);
            Ok(Hosts::Anyone)
        } else {
            Hosts::parse(client)
        };
        if let Some(hosts) = report.accept(line, hosts) {
            self.add(hosts, &in_force, line, report);
        }
    }

    fn add(&mut self, hosts: Hosts, in_force: &InForce, line: Line, report: &mut Report) {
        report.accept(line, in_force.check_security());
        self.rules.push(ClientRule { line: Some(line), hosts, options: in_force.options() });
        if let Some(path) = &in_force.mount_point {
            let path = if path.is_absolute() { path } else { &self.name() };
            if !self.mount_points.contains(path) {
                self.mount_points.push(path.clone());
            }
        }
    }
}

/// exportfs also reads `/etc/exports.d/*.exports`.
pub(super) fn warn_of_further_files(file: &Path, report: &mut Report) {
    let folder = file.with_added_extension("d");
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    if entries.any(|entry| entry.path().extension().is_some_and(|end| end == "exports")) {
        report.warn(
            None,
            format!("the files in {folder:?} are not read; add their lines to this one"),
        );
    }
}
