//! A served directory, as its other users on the server see it.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use pacenfs_xdr::nfs::*;
use support::Transport::Tcp;
use support::{Account, Client, Fh, Process, User, mode, wait_until};
use tempfile::TempDir;

use crate::permissions::{ownership, write_like_git};
use crate::site::{Backend, LONG_AGO, Site, backdate, owned};

#[test]
fn attributes_and_names_are_those_on_the_disk() {
    let site = Site::new(Backend::Local);
    let (nfs, name) = (site.client(), b"caf\xe9");
    let file = nfs.put(site.root, name, [1; 10_000]);
    nfs.commit(file, 0, 0).unwrap();
    let attr = backdate(&nfs, file);
    let disk = fs::metadata(site.path(OsStr::from_bytes(name))).unwrap();
    assert_eq!(
        (attr.fileid, attr.size, attr.used, attr.uid, attr.gid, attr.mode),
        (disk.ino(), disk.len(), disk.blocks() * 512, disk.uid(), disk.gid(), disk.mode() & 0o7777)
    );
    let time = |seconds, nanos| Time { seconds: seconds as u32, nanoseconds: nanos as u32 };
    assert_eq!(time(disk.mtime(), disk.mtime_nsec()), LONG_AGO);
    assert_eq!(time(disk.ctime(), disk.ctime_nsec()), attr.ctime);
}

#[test]
fn changes_made_on_the_disk_show_at_once() {
    let site = Site::new(Backend::Local);
    let nfs = site.client();
    let file = nfs.put(site.root, "file", "old");
    nfs.contents(file).unwrap();
    fs::write(site.path("file"), "longer").and(fs::write(site.path("new"), "")).unwrap();
    assert_eq!(nfs.contents(file).unwrap(), b"longer");
    assert_eq!(nfs.names(site.root).unwrap(), ["file", "new"]);
    fs::rename(site.path("new"), site.path("file")).unwrap();
    assert_ne!(nfs.lookup(site.root, "file").unwrap(), file);
    assert_eq!(nfs.getattr(file), Err(Status::Stale));
}

#[test]
fn fsstat_is_that_of_the_file_system() {
    let site = Site::new(Backend::Local);
    let nfs = site.client();
    // Other tests use the same file system, so ask until there is a quiet moment.
    wait_until("FSSTAT agrees with statvfs", || {
        let sent = nfs.fsstat(site.root).unwrap();
        let real = rustix::fs::statvfs(site.path("")).unwrap();
        let bytes = [real.f_blocks, real.f_bfree, real.f_bavail].map(|it| it * real.f_frsize);
        [sent.total_bytes, sent.free_bytes, sent.available_bytes] == bytes
            && [sent.total_files, sent.free_files] == [real.f_files, real.f_ffree]
    });
}

struct Served {
    server: Process,
    dir: TempDir,
    nfs: Client,
    root: Fh,
}

fn serve_as(account: Account) -> Served {
    let dir = account.temp_dir();
    let server = Process::serve(account, [dir.path(), "--no-root-squash".as_ref()]);
    let nfs = server.client(Tcp);
    let root = nfs.mount(dir.path().as_os_str().as_bytes()).unwrap();
    Served { server, dir, nfs, root }
}

fn holds_open(server: &Process, path: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
    let mut targets = descriptors.flatten().filter_map(|fd| fs::read_link(fd.path()).ok());
    targets.any(|target| target.as_os_str().as_bytes().starts_with(path.as_os_str().as_bytes()))
}

#[test]
fn no_descriptor_keeps_a_deleted_files_space() {
    let Served { server, dir, nfs, root } = &serve_as(Account::ordinary());
    let path = |name| dir.path().canonicalize().unwrap().join(name);
    let names = ["removed", "replaced", "removed on the disk"];
    for name in names {
        nfs.contents(nfs.put(*root, name, "data")).unwrap();
    }
    nfs.remove(*root, "removed").unwrap();
    nfs.create(*root, "new").and(nfs.rename(root.at("new"), root.at("replaced"))).unwrap();
    fs::remove_file(path("removed on the disk")).unwrap();
    for name in ["removed (deleted)", "replaced (deleted)", "removed on the disk (deleted)"] {
        wait_until("the server closes the file", || !holds_open(server, &path(name)));
    }
}

#[test]
fn a_program_copied_in_soon_runs_on_the_server() {
    let Served { dir, nfs, root, .. } = &serve_as(Account::ordinary());
    for (name, commits) in [("committed", true), ("never committed", false)] {
        let program = nfs.create_as(*root, name, CreateHow::Guarded { attr: mode(0o755) }).unwrap();
        nfs.write(program, 0, "#!/bin/sh\nexit 7\n").unwrap();
        if commits {
            nfs.commit(program, 0, 0).unwrap();
        }
        wait_until("the program is no longer busy", || {
            // A client that keeps looking at the file must not keep it open for writing.
            nfs.contents(program).unwrap();
            match Command::new(dir.path().join(name)).status() {
                Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => false,
                status => status.unwrap().code() == Some(7),
            }
        });
    }
}

#[test]
fn an_ordinary_users_server_acts_as_that_user_and_lets_chown_pass() {
    let account = Account::ordinary();
    let top = account.temp_dir();
    let server = Process::serve(account, [top.path(), "--allow=127.0.0.1".as_ref()]);
    let root = server.client(Tcp).mount(top.path().as_os_str().as_bytes()).unwrap();
    for (index, user) in [User::root(), User::new(7, 8), User::none()].into_iter().enumerate() {
        let nfs = server.client(Tcp).acting_as(user);
        let dir = nfs.mkdir(root, index.to_string()).unwrap();
        write_like_git(&nfs, dir);
        let file = nfs.create(dir, "copied").unwrap();
        assert_eq!(nfs.setattr(file, owned(5, 6, 0o600)).unwrap().after.unwrap().mode, 0o600);
        assert_eq!(ownership(&nfs, file), (account.uid, account.gid));
    }
}

#[test]
fn only_root_fills_a_closed_directory_on_an_ordinary_users_server() {
    let Served { server, root, .. } = &serve_as(Account::ordinary());
    let [nfs, user] = [User::root(), User::new(7, 8)].map(|it| server.client(Tcp).acting_as(it));
    let dir = nfs.mkdir(*root, "closed").unwrap();
    nfs.setattr(dir, mode(0o400)).unwrap();
    assert_eq!(nfs.access(dir, access::LOOKUP), Ok(access::LOOKUP));
    let file = nfs.put(dir, "file", "data");
    assert_eq!(nfs.lookup(dir, "file"), Ok(file));
    assert_eq!(user.lookup(dir, "file"), Err(Status::Access));
    assert_eq!(user.create(dir, "other"), Err(Status::Access));
    nfs.remove(dir, "file").unwrap();
    assert_eq!(nfs.getattr(dir).unwrap().mode, 0o400);
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_users_server_writes_a_file_that_it_may_not_read() {
    let Served { dir, nfs, root, .. } = &serve_as(Account::ordinary());
    let path = dir.path().join("drop box");
    fs::write(&path, "").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o622)).unwrap();
    let file = nfs.lookup(*root, "drop box").unwrap();
    nfs.write(file, 0, "data").and(nfs.commit(file, 0, 4)).unwrap();
    assert_eq!(nfs.contents(file), Err(Status::Access));
    assert_eq!(fs::read(path).unwrap(), b"data");
}

#[test]
fn the_owner_writes_a_read_only_file_after_an_ordinary_users_server_restarts() {
    let Served { server, nfs, root, dir: _dir } = serve_as(Account::ordinary());
    let file = nfs.create_as(root, "file", CreateHow::Guarded { attr: mode(0o444) }).unwrap();
    let server = server.restart();
    let nfs = server.client(Tcp);
    assert_eq!(nfs.write(file, 0, "data").unwrap().wcc.after.unwrap().mode, 0o444);
    assert_eq!(nfs.contents(file).unwrap(), b"data");
}
