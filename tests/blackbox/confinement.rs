//! Landlock, and the identities of a root server's threads.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use pacenfs_xdr::nfs::{CreateHow, Stable};
use support::Transport::Tcp;
use support::*;

use crate::config_support::Site;

const A: &str = "landlock = true\n[[export]]\npath = 'a'\nmount_as = '/a'\n";

/// One field of each of the server's threads.
fn of_threads(server: &Process, field: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten();
    let statuses = threads.filter_map(|it| fs::read_to_string(it.path().join("status")).ok());
    let value = |status: String| {
        Some(status.lines().find_map(|line| line.strip_prefix(field))?.trim().into())
    };
    statuses.filter_map(value).collect()
}

/// `None` where there is no Landlock, which the server must then say. The guest always has it.
fn confined(site: &Site) -> Option<Process> {
    let mut command = Account::current().pacenfs();
    command.args(["serve", "--listen", "127.0.0.1:0", "--state-dir", &site.path("state")]);
    command.arg("--config").arg(site.file());
    let mut server = Process::spawn(command);
    wait_until("it serves or exits", || !server.is_running() || server.stdout().contains('\n'));
    if server.is_running() {
        return Some(server);
    }
    let cause = if IS_PORTABLE { "only Linux has it" } else { "needs Linux 5.19" };
    assert!(server.stderr().contains(cause));
    assert_eq!(server.wait().code(), Some(1));
    None
}

#[test]
fn under_landlock_every_kind_of_change_works_and_every_thread_is_bound() {
    let site = Site::new(Account::current(), A);
    let Some(server) = confined(&site) else { return };
    let nfs = server.client(Tcp);
    let root = nfs.mount("/a").unwrap();
    let (dir, file) = (nfs.mkdir(root, "dir").unwrap(), nfs.put(root, "file", "data"));
    nfs.create_as(dir, "exclusive", CreateHow::Exclusive { verifier: Default::default() }).unwrap();
    nfs.symlink(dir, "symlink", "file").unwrap();
    nfs.link(file, dir, "link").unwrap();
    nfs.rename(root.at("file"), dir.at("moved")).unwrap();
    nfs.setattr(file, size(2)).unwrap();
    nfs.write_as(file, 2, b"y", Stable::FileSync).unwrap();
    nfs.remove(dir, "link").unwrap();
    assert_eq!(nfs.names(dir).unwrap().len(), 3);
    assert_eq!(nfs.contents(file).unwrap(), b"day");
    // The kernel does not show Landlock itself, but this is set and inherited together with it.
    let bound = of_threads(&server, "NoNewPrivs:");
    assert!(bound.len() > 3 && bound.iter().all(|flag| flag == "1"), "{bound:?}");
}

#[test]
fn under_landlock_a_reload_can_narrow_but_says_that_widening_needs_a_restart() {
    let site = Site::new(Account::current(), A);
    let Some(mut server) = confined(&site) else { return };
    let nfs = server.client(Tcp);
    for wider in ["[[export]]\npath = 'b'\nmount_as = '/b'\n", "look_up_groups = true\n"] {
        let log = site.reload(&mut server, &format!("{A}{wider}"));
        assert!(log.contains("needs a restart") && log.contains("stays in force"), "{log}");
        assert!(nfs.mount("/a").is_ok() && nfs.mount("/b").is_err());
    }
    site.add_directory("a/inner");
    // As an editor saves it.
    fs::remove_file(site.file()).unwrap();
    let log = site.reload(&mut server, &A.replace("'a'", "'a/inner'"));
    nfs.create(nfs.mount("/a").expect(&log), "file").unwrap();
    assert!(fs::exists(site.path("a/inner/file")).unwrap());
}

#[test]
fn under_landlock_a_linked_configuration_may_move_within_its_folder_and_is_unread_outside() {
    let [site, elsewhere] = [(); 2].map(|()| Site::new(Account::current(), A));
    let text = A.replace("'a'", "'$D/a'");
    let link_to = |target: &str| {
        fs::remove_file(site.file()).unwrap();
        symlink(target, site.file()).unwrap();
        site.write(&text);
    };
    ["first", "second"].into_iter().for_each(|version| site.add_directory(version));
    link_to("first/file");
    let Some(mut server) = confined(&site) else { return };

    link_to("second/file");
    let log = site.reload(&mut server, &text.replace("'/a'", "'/b'"));
    server.client(Tcp).mount("/b").expect(&log);

    link_to(&elsewhere.path("file"));
    let log = site.reload(&mut server, &text);
    assert!(log.contains("Permission denied") && log.contains("needs a restart"), "{log}");
}

#[test]
#[ignore = "needs root"]
fn users_who_call_at_once_each_own_their_files_and_no_thread_stays_theirs() {
    assert!(is_root(), "this test needs root");
    let site = Site::new(Account::current(), "[[export]]\npath = 'a'\nmount_as = '/a'\n");
    let server = site.serve(&["--no-root-squash"]);
    let root = server.client(Tcp).mount("/a").unwrap();
    let identities = || {
        ["Uid:", "Gid:", "Groups:"].map(|field| {
            let mut values = of_threads(&server, field);
            values.dedup();
            values
        })
    };
    let at_start = identities();
    std::thread::scope(|scope| {
        for uid in [0, 1001, 1002, 1003] {
            let (site, gid) = (&site, 2 * uid);
            let nfs = server.client(Tcp).acting_as(User::with_groups(uid, gid, &[uid + 7]));
            scope.spawn(move || {
                for name in (0..40).map(|number| format!("{uid}-{number}")) {
                    nfs.put(root, &name, "data");
                    let made = fs::metadata(site.path(&format!("a/{name}"))).unwrap();
                    assert_eq!((made.uid(), made.gid()), (uid, gid));
                }
            });
        }
    });
    wait_until("every thread is the server's again", || identities() == at_start);
}

#[test]
fn under_landlock_even_an_unsynced_changes_reply_survives_a_kill() {
    let site = Site::new(Account::current(), &format!("{A}sync = false\n"));
    let Some(server) = confined(&site) else { return };
    let nfs = server.client(Tcp);
    let root = nfs.mount("/a").unwrap();
    let call = nfs.prepare(&pacenfs_xdr::nfs::MkDirArgs { at: root.at("dir"), attr: mode(0o755) });
    let (first, source) = (nfs.exchange(&call), nfs.abort());
    drop(server);
    let server = confined(&site).unwrap();
    assert_eq!(Client::connect_from(source, server.addr(), Tcp).exchange(&call), first);
}
