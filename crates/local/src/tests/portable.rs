//! What the fallbacks must get right in a way of their own.

use std::num::NonZeroU32;

use pacenfs_os::fs::{Access, PathFd, sync_by_mapping};
use pacenfs_store::{Error, NewFile};

use super::*;
use crate::RangeSync;

#[tokio::test]
async fn a_file_that_cannot_be_held_is_found_again_after_a_rename() {
    let it = Fixture::new(retentive());
    let link = it.make(it.root, "l", NewFile::Symlink(b"first")).await.unwrap();
    it.rename((it.root, "l"), (it.root, "m")).await.unwrap();
    it.make(it.root, "l", NewFile::Symlink(b"second")).await.unwrap();
    assert_eq!(it.local.read_link(&it.caller, link).await.unwrap(), b"first");
    it.move_on_disk("m", "n");
    it.move_on_disk("l", "m");
    assert_eq!(it.local.read_link(&it.caller, link).await.unwrap(), b"first");
}

#[test]
fn a_path_fd_never_takes_its_names_new_file_for_its_own() {
    let it = Fixture::new(usual());
    it.plant("f");
    std::os::unix::fs::symlink("f", it.path("l")).unwrap();
    let root = PathFd::directory(&it.path("")).unwrap();
    let [file, link] = [b"f", b"l"].map(|name| root.child(name).unwrap());
    for (name, elsewhere) in [("f", "g"), ("l", "m")] {
        it.move_on_disk(name, elsewhere);
        it.plant(name);
    }
    std::io::Write::write_all(&mut file.open(Access::Write).unwrap(), b"x").unwrap();
    assert_eq!(["f", "g"].map(|name| fs::read(it.path(name)).unwrap()), [b"f", b"x"]);
    assert_eq!(Error::from(link.status().unwrap_err()), Error::TryLater);
    assert_eq!(Error::from(root.link(b"h", &file).unwrap_err()), Error::TryLater);
}

#[test]
fn no_sync_of_a_range_stands_in_for_a_full_one() {
    assert!(sync_by_mapping(&tempfile::tempfile().unwrap(), 0, NonZeroU32::MIN).is_err());
    let (dir, config) =
        (tempfile::tempdir().unwrap(), LocalConfig { range_sync: RangeSync::IoUring });
    assert!(LocalStore::open_with(dir.path(), config).is_err());
}
