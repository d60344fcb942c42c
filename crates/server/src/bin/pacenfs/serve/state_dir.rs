//! Where an export's state is kept.

use std::env;
use std::fs::{DirBuilder, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use siphasher::sip::SipHasher24;

use crate::config::resolve_existing;

const MAX_LABEL_LEN: usize = 40;

/// The folder of the directory whose canonical path is `export`, under `root` or the default one.
pub(crate) fn for_export(export: &Path, root: Option<&Path>) -> Result<PathBuf, String> {
    let root = self::root(root)?;
    if resolve_existing(&root) == export {
        return Err(format!(
            "the state directory {root:?} is the export itself, where clients could read or remove \
             its keys; choose another with --state-dir"
        ));
    }
    Ok(root.join(folder_name(export)))
}

/// The state directory: the `chosen` one, or else the default.
pub(crate) fn root(chosen: Option<&Path>) -> Result<PathBuf, String> {
    let unset = "neither XDG_STATE_HOME nor HOME is set; choose a state directory with --state-dir";
    Ok(chosen.map(Path::to_path_buf).or_else(default_root).ok_or(unset)?)
}

/// If this fails, so does making a key, and says why.
pub(super) fn make_durably(dir: &Path) {
    if !dir.exists() && DirBuilder::new().recursive(true).mode(0o700).create(dir).is_ok() {
        for folder in resolve_existing(dir).ancestors() {
            File::open(folder).and_then(|folder| folder.sync_all()).ok();
        }
    }
}

fn default_root() -> Option<PathBuf> {
    // The XDG specification has relative paths ignored.
    let absolute = |path: Option<PathBuf>| path.filter(|path| path.is_absolute());
    let state_home = absolute(env::var_os("XDG_STATE_HOME").map(PathBuf::from));
    Some(
        state_home
            .or_else(|| Some(absolute(env::home_dir())?.join(".local/state")))?
            .join("pacenfs"),
    )
}

/// A label for people, and a hash of the whole path. Changing either would lose every stored key.
fn folder_name(export: &Path) -> String {
    let name = export.file_name().map_or(&b"root"[..], OsStrExt::as_bytes);
    let plain = |&byte: &u8| if byte.is_ascii_alphanumeric() { char::from(byte) } else { '_' };
    let label: String = name.iter().take(MAX_LABEL_LEN).map(plain).collect();
    format!("{label}-{:016x}", SipHasher24::new().hash(export.as_os_str().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_export_keeps_its_folder() {
        assert_eq!(folder_name(Path::new("/srv/my files")), "my_files-4a298172cc82fc14");
        assert_eq!(folder_name(Path::new("/")), "root-cd10604b09278987");
    }

    #[test]
    fn the_export_itself_is_refused_as_the_state_directory_even_through_a_link() {
        let scratch = tempfile::tempdir().unwrap();
        let base = scratch.path().canonicalize().unwrap();
        let export = base.join("export");
        std::fs::create_dir(&export).unwrap();
        std::os::unix::fs::symlink(&export, base.join("link")).unwrap();
        for inside in ["export", "link"] {
            assert!(for_export(&export, Some(&base.join(inside))).is_err(), "{inside}");
        }
        let inside = base.join("export/state");
        assert!(for_export(&export, Some(&inside)).unwrap().starts_with(inside));
    }
}
