//! What is to be served, as an export without rules.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use rustix::process::{getegid, geteuid};

use super::state_dir;
use crate::Export;
use crate::cli::Failure;
use crate::store::{Caller, MemoryStore};

const MEMORY_PATH: &str = "/memory";

pub(super) struct Source {
    /// The path to tell people to mount.
    pub path: PathBuf,
    pub export: Export,
}

pub(super) fn directory(dir: &Path, state_root: Option<&Path>) -> Result<Source, Failure> {
    let cannot_serve = |error: io::Error| {
        let remedy = match error.kind() {
            ErrorKind::NotFound => "create it first, or check the path",
            ErrorKind::NotADirectory => "give the directory that holds it",
            ErrorKind::PermissionDenied => "run pacenfs as a user who can read it",
            _ => "check the path and its file system",
        };
        Failure::new(format!("cannot serve {dir:?}: {error}; {remedy}"))
    };
    let path = dir.canonicalize().map_err(cannot_serve)?;
    let store: MemoryStore = Err(ErrorKind::Unsupported.into()).map_err(cannot_serve)?;
    let export = Export::new(&path, store).state_dir(state_dir::for_export(&path, state_root)?);

    // Where DIR is reached through a symbolic link, people know it by the name that they typed.
    let typed = std::path::absolute(dir)
        .ok()
        .filter(|typed| typed.components().all(|part| part != Component::ParentDir));
    let names =
        [Some(&path), typed.as_ref()].into_iter().flatten().filter_map(|path| path.file_name());
    let aliases: Vec<_> =
        names.map(|name| Path::new("/").join(name)).chain(typed.clone()).collect();
    Ok(Source { export: aliases.into_iter().fold(export, Export::alias), path })
}

pub(super) fn memory(size: u64) -> Source {
    let mut export = Export::new(MEMORY_PATH, MemoryStore::new(size));
    // As with a directory, an ordinary user's server acts as that user.
    if !geteuid().is_root() {
        export = export.act_as(Caller::new(geteuid().as_raw(), getegid().as_raw()));
    }
    Source { path: MEMORY_PATH.into(), export }
}
