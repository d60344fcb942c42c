//! File systems that decide more than the mode says, and modes that a server without root keeps.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use pacenfs::store::{self, *};
use pacenfs_xdr::nfs::access::{EXTEND, MODIFY, READ};
use pacenfs_xdr::nfs::{self, CreateHow, SetAttr, Status};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use support::Transport::Tcp;
use support::{Account, Process, TestServer, User, mode, size};

use crate::site::{Backend, MEMORY_LIMIT, Site, owned};

/// Like FAT, it gives every file one owner and one mode.
struct OneOwner(MemoryStore);

#[async_trait]
impl Wrapper for OneOwner {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    async fn create(
        &self,
        _: &Caller,
        dir: FileId,
        name: &Name,
        file: NewFile<'_>,
        initial: &SetAttributes,
    ) -> store::Result<Attributes> {
        let mut initial = *initial;
        initial.mode = Some(0o777);
        self.0.create(&Caller::new(2000, 2000), dir, name, file, &initial).await
    }
}

#[test]
fn an_exclusive_create_can_be_finished_where_the_new_file_is_anothers() {
    let server = TestServer::of(OneOwner(MemoryStore::new(MEMORY_LIMIT)));
    let (admin, root) = server.mounted(Tcp);
    let dir = admin.mkdir(root, "open").unwrap();
    let [maker, other] = [7, 8].map(|uid| server.client(Tcp).acting_as(User::new(uid, uid)));
    let how = CreateHow::Exclusive { verifier: [1; 8] };
    let [file, given] = ["file", "given"].map(|name| maker.create_as(dir, name, how).unwrap());
    let now = nfs::SetTime::Server;
    let finish = SetAttr { atime: now, mtime: now, ..mode(0o644) };

    assert_eq!(other.setattr(file, finish), Err(Status::Perm));
    let after = maker.setattr(file, finish).unwrap().after.unwrap();
    assert_eq!((after.uid, after.mode), (2000, 0o777));
    assert!(after.mtime.seconds.abs_diff(after.ctime.seconds) <= 1, "the verifier is gone");
    assert_eq!(maker.setattr(file, mode(0o600)), Err(Status::Perm));
    assert_eq!(maker.setattr(given, owned(7, 7, 0o644)), Err(Status::Perm));
}

/// Puts back the file's flags on drop, so that it can be removed.
struct Flagged(fs::File, IFlags);

impl Drop for Flagged {
    fn drop(&mut self) {
        ioctl_setflags(&self.0, self.1).ok();
    }
}

#[test]
#[ignore = "needs root"]
fn no_one_may_write_an_immutable_or_append_only_file_that_the_server_has_open() {
    if support::IS_PORTABLE {
        return;
    }
    let site = Site::new(Backend::Local);
    let callers = [site.client(), site.user(7, 7), site.user(8, 8)];
    for (name, flag) in [("immutable", IFlags::IMMUTABLE), ("append-only", IFlags::APPEND)] {
        let file = site.client().put(site.root, name, "data");
        site.client().setattr(file, owned(7, 7, 0o666)).unwrap();
        let all = READ | MODIFY | EXTEND;
        callers.iter().for_each(|nfs| assert_eq!(nfs.access(file, all), Ok(all)));
        let on_disk = fs::File::open(site.path(name)).unwrap();
        let before = ioctl_getflags(&on_disk).unwrap();
        ioctl_setflags(&on_disk, before | flag).unwrap();
        let _restores = Flagged(on_disk, before);
        for nfs in &callers {
            assert_eq!(nfs.access(file, all), Ok(READ), "{name}");
            assert_eq!(nfs.write(file, 0, "new").err(), Some(Status::Perm), "{name}");
            assert_eq!(nfs.setattr(file, size(0)), Err(Status::Perm), "{name}");
            assert_eq!(nfs.contents(file).unwrap(), b"data");
        }
    }
}

#[test]
fn an_ordinary_users_server_that_is_killed_at_work_leaves_a_read_only_directory_so() {
    let account = Account::ordinary();
    let top = account.temp_dir();
    let mut server = Process::serve(account, [top.path()]);
    let root = server.client(Tcp).mount(top.path().as_os_str().as_bytes()).unwrap();
    let (dir, path) = (server.client(Tcp).mkdir(root, "dir").unwrap(), top.path().join("dir"));
    for round in 0..10 {
        let nfs = server.client(Tcp).acting_as(User::root());
        nfs.setattr(dir, mode(0o555)).unwrap();
        nfs.create(dir, format!("{round}")).unwrap();
        for index in 0..50 {
            let name = format!("{round}-{index}");
            nfs.start(&nfs::MkDirArgs { at: dir.at(&name), attr: mode(0o755) });
        }
        nfs.receive();
        server = server.restart();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o7777, 0o555);
    }
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}
