//! Reads the format of `/etc/exports`, with the meaning that exports(5) gives it.

mod nfs_conf;
pub(super) mod options;
#[cfg(test)]
mod tests;
mod words;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use self::options::InForce;
use self::words::{Entry, Word};
use super::export::{ClientRule, ExportConfig, Source, is_plain, resolve_existing};
use super::files::{self, further_folders};
use super::hosts::Hosts;
use super::report::{Line, Report};

#[derive(Default)]
struct Parsed {
    exports: Vec<ExportConfig>,
}

/// Reads `text`, which `file` holds, and the files that go with it. The entries that name one
/// directory make one export, and a mistake in them counts against that export alone. One whose
/// export cannot be told counts against the file, since it may hide a stricter rule for any.
pub(super) fn parse(text: &str, file: &Path, report: &mut Report) -> Vec<ExportConfig> {
    let (mut parsed, mut positions) = (Parsed::default(), HashMap::new());
    let [exports_folder, settings_folder] = further_folders(file);
    parsed.read(text, 0, &mut positions, report);
    for (whole, text) in files::read_all(&exports_folder, "exports", report) {
        parsed.read(&text, whole.file, &mut positions, report);
    }
    let look_up_groups = nfs_conf::manages_gids(&settings_folder, report);
    for export in &mut parsed.exports {
        export.rules.sort_by_key(|rule| rule.hosts.precedence());
        export.defaults.look_up_groups = look_up_groups;
        export.rules.iter_mut().for_each(|rule| rule.options.look_up_groups = look_up_groups);
    }
    parsed.exports
}

impl Parsed {
    fn read(
        &mut self,
        text: &str,
        file: usize,
        positions: &mut HashMap<PathBuf, usize>,
        report: &mut Report,
    ) {
        let mut above = None;
        for Entry { words, faults } in words::entries(text, file) {
            let mut at = None;
            let is_mistyped = report.confine(|report| {
                faults.iter().for_each(|(line, cause)| report.mistake(*line, cause));
                let [first, rest @ ..] = words.as_slice() else { return };
                if faults.first().is_some_and(|(line, _)| *line < first.line) {
                    return;
                }
                match directory(first) {
                    Ok(dir) => {
                        let position = *at.insert(self.position(dir, first.line, positions));
                        if faults.is_empty() {
                            self.exports[position].read_clients(first.line, rest, report);
                        }
                    }
                    Err(cause) => {
                        if faults.is_empty() {
                            report.mistake(first.line, cause);
                        }
                        // The line above lacks its backslash, and may be open to anyone without it.
                        at = above.filter(|_| is_no_path(first));
                    }
                }
            });
            match at {
                Some(at) => self.exports[at].is_mistyped |= is_mistyped,
                None => report.escalate(),
            }
            above = at;
        }
    }

    /// Where the export of `dir` is, which is added if it is new.
    fn position(&mut self, dir: &Path, line: Line, known: &mut HashMap<PathBuf, usize>) -> usize {
        let all = &mut self.exports;
        let at = *known.entry(resolve_existing(dir)).or_insert_with(|| {
            all.push(ExportConfig {
                defaults: InForce::default().options(),
                may_be_missing: true,
                ..ExportConfig::new(Some(line), Source::Directory(dir.into()))
            });
            all.len() - 1
        });
        if all[at].directory() != Some(dir) && is_plain(dir) {
            all[at].mount_as.push(dir.into());
        }
        at
    }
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

/// Whether `word` is a client or options. A bare name could be a path that lacks its slash.
fn is_no_path(word: &Word) -> bool {
    let text = String::from_utf8_lossy(&word.bytes);
    let (client, options) = text.split_at(text.find('(').unwrap_or(text.len()));
    match Hosts::parse(client) {
        _ if client.is_empty() || client.starts_with('-') => !text.is_empty(),
        Ok(Hosts::Name(..)) => !options.is_empty(),
        parsed => parsed.is_ok(),
    }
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
        let rule = |options| ClientRule { line: Some(line), hosts: hosts.clone(), options };
        self.rules.extend(in_force.options_by_flavor().into_iter().map(rule));
        if let Some(path) = &in_force.mount_point {
            let path = if path.is_absolute() { path } else { &self.name() };
            if !self.mount_points.contains(path) {
                self.mount_points.push(path.clone());
            }
        }
    }
}
