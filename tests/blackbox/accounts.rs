//! The accounts of the server's own machine: whose uid is believed, and who acts as itself.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use pacenfs_xdr::nfs::{MkDirArgs, Status};
use pacenfs_xdr::nlm::{self, Lock, LockArgs};
use pacenfs_xdr::{Opaque, mount};
use rustix::process::Signal;
use support::Transport::{Tcp, Udp};
use support::*;

use crate::config_support::{Site, can_use, serve};

const A: &str = "[[export]]\npath = 'a'\nmount_as = '/a'\n";
const VICTIM: u32 = 54_001;
/// The user database does not know it.
const OTHER: u32 = 54_002;
const NOBODY: u32 = 65_534;

/// A client whose socket belongs to `uid`, and whose calls say that they are the victim's.
fn impostor(uid: u32, server: SocketAddr, transport: Transport) -> Client {
    impostor_by(uid, move || Client::connect(server, transport))
}

fn impostor_by(uid: u32, connect: impl FnOnce() -> Client + Send + 'static) -> Client {
    let connect = move || {
        rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(uid)).unwrap();
        connect()
    };
    let client = std::thread::spawn(connect).join().unwrap();
    client.acting_as(User::with_groups(VICTIM, VICTIM, &[VICTIM]))
}

fn add_secret(site: &Site) {
    let path = site.path("a/secret");
    fs::write(&path, "salary").unwrap();
    chown(&path, Some(VICTIM), Some(VICTIM)).unwrap();
    fs::set_permissions(&path, PermissionsExt::from_mode(0o660)).unwrap();
}

fn reads_secret(client: &Client) -> bool {
    client.contents(client.lookup(client.mount("/a").unwrap(), "secret").unwrap()).is_ok()
}

/// Tries for an exclusive lock.
pub fn lock(client: &Client, file: Fh) -> nlm::Status {
    let (name, file) = (Opaque(&b"client"[..]), Opaque(file.bytes()));
    let lock =
        Lock { caller_name: name, file, owner: Opaque(b"owner"), svid: 1, offset: 0, length: 0 };
    let cookie = Opaque(&b"abcd"[..]);
    let args = LockArgs { cookie, block: false, exclusive: true, lock, reclaim: false, state: 3 };
    client.ask(&args, |results| results.status)
}

#[test]
#[ignore = "needs root"]
fn another_account_acts_as_itself_whatever_it_claims() {
    for listen in ["127.0.0.1:0", "[::1]:0"] {
        let site = Site::new(Account::current(), A);
        add_secret(&site);
        let allow = ["--allow", "127.0.0.0/8", "--allow", "::1", "--callback-port", "0"];
        let server = site.serve(&[&allow[..], &["--listen", listen]].concat());
        for transport in Transport::BOTH {
            let other = impostor(OTHER, server.addr(), transport);
            let (root, name) = (other.mount("/a").unwrap(), format!("{transport:?}"));
            let secret = other.lookup(root, "secret").unwrap();
            assert_eq!(other.contents(secret), Err(Status::Access));
            assert_eq!(lock(&other, secret), nlm::Status::Failed);
            other.put(root, &name, "its own");
            let made = fs::metadata(site.path(&format!("a/{name}"))).unwrap();
            assert_eq!((made.uid(), made.gid()), (OTHER, NOBODY));

            for uid in [0, VICTIM] {
                let believed = impostor(uid, server.addr(), transport);
                assert!(reads_secret(&believed));
                assert_eq!(lock(&believed, secret), nlm::Status::Granted);
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn an_account_has_the_groups_that_the_user_database_gives_it() {
    let (site, server) = serve(&format!("{A}allow = '*'"));
    // Every system has a user 1.
    let output = std::process::Command::new("id").args(["-g", "1"]).output().unwrap();
    let group: u32 = str::from_utf8(&output.stdout).unwrap().trim().parse().unwrap();
    let client = impostor(1, server.addr(), Tcp);
    client.create(client.mount("/a").unwrap(), "made").unwrap();
    let made = fs::metadata(site.path("a/made")).unwrap();
    assert_eq!((made.uid(), made.gid()), (1, group));
}

#[test]
#[ignore = "needs root"]
fn only_an_insecure_rule_believes_another_account() {
    for (option, flags, is_believed) in [
        ("read_only = true", &[][..], false),
        ("insecure = false", &[], false),
        ("insecure = true", &[], true),
        ("privileged_port = false", &[], true),
        ("privileged_port = true", &["--insecure"], true),
    ] {
        let site = Site::new(Account::current(), &format!("{A}allow = '*'\n{option}"));
        add_secret(&site);
        let server = site.serve(flags);
        assert_eq!(reads_secret(&impostor(OTHER, server.addr(), Tcp)), is_believed, "{option}");
    }
}

#[test]
#[ignore = "needs root"]
fn another_account_cannot_mount_its_way_past_a_closed_directory() {
    for options in ["", "squash = 'all'"] {
        let (site, server) = serve(&format!("{A}allow = '*'\n{options}"));
        for dir in ["a/closed", "a/closed/below"] {
            site.add_directory(dir);
        }
        fs::set_permissions(site.path("a/closed"), PermissionsExt::from_mode(0o700)).unwrap();
        for transport in Transport::BOTH {
            let [other, root] = [OTHER, 0].map(|uid| impostor(uid, server.addr(), transport));
            assert!(other.mount("/a/closed").is_ok() && root.mount("/a/closed/below").is_ok());
            assert_eq!(other.mount("/a/closed/below"), Err(mount::Status::Access));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_datagram_port_that_changes_hands_loses_roots_standing_at_once() {
    let (site, server) = serve(&format!("{A}allow = '*'"));
    add_secret(&site);
    let root = impostor(0, server.addr(), Udp);
    let secret = root.lookup(root.mount("/a").unwrap(), "secret").unwrap();
    let (source, address) = (root.wire().source(), server.addr());
    drop(root);
    let take_over = move || {
        rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(OTHER)).unwrap();
        Client::connect_from(source, address, Udp).acting_as(User::new(VICTIM, VICTIM))
    };
    let other = std::thread::spawn(take_over).join().unwrap();
    assert_eq!(other.contents(secret), Err(Status::Access));
}

#[test]
#[ignore = "needs root"]
fn a_refused_port_is_logged_with_the_remedy() {
    let (site, mut server) = serve(&format!("{A}allow = '*'"));
    let client = server.client(Tcp);
    let root = client.mount("/a").unwrap();
    site.reload(&mut server, &format!("{A}allow = '*'\nprivileged_port = true"));
    assert!(!can_use(&client, root) && client.mount("/a").is_err());
    assert_eq!(lock(&client, root), nlm::Status::Failed);
    for refusal in ["refused a call", "refused a mount", "refused a lock"] {
        let names_remedy = |line: &str| line.contains(refusal) && line.contains("--insecure");
        wait_until("the remedy is logged", || server.stderr().lines().any(names_remedy));
    }
}

/// Sends a MKDIR from a socket that is closed before the server looks who owns it, and again from
/// the same port.
fn resend_of_an_orphan(rules: &str, transport: Transport) -> Result<(), Status> {
    let (_site, mut server) = serve(&format!("{A}{rules}"));
    let (other, from) = (server.client(transport), ([127, 0, 19, 4], 0).into());
    let root = other.mount("/a").unwrap();
    server.signal(Signal::STOP);
    let nfs = Client::connect_from(from, server.addr(), transport);
    let call = nfs.start(&MkDirArgs { at: root.at("dir"), attr: mode(0o755) });
    let source = nfs.abort();
    server.signal(Signal::CONT);
    (0..20).for_each(|_| server.client(transport).null());
    Client::connect_from(source, server.addr(), transport).exchange(&call).status()
}

#[test]
fn a_call_whose_socket_had_gone_does_not_spoil_its_resend() {
    for transport in Transport::BOTH {
        assert_eq!(resend_of_an_orphan("allow = '*'", transport), Ok(()), "{transport:?}");
    }
    let others_read = "[[export.allow]]\nclients = 'local'\n\
                       [[export.allow]]\nclients = '*'\nread_only = true";
    assert_eq!(resend_of_an_orphan(others_read, Tcp), Ok(()));
}

#[test]
fn the_command_for_macos_asks_for_a_low_port_where_one_may_be_needed() {
    for (flags, asks) in [
        (&[][..], false),
        (&["--allow", "192.0.2.0/24"], true),
        (&["--allow", "192.0.2.0/24", "--insecure"], false),
    ] {
        let server = Process::serve(Account::current(), [&["--memory"], flags].concat());
        wait_until("the commands are printed", || server.stdout().contains("~/nfs\n"));
        assert_eq!(server.stdout().contains("resvport"), asks, "{flags:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_lost_reply_goes_to_the_same_account_and_to_no_other() {
    let spy = Spy::new(pacenfs::store::MemoryStore::new(1 << 20));
    let everyone = pacenfs::Clients::network("127.0.0.1/32".parse().unwrap());
    let rule = pacenfs::Rule::default().squash(pacenfs::Squash::None);
    let server = TestServer::start(
        builder().export(pacenfs::Export::new(EXPORT, spy.clone()).allow(everyone, rule)),
    );
    let (owner, root) = server.mounted(Tcp);
    owner.setattr(root, mode(0o777)).unwrap();
    for (name, second, expected) in [("a", OTHER, Ok(())), ("b", OTHER + 1, Err(Status::Exist))] {
        let [first, second] = [OTHER, second].map(|uid| impostor(uid, server.addr(), Tcp));
        // The server learns a socket's owner when it accepts it.
        second.null();
        let gate = spy.hold(Op::Commit);
        let call = first.start(&MkDirArgs { at: root.at(name), attr: mode(0o755) });
        gate.wait_for(1);
        first.abort();
        match expected {
            Ok(()) => crate::new_ports::park(&server, &second, &call),
            Err(_) => second.send(&call),
        }
        gate.release();
        assert_eq!(second.reply_to(&call).status(), expected);
    }
}

#[test]
#[ignore = "needs root"]
fn after_a_restart_a_reply_goes_to_its_account_and_not_to_another_on_its_port() {
    let site = Site::new(Account::current(), &format!("state_dir = 'state'\n{A}"));
    let serve = || site.serve(&["--allow", "127.0.0.0/8"]);
    let connect = |uid, source, server: &Process| {
        let server = server.addr();
        impostor_by(uid, move || Client::connect_from(source, server, Tcp))
    };
    let mut server = serve();
    let first = connect(OTHER, ([127, 0, 19, 9], 0).into(), &server);
    let root = first.mount("/a").unwrap();
    let call = first.start(&MkDirArgs { at: root.at("dir"), attr: mode(0o755) });
    assert_eq!(first.reply_to(&call).status(), Ok(()));
    let source = first.abort();
    server.kill();

    let server = serve();
    for (uid, expected) in [(OTHER + 1, Err(Status::Exist)), (OTHER, Ok(()))] {
        let nfs = connect(uid, source, &server);
        assert_eq!(nfs.exchange(&call).status(), expected, "uid {uid}");
        nfs.abort();
    }
}
