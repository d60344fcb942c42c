//! An export's directory is moved or replaced under a running server, with no reload.

use std::fs;
use std::os::unix::fs::symlink;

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

#[test]
fn a_link_that_a_client_puts_in_an_inner_exports_place_is_not_followed() {
    let site = Site::new(Account::current(), &format!("{A}{}", A.replace("a'", "a/inner'")));
    site.add_directory("a/inner");
    let server = site.serve(&[]);
    let client = server.client(Tcp);
    let root = client.mount("/a").unwrap();
    client.rename(root.at("inner"), root.at("away")).unwrap();
    client.symlink(root, "inner", "../b").unwrap();
    wait_until("the server says so", || server.stderr().contains("is inside an export"));
    assert_eq!(client.mount("/a/inner"), Err(mount::Status::NoEnt));
}
