//! Taking the place of the kernel's server: its files, and what its clients send.

use std::fs;
use std::os::unix::fs::symlink;

use pacenfs_xdr::mount::Status::{Access, Inval, NotDir};
use pacenfs_xdr::nfs::{Cookie, GetAttrArgs, Handle, Node, NullArgs, Status};
use pacenfs_xdr::rpc::Target;
use support::Transport::Tcp;
use support::*;

use crate::config_support::{Site, serve};

const OPEN: &str = "127.0.0.1(rw,insecure,no_root_squash)";
const MISTYPED: &str = "127.0.0.1(ro,insecure,no_subtree,check)";

/// The exit code, and all that it printed.
fn check(site: &Site) -> (Option<i32>, String) {
    let mut command = Account::current().pacenfs();
    command.arg("check").arg(site.file());
    let mut process = Process::spawn(command);
    (process.wait().code(), process.stdout() + &process.stderr())
}

fn wait_for_log(server: &Process, words: &str) {
    wait_until(&format!("the log has {words:?}"), || server.stderr().contains(words));
}

#[test]
fn a_mistyped_export_is_withheld_from_above_too_and_those_around_it_are_served() {
    let text = |inner| format!("$D/a {OPEN}\n$D/a/up/inner {inner}\n$D/a/up/inner/deep {OPEN}");
    let site = Site::new(Account::current(), &text(MISTYPED));
    for dir in ["a/inner", "a/up", "a/up/inner", "a/up/inner/deep", "a/up/inner/plain"] {
        site.add_directory(dir);
    }
    let (code, said) = check(&site);
    assert_eq!(code, Some(1));
    assert!(said.contains("up/inner: withheld") && said.contains("file:2: unknown"), "{said}");

    let mut server = site.serve(&[]);
    wait_for_log(&server, "up/inner\" until its line is mended");
    let nfs = server.client(Tcp);
    let mount = |path| nfs.mount(site.path(path));
    assert_eq!(["a/up/inner", "a/up/inner/plain"].map(mount), [Err(Access); 2]);
    assert!(mount("a/up/inner/deep").is_ok() && mount("a/inner").is_ok());
    let (outer, up) = (mount("a").unwrap(), mount("a/up").unwrap());
    assert_eq!(nfs.lookup(up, "inner"), Err(Status::Access));
    let (listed, _) = nfs.readdirplus(up, Cookie(0), 4096).unwrap();
    assert_eq!(listed.iter().find(|entry| entry.name == b"inner").unwrap().handle, None);
    assert!(nfs.rename(up.at("inner"), up.at("moved")).is_err());
    assert!(nfs.rename(outer.at("up"), outer.at("moved")).is_err());

    site.reload(&mut server, &text(OPEN));
    assert!(mount("a/up/inner").is_ok() && nfs.lookup(up, "inner").is_ok());
}

#[test]
fn at_a_reload_a_mistyped_export_keeps_its_old_rules() {
    let (site, mut server) = serve(&format!("$D/a {OPEN}"));
    let nfs = server.client(Tcp);
    let root = nfs.mount(site.path("a")).unwrap();
    for name in ["first", "second"] {
        let log = site.reload(&mut server, &format!("$D/a {MISTYPED}\n$D/b {OPEN}"));
        assert!(log.contains("unknown option") && log.contains("keeps its old rules"), "{log}");
        assert!(nfs.create(root, name).is_ok() && nfs.mount(site.path("b")).is_ok());
    }
    let log = site.reload(&mut server, &format!("\"$D/a {OPEN}\n$D/b {OPEN}"));
    assert!(log.contains("did not reload") && nfs.create(root, "third").is_ok(), "{log}");
}

#[test]
fn a_missing_folder_is_served_when_it_appears() {
    let (site, server) = serve(&format!("$D/late {OPEN}\n$D/a {OPEN}"));
    let (code, said) = check(&site);
    assert!(code == Some(0) && said.contains("late\" would be withheld"), "{said}");
    wait_for_log(&server, "file:1: cannot serve");
    let nfs = server.client(Tcp);
    assert!(nfs.mount(site.path("a")).is_ok());
    assert_eq!(nfs.mount(site.path("late")), Err(Access));
    site.add_directory("late");
    wait_for_log(&server, "now that it is there");
    nfs.create(nfs.mount(site.path("late")).unwrap(), "file").unwrap();
}

#[test]
fn no_client_can_make_a_missing_export_or_the_way_to_it() {
    let site = Site::new(Account::current(), "");
    site.add_directory("a/up");
    site.write(&["a", "a/late", "a/up/way/late"].map(|dir| format!("$D/{dir} {OPEN}\n")).concat());
    let server = site.serve(&[]);
    let nfs = server.client(Tcp);
    let (top, up) = (nfs.mount(site.path("a")).unwrap(), nfs.mount(site.path("a/up")).unwrap());
    let file = nfs.create(top, "file").unwrap();
    nfs.mkdir(top, "way").unwrap();
    for (dir, name) in [(top, "late"), (top, "LATE"), (up, "way"), (up, "Way")] {
        let outcomes = [
            nfs.symlink(dir, name, site.path("b")).map(drop),
            nfs.mkdir(dir, name).map(drop),
            nfs.create(dir, name).map(drop),
            nfs.mknod(dir, name, Node::Fifo { attr: mode(0o600) }).map(drop),
            nfs.link(file, dir, name),
            nfs.rename(top.at("way"), dir.at(name)),
        ];
        assert_eq!(outcomes, [Err(Status::Access); 6], "{name}");
    }
    assert_eq!(nfs.mkdir(top, "up"), Err(Status::Exist));
    assert!(nfs.mkdir(up, "late").is_ok());
}

#[test]
fn a_withheld_export_is_withheld_in_any_case() {
    let site = Site::new(Account::current(), &format!("$D/a {OPEN}\n$D/a/up/été {MISTYPED}"));
    // What a file system that ignores case would show.
    fs::create_dir_all(site.path("a/UP/ÉTÉ")).unwrap();
    let server = site.serve(&[]);
    let nfs = server.client(Tcp);
    let top = nfs.mount(site.path("a")).unwrap();
    assert_eq!(nfs.lookup(nfs.lookup(top, "UP").unwrap(), "ÉTÉ"), Err(Status::Access));
    assert_eq!(nfs.mount(site.path("a/UP/ÉTÉ")), Err(Access));
    assert_eq!(nfs.rename(top.at("UP"), top.at("moved")), Err(Status::Access));
}

#[test]
fn a_path_that_is_mistyped_at_a_reload_drops_nothing() {
    let (site, mut server) = serve(&format!("$D/a {OPEN}\n$D/b {OPEN}"));
    let nfs = server.client(Tcp);
    let root = nfs.mount(site.path("a")).unwrap();
    let slip = format!("$D/aa {OPEN}\n$D/b {OPEN}");
    let log = site.reload(&mut server, &slip);
    assert!(log.contains("would be dropped") && nfs.create(root, "file").is_ok(), "{log}");
    site.reload(&mut server, &format!("$D/a {OPEN}\n{slip}"));
    site.reload(&mut server, &slip);
    assert_eq!(nfs.create(root, "other"), Err(Status::Stale));
}

#[test]
fn an_unreadable_file_beside_an_exports_file_stops_the_start() {
    let site = Site::new(Account::current(), &format!("$D/a {OPEN}"));
    site.add_directory("file.d");
    symlink("loop.exports", site.path("file.d/loop.exports")).unwrap();
    let (code, said) = check(&site);
    assert!(code == Some(1) && said.contains("cannot read the file"), "{said}");
    assert!(!said.contains("/a: a directory"), "{said}");
}

#[test]
fn the_files_beside_an_exports_file_are_read_too() {
    let site = Site::new(Account::current(), "# All is in file.d.");
    let write = |name, text: &str| fs::write(site.path(name), text).unwrap();
    ["file.d", "nfs.conf.d"].into_iter().for_each(|folder| site.add_directory(folder));
    write("file.d/a.exports", &format!("{} {OPEN}", site.path("a")));
    for ignored in ["file.d/b.exports~", "file.d/.b.exports"] {
        write(ignored, "nonsense");
    }
    let looks_up_groups = || {
        let (code, said) = check(&site);
        assert!(code == Some(0) && said.contains("/a: a directory"), "{said}");
        said.contains("groups are looked up")
    };
    write("nfs.conf", "[exportd]\nmanage-gids=y\n[mountd]\n# manage-gids=y\n");
    assert!(!looks_up_groups());
    write("nfs.conf", "[ mountd ]\r\n Manage-Gids = \"Yes\" # as on Debian\r\n");
    assert!(looks_up_groups());
    write("nfs.conf.d/local.conf", "[mountd]\nmanage-gids=0");
    assert!(!looks_up_groups());

    write("file.d/b.exports", &format!("\n{} {MISTYPED}", site.path("b")));
    let (code, said) = check(&site);
    assert!(code == Some(1) && said.contains("file.d/b.exports:2: unknown option"), "{said}");
}

#[test]
fn nordirplus_leaves_only_readdir() {
    let (site, server) = serve("$D/a 127.0.0.1(insecure,nordirplus)");
    let nfs = server.client(Tcp);
    let root = nfs.mount(site.path("a")).unwrap();
    assert_eq!(nfs.readdirplus(root, Cookie(0), 4096), Err(Status::NotSupp));
    assert!(nfs.readdir(root, Cookie(0), 4096).is_ok());
}

#[test]
fn a_mount_follows_the_links_that_stay_inside_its_export() {
    let site = Site::new(Account::current(), &format!("$D/a {OPEN}\n$D/b {OPEN}"));
    ["a/roots", "a/v2", "a/v2/etc"].into_iter().for_each(|dir| site.add_directory(dir));
    fs::write(site.path("a/plain"), "").unwrap();
    for (link, target) in [
        ("roots/current", "../v2"),
        ("chain", "roots/./current/"),
        ("absolute", &site.path("a/v2")),
        ("out", "../b"),
        ("loop", "loop"),
        ("to-file", "plain"),
    ] {
        symlink(target, site.path(&format!("a/{link}"))).unwrap();
    }
    let server = site.serve(&[]);
    let nfs = server.client(Tcp);
    let mount = |path: &str| nfs.mount(site.path(&format!("a/{path}")));
    let etc = mount("v2/etc").unwrap();
    assert_eq!(["roots/current/etc", "chain/etc", "absolute/etc"].map(mount), [Ok(etc); 3]);
    assert_eq!(["out", "loop", "to-file"].map(mount), [Err(Access), Err(Inval), Err(NotDir)]);
}

#[test]
fn clients_of_the_kernels_server_are_explained_in_the_log() {
    let (_site, server) = serve(&format!("$D/a {OPEN}"));
    let nfs = server.client(Tcp);
    nfs.exchange(&Call::raw(&User::root(), Target { version: 4, ..Target::of::<NullArgs>() }, &[]));
    wait_for_log(&server, "mount it with vers=3");
    // The roots of an export with `fsid=3`, and of one that is known by its UUID.
    for handle in [vec![1, 0, 1, 0, 3, 0, 0, 0], [&[1, 0, 7, 0][..], &[9; 24]].concat()] {
        assert_eq!(nfs.status(&GetAttrArgs { object: Handle::new(&handle) }), Err(Status::Stale));
    }
    wait_for_log(&server, "must unmount and mount again");
}
