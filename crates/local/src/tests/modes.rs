//! An ordinary user's files that shut out their owner, where no user namespace can be had.

use std::os::unix::fs::chown;

use pacenfs_os::fs::{Access, PathFd};
use pacenfs_os::identity;
use pacenfs_store::{ByteRange, Error, NewFile};

use super::*;
use crate::abandoned::Topic;
use crate::tree::Tree;

const NOBODY: u32 = 65_534;

/// Makes this thread, and those that it starts, an ordinary user's.
fn leave_root() {
    if rustix::process::geteuid().is_root() {
        identity::set_further_groups(&[]).unwrap();
        identity::set_group(NOBODY).unwrap();
        identity::set_user(NOBODY).unwrap();
    }
}

fn as_user(tuning: Tuning) -> Fixture {
    leave_root();
    without_namespace(Fixture::new(tuning))
}

fn without_namespace(it: Fixture) -> Fixture {
    it.local.tree().modes.namespace.get_or_init(|| None);
    it
}

impl Fixture {
    async fn chmod(&self, file: FileId, mode: u32) {
        self.local.set_attributes(&self.caller, file, &with_mode(mode)).await.unwrap();
    }

    fn change_time(&self, relative: &str) -> (i64, i64) {
        fs::metadata(self.path(relative)).map(|it| (it.ctime(), it.ctime_nsec())).unwrap()
    }
}

/// Longer than a tick of the clock that stamps files.
async fn tick() {
    tokio::time::sleep(Duration::from_millis(30)).await;
}

#[tokio::test]
async fn an_ordinary_user_uses_its_files_whatever_mode_a_client_gave_them() {
    let it = as_user(usual());
    assert_eq!(it.local.capabilities().acts_as.unwrap().uid, rustix::process::geteuid().as_raw());
    let (file, dir) = (it.planted("d/f").await, it.id("d").await);
    it.chmod(file, 0).await;
    it.chmod(dir, 0o100).await;
    it.local.commit(&it.caller, file, ByteRange::ALL).await.unwrap();
    it.local.commit(&it.caller, dir, ByteRange::ALL).await.unwrap();
    it.write(file, 0, b"new data").await.unwrap();
    it.resize(file, 3).await;
    assert_eq!(it.text(file).await, "new");
    assert_eq!((it.mode_on_disk("d"), it.mode_on_disk("d/f")), (0o100, 0));
    it.chmod_on_disk("d", 0o700);
}

#[tokio::test]
async fn an_ordinary_user_fills_a_clients_read_only_directories_also_after_a_restart() {
    let it = as_user(usual());
    let (file, dir) = (it.planted("d/f").await, it.id("d").await);
    it.chmod(dir, 0o500).await;
    let inner =
        it.local.create(&it.caller, dir, &name("e"), NewFile::Directory, &with_mode(0o555)).await;
    it.make(dir, "g", NewFile::Regular).await.unwrap();
    it.local.link(&it.caller, file, inner.unwrap().id, &name("h")).await.unwrap();
    let it = without_namespace(it.restart(|_| {}));
    it.rename((dir, "f"), (dir, "i")).await.unwrap();
    it.rename((dir, "e"), (it.root, "e")).await.unwrap();
    it.remove(dir, "g").await.unwrap();
    assert_eq!((it.mode_on_disk("d"), it.mode_on_disk("e")), (0o500, 0o555));
    assert_eq!((it.id("e/h").await, it.id("d/i").await), (file, file));
    ["d", "e"].into_iter().for_each(|dir| it.chmod_on_disk(dir, 0o700));
}

#[tokio::test]
async fn ids_work_below_the_directories_that_a_client_has_closed() {
    let it = as_user(Tuning { absence: FOR_EVER, ..distrustful() });
    let file = it.planted("d/e/f").await;
    it.chmod(it.id("d/e").await, 0o600).await;
    it.chmod(it.id("d").await, 0).await;
    it.write(file, 0, b"D").await.unwrap();
    it.local.commit(&it.caller, file, ByteRange::ALL).await.unwrap();
    assert_eq!(it.text(file).await, "D/e/f");
    for (dir, mode) in [("d", 0), ("d/e", 0o600)] {
        assert_eq!(it.mode_on_disk(dir), mode);
        it.chmod_on_disk(dir, 0o700);
    }
}

#[tokio::test]
async fn looking_changes_no_mode_that_is_not_a_clients() {
    let it = as_user(usual());
    let (file, dir) = (it.planted("f").await, it.make(it.root, "d", NewFile::Directory).await);
    let dir = dir.unwrap();
    ["f", "d"].into_iter().for_each(|path| it.chmod_on_disk(path, 0));
    let (before, ()) = (["f", "d"].map(|path| it.change_time(path)), tick().await);
    let it = without_namespace(it.restart(|_| {}));
    assert_eq!(it.local.read(&it.caller, file, 0, 1).await, Err(Error::AccessDenied));
    assert_eq!(it.local.lookup(&it.caller, dir, &name("x")).await, Err(Error::AccessDenied));
    it.local.commit(&it.caller, file, ByteRange::ALL).await.unwrap();
    assert_eq!(["f", "d"].map(|path| it.change_time(path)), before);
    it.chmod_on_disk("d", 0o700);
}

#[tokio::test]
async fn a_directory_whose_mode_another_program_has_set_is_left_alone() {
    let it = as_user(usual());
    let dir = it.make(it.root, "d", NewFile::Directory).await.unwrap();
    it.chmod(dir, 0o555).await;
    tick().await;
    for mode in [0o500, 0o555] {
        it.chmod_on_disk("d", mode);
        assert_eq!(it.make(dir, "f", NewFile::Regular).await, Err(Error::AccessDenied));
    }
}

#[tokio::test]
async fn a_mode_that_is_set_during_a_loan_stays() {
    let it = as_user(usual());
    it.chmod(it.root, 0o555).await;
    let Tree { modes, root, .. } = it.local.tree();
    let root = &root.open().unwrap().node;
    let change = || root.fd.make_directory(b"d", 0o700).map(|()| it.chmod_on_disk("", 0o700));
    modes.changing(&[&root.fd], change).unwrap();
    assert_eq!(it.mode_on_disk(""), 0o700);
}

#[tokio::test]
async fn lent_bits_are_never_seen_and_never_undo_a_clients_change() {
    let it = as_user(retentive());
    let file = it.planted("f").await;
    it.chmod(file, 0).await;
    let borrow = async {
        loop {
            let node = it.local.node(file).await.unwrap();
            let open = move |tree: &Tree| {
                Ok((0..20).try_for_each(|_| tree.modes.open(&node.fd, Access::Read).map(drop))?)
            };
            it.local.read_off_thread(Topic::of(file), open).await.unwrap();
        }
    };
    let watch = async {
        for mode in (0..200).map(|n| n % 8) {
            it.chmod(file, mode).await;
            for _ in 0..20 {
                assert_eq!(it.stat(file).await.mode, mode);
            }
        }
    };
    tokio::select! {
        () = borrow => {}
        () = watch => {}
    }
}

#[tokio::test]
async fn the_next_start_takes_back_what_a_crash_left_on_loan() {
    let it = as_user(usual());
    let (state, record) = (it.top.path().join("state"), std::cell::OnceCell::new());
    it.plant("from/moved/f");
    it.plant("to/f");
    let mut nodes = Vec::new();
    for path in ["from", "to", "from/moved"] {
        it.chmod(it.id(path).await, 0o555).await;
        nodes.push(it.local.node(it.id(path).await).await.unwrap());
    }
    let fds: Vec<&PathFd> = nodes.iter().map(|node| &node.fd).collect();
    let rename = || {
        fds[0].rename(b"moved", fds[1], b"moved")?;
        Ok(record.set(fs::read(state.join("lent-modes"))?))
    };
    it.local.tree().modes.changing(&fds, rename).unwrap().unwrap();
    assert_eq!(fs::read(state.join("lent-modes")).unwrap(), b"");

    // The disk as it was at that moment, but for a mode that its user has set since.
    fs::write(state.join("lent-modes"), record.get().unwrap()).unwrap();
    let paths = ["from", "to", "to/moved"];
    paths.iter().zip([0o750, 0o755, 0o755]).for_each(|(path, mode)| it.chmod_on_disk(path, mode));
    let it = it.restart(|_| {});
    assert_eq!(paths.map(|path| it.mode_on_disk(path)), [0o750, 0o555, 0o555]);
    assert_eq!(fs::read(state.join("lent-modes")).unwrap(), b"");
    paths.into_iter().for_each(|path| it.chmod_on_disk(path, 0o700));
}

#[tokio::test]
#[ignore = "needs root"]
async fn set_group_id_of_a_strangers_group_is_never_lost() {
    let top = tempfile::tempdir().unwrap();
    let (export, modes) =
        (top.path().join("export"), [("shut", 0o2555), ("open", 0o2777), ("f", 0o2111)]);
    ["shut", "open"].iter().for_each(|dir| fs::create_dir_all(export.join(dir)).unwrap());
    fs::write(export.join("f"), "data").unwrap();
    for (path, mode) in modes.into_iter().chain([("", 0o755), ("..", 0o755)]) {
        chown(export.join(path), Some(NOBODY), Some(777)).unwrap();
        fs::set_permissions(export.join(path), fs::Permissions::from_mode(mode)).unwrap();
    }
    leave_root();
    let it = without_namespace(Fixture::within(top, LocalConfig::default(), usual()));
    assert_eq!(it.make(it.id("shut").await, "f", NewFile::Regular).await, Err(Error::AccessDenied));
    assert_eq!(it.write(it.id("f").await, 0, b"x").await, Err(Error::AccessDenied));
    let (open, all) = (it.id("open").await, with_mode(0o777));
    let made = it.local.create(&it.caller, open, &name("d"), NewFile::Directory, &all).await;
    assert_eq!(made.unwrap().mode & 0o2700, 0o2700);
    assert_eq!(modes.map(|(path, _)| (path, it.mode_on_disk(path))), modes);
}
