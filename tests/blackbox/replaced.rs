//! An export's directory is moved or replaced under a running server, with no reload.

use std::fs;
use std::os::unix::fs::{lchown, symlink};

use pacenfs_xdr::mount;
use pacenfs_xdr::nfs::Status;
use support::Transport::Tcp;
use support::*;

use crate::config_support::{Site, serve};

const A: &str = "[[export]]\npath = 'a'\nmount_as = '/a'\n";

/// Mounts `path` anew, and says whether a file made there shows up in the site's `dir`.
#[track_caller]
fn writes_into(site: &Site, client: &Client, path: &str, dir: &str) -> bool {
    client.create(client.mount(path).unwrap(), "new").unwrap();
    fs::remove_file(site.path(&format!("{dir}/new"))).is_ok()
}

fn point(site: &Site, link: &str, target: &str) {
    symlink(site.path(target), site.path("draft")).unwrap();
    fs::rename(site.path("draft"), site.path(link)).unwrap();
}

#[test]
fn the_very_next_mount_gets_the_new_directory() {
    let site = Site::new(Account::current(), "");
    let server = Process::serve(Account::current(), [site.path("a")]);
    let client = server.client(Tcp);
    let old = client.mount("/a").unwrap();
    fs::rename(site.path("a"), site.path("old")).unwrap();
    site.add_directory("a");
    assert!(writes_into(&site, &client, "/a", "a"));
    assert_eq!(client.create(old, "late"), Err(Status::Stale));

    fs::remove_dir(site.path("a")).unwrap();
    site.add_directory("a");
    assert!(writes_into(&site, &client, "/a", "a"));
}

#[test]
fn old_mounts_stop_writing_into_the_old_directory_though_no_one_mounts() {
    let (site, server) = serve(A);
    let client = server.client(Tcp);
    let old = client.mount("/a").unwrap();
    fs::rename(site.path("a"), site.path("old")).unwrap();
    fs::rename(site.path("b"), site.path("a")).unwrap();
    wait_until("the old root is stale", || client.getattr(old) == Err(Status::Stale));
}

#[test]
fn a_directory_that_is_only_moved_away_keeps_its_clients_and_gets_no_new_ones() {
    let (site, server) = serve(A);
    let client = server.client(Tcp);
    let root = client.mount("/a").unwrap();
    let file = client.put(root, "file", "data");
    fs::rename(site.path("a"), site.path("away")).unwrap();
    assert_eq!(client.mount("/a"), Err(mount::Status::NoEnt));
    wait_until("the server says so", || server.stderr().contains("cannot serve"));
    assert_eq!(client.contents(file).unwrap(), b"data");
    fs::rename(site.path("away"), site.path("a")).unwrap();
    assert_eq!(client.mount("/a"), Ok(root));
}

#[test]
fn a_link_that_is_pointed_elsewhere_is_followed() {
    let site = Site::new(Account::current(), "");
    point(&site, "current", "a");
    let server = Process::serve(Account::current(), [site.path("current")]);
    let client = server.client(Tcp);
    assert!(writes_into(&site, &client, "/current", "a"));
    point(&site, "current", "b");
    assert!(writes_into(&site, &client, "/current", "b"));
    assert!(client.mount("/a").is_err());
}

#[test]
fn a_link_is_not_followed_to_where_its_exports_rules_would_not_hold() {
    let strict = "[[export]]\npath = 'current'\nmount_as = '/strict'\nread_only = true\n";
    let site = Site::new(Account::current(), &format!("{A}{strict}"));
    site.add_directory("a/inner");
    point(&site, "current", "b");
    let server = site.serve(&[]);
    point(&site, "current", "a/inner");
    wait_until("the server says so", || server.stderr().contains("cannot serve"));
    assert_eq!(server.client(Tcp).mount("/strict"), Err(mount::Status::NoEnt));
}

/// `a`, with the export `a/on/inner` in it.
fn nested_site() -> Site {
    let site = Site::new(Account::current(), &format!("{A}{}", A.replace("a'", "a/on/inner'")));
    site.add_directory("a/on");
    site.add_directory("a/on/inner");
    site
}

#[test]
fn no_client_changes_a_name_on_the_way_to_an_export() {
    let site = nested_site();
    let server = site.serve(&[]);
    let client = server.client(Tcp);
    let root = client.mount("/a").unwrap();
    let (on, other) = (client.lookup(root, "on").unwrap(), client.mkdir(root, "other").unwrap());
    let link = client.symlink(other, "inner", site.path("b")).unwrap();
    let refused = [
        client.rename(on.at("inner"), on.at("away")),
        client.rename(root.at("on"), root.at("away")),
        client.rename(root.at("other"), on.at("inner")),
        client.rmdir(on, "inner"),
    ];
    assert_eq!(refused, [Err(Status::Access); 4]);
    assert_eq!(client.mkdir(root, "on"), Err(Status::Exist));

    fs::remove_dir(site.path("a/on/inner")).unwrap();
    let refused = [
        client.symlink(on, "inner", site.path("b")).map(drop),
        client.symlink(on, "INNER", site.path("b")).map(drop),
        client.link(link, on, "inner"),
        client.rename(other.at("inner"), on.at("inner")),
        client.rename(root.at("other"), root.at("on")),
    ];
    assert_eq!(refused, [Err(Status::Access); 5]);
}

#[test]
fn a_reload_reserves_the_names_of_new_exports_and_frees_those_of_old_ones() {
    let (site, mut server) = serve(A);
    site.add_directory("a/inner");
    let client = server.client(Tcp);
    let root = client.mount("/a").unwrap();
    site.reload(&mut server, &format!("{A}{}", A.replace("a'", "a/inner'")));
    assert_eq!(client.rmdir(root, "inner"), Err(Status::Access));
    site.reload(&mut server, A);
    assert_eq!(client.rmdir(root, "inner"), Ok(()));
}

#[test]
fn the_administrators_link_inside_an_export_is_followed_at_a_reload_and_no_client_replaces_it() {
    let site = nested_site();
    let mut server = site.serve(&[]);
    fs::remove_dir(site.path("a/on/inner")).unwrap();
    point(&site, "a/on/inner", "b");
    wait_until("the server says so", || server.stderr().contains("is inside an export"));
    assert_eq!(server.client(Tcp).mount("/a/on/inner"), Err(mount::Status::NoEnt));

    site.reload(&mut server, &fs::read_to_string(site.file()).unwrap());
    let client = server.client(Tcp);
    assert!(writes_into(&site, &client, "/a/on/inner", "b"));
    assert_eq!(client.remove(client.mount("/a/on").unwrap(), "inner"), Err(Status::Access));
    assert!(writes_into(&site, &server.restart().client(Tcp), "/a/on/inner", "b"));
}

#[test]
#[ignore = "needs root"]
fn a_link_that_a_client_may_have_made_is_followed_at_no_reload_or_restart() {
    let exports = "$D/a 127.0.0.1(rw,insecure)\n$D/a/inner 127.0.0.1(rw,insecure)\n";
    let site = Site::new(Account::current(), exports);
    site.add_directory("a/inner");
    let mut server = site.serve(&[]);
    fs::remove_dir(site.path("a/inner")).unwrap();
    symlink("../b", site.path("draft")).unwrap();
    // A client can claim the id of any directory's owner.
    for name in ["draft", "b"] {
        lchown(site.path(name), Some(4001), None).unwrap();
    }
    fs::rename(site.path("draft"), site.path("a/inner")).unwrap();
    let is_served = |server: &Process| {
        let client = server.client(Tcp);
        client.mount(site.path("a")).unwrap();
        ["a/inner", "b"].iter().any(|name| client.mount(site.path(name)).is_ok())
    };
    site.reload(&mut server, exports);
    assert!(!is_served(&server));
    let server = server.restart();
    assert!(!is_served(&server) && server.stderr().contains("chown -h"));
    lchown(site.path("a/inner"), Some(0), None).unwrap();
    wait_until("root's link is followed", || is_served(&server));
}

#[test]
fn an_idle_server_holds_nothing_on_a_disk_that_can_be_unmounted() {
    if IS_PORTABLE {
        return;
    }
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let server =
        Process::serve(Account::current(), [dir.path().as_os_str(), "--no-root-squash".as_ref()]);
    let client = server.client(Tcp);
    let root = client.mount(dir.path().to_str().unwrap()).unwrap();
    let file = client.put(root, "file", "data");
    client.commit(file, 0, 0).unwrap();
    wait_until("it has closed all", || {
        let open = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
        !open.filter_map(|fd| fd.path().read_link().ok()).any(|it| it.starts_with(&dir))
    });
    assert_eq!(client.contents(file).unwrap(), b"data");
    assert_eq!(client.names(root).unwrap(), ["file"]);
}
