//! Which version of handles an export gives to new mounts. To a client, a file with two handles is
//! two files, so this is decided once and kept in the state folder.

use pacenfs_local::LocalStore;
use pacenfs_os::mounts::MountTable;
use pacenfs_store::Store;

use super::handle::HandleVersion::{self, InodeIds, UniqueIds};
use super::state_folder::StateFolder;

const FILE_NAME: &str = "handle-version";

/// `is_new_key` if no client can have a handle yet. This may block.
pub(super) fn settle(
    store: &dyn Store,
    folder: Option<&StateFolder>,
    is_new_key: bool,
) -> HandleVersion {
    let Some(local) = store.as_local().and_then(|it| it.downcast_ref::<LocalStore>()) else {
        return InodeIds;
    };
    let Some(folder) = folder else { return choose(local, is_new_key) };
    if let Some(kept) = folder.peek(FILE_NAME).ok().flatten().filter(|_| !is_new_key) {
        if let Some(version) = [InodeIds, UniqueIds].into_iter().find(|&it| contents(it) == kept) {
            folder.keep(FILE_NAME, kept);
            return version;
        }
        let path = folder.path().join(FILE_NAME);
        tracing::warn!("{path:?} is damaged, or from a newer pacenfs; remove it");
        return choose(local, false);
    }
    let version = choose(local, is_new_key);
    if folder.is_held()
        && let Err(error) = folder.replace(FILE_NAME, contents(version))
    {
        tracing::warn!("cannot write {:?}: {error}", folder.path().join(FILE_NAME));
    }
    version
}

/// Clients of an earlier release have the older version, so that stays wherever it does as well.
fn choose(local: &LocalStore, is_new_key: bool) -> HandleVersion {
    let has_mounts = || {
        let root = local.known_location(local.root());
        root.is_some_and(|root| MountTable::current().is_ok_and(|it| it.has_mounts_in(&root.path)))
    };
    if is_new_key || local.has_subvolumes() || has_mounts() { UniqueIds } else { InodeIds }
}

fn contents(version: HandleVersion) -> Vec<u8> {
    format!("pacenfs handle version, format 1\n{}\n", version as u8).into()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_first_choice_is_kept_in_format_1() {
        let (files, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (store, path) = (LocalStore::open(files.path()).unwrap(), state.path().join(FILE_NAME));
        let start = |is_new_key| {
            let folder = StateFolder::new(state.path().into());
            folder.claim().unwrap();
            settle(&store, Some(&folder), is_new_key)
        };
        assert_eq!(start(false) == UniqueIds, store.has_subvolumes());
        fs::write(&path, "pacenfs handle version, format 1\n1\n").unwrap();
        assert_eq!([false, true, false].map(start), [InodeIds, UniqueIds, UniqueIds]);
        assert_eq!(fs::read_to_string(&path).unwrap(), "pacenfs handle version, format 1\n2\n");
    }
}
