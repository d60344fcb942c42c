//! The files that are read beside the one that was named.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::config::report::{Line, Report};
use crate::config::text;

/// It is named after the file, so that servers whose files share a folder do not share exports.
pub(crate) fn drop_in_folder(file: &Path) -> PathBuf {
    file.with_added_extension("d")
}

/// For `/etc/exports`, these are `/etc/exports.d` and `/etc/nfs.conf.d`.
pub(crate) fn further_folders(file: &Path) -> [PathBuf; 2] {
    [drop_in_folder(file), file.with_file_name("nfs.conf.d")]
}

/// The texts of the files in `folder` whose names have `extension`, in the order of their names.
pub(super) fn read_all(folder: &Path, extension: &str, report: &mut Report) -> Vec<(Line, String)> {
    let listed = folder.read_dir().and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
    });
    let mut names = match listed {
        Err(error) if !is_absent(&error) => {
            let whole = report.add_file(folder);
            report.mistake(whole, format!("cannot list the folder: {error}"));
            return Vec::new();
        }
        listed => listed.unwrap_or_default(),
    };
    names.retain(|name| !name.as_bytes().starts_with(b"."));
    names.sort();
    let files = names.into_iter().map(|name| folder.join(name));
    let files = files.filter(|file| file.extension().is_some_and(|end| end == extension));
    files.filter_map(|file| read(&file, report)).collect()
}

/// Names the files that [`read_all`] passes over, but for editors' own.
pub(super) fn warn_of_others(folder: &Path, extension: &str, report: &mut Report) {
    for file in folder.read_dir().into_iter().flatten().flatten() {
        let (name, path) = (file.file_name(), file.path());
        let is_editors = name.as_bytes().starts_with(b".") || name.as_bytes().ends_with(b"~");
        if !is_editors && path.extension().is_none_or(|end| end != extension) {
            report
                .warn(None, format!("{path:?} is not read, since it does not end in .{extension}"));
        }
    }
}

/// The text of `file`, with the line that stands for all of it. It need not exist.
pub(super) fn read(file: &Path, report: &mut Report) -> Option<(Line, String)> {
    let text = match text::read(file) {
        Err(error) if is_absent(&error) || error.kind() == ErrorKind::IsADirectory => return None,
        read => read.and_then(|bytes| text::decode(&bytes).map_err(io::Error::other)),
    };
    let whole = report.add_file(file);
    let text = text.map_err(|error| format!("cannot read the file: {error}"));
    Some((whole, report.accept(whole, text)?))
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
