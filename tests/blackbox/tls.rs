//! RPC over TLS, through the library.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};

use pacenfs::store::{self, Attributes, Caller, FileId, MemoryStore, Name, Store, Wrapper};
use pacenfs::{Channel, Clients, Export, Rule, Squash, Tls, TlsConfig, TlsPart};
use pacenfs_xdr::mount;
use pacenfs_xdr::nfs::{GetAttrArgs, MkDirArgs, ReadArgs, Stable};
use pacenfs_xdr::nlm;
use pacenfs_xdr::rpc::Target;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use support::*;

use crate::config_support::can_use;
use crate::locks_support::{ALL, Kind, Locker};
use crate::tls_support::{Authority, connect, is_cut_off};

pub fn open() -> Rule {
    Rule::default().squash(Squash::None)
}

pub fn certificate(name: &str) -> Clients {
    Clients::certificate(name).unwrap()
}

/// A server, and the handle that a mount in clear gets.
fn serve_store(tls: Tls, store: impl Store, rules: Vec<(Clients, Rule)>) -> (TestServer, Fh) {
    let allow = |export: Export, (clients, rule)| export.allow(clients, rule);
    let export = rules.into_iter().fold(Export::new(EXPORT, store), allow);
    let server = TestServer::start(builder().tls(tls).export(export));
    let (_, root) = server.mounted(Transport::Tcp);
    (server, root)
}

pub fn serve(tls: Tls, rules: Vec<(Clients, Rule)>) -> (TestServer, Fh) {
    serve_store(tls, MemoryStore::new(64 << 20), rules)
}

#[test]
fn data_of_every_size_comes_back_whole_also_when_calls_are_pipelined() {
    let authority = Authority::new("ca");
    let (server, root) = serve(authority.server(), vec![(Clients::anyone(), open())]);
    let client = connect(server.addr(), &authority.client(None));
    let (file, data) = (client.create(root, "file").unwrap(), pattern(1 << 20));
    let sizes = [1 << 20, 1, 16_384, 300_001, 40_000, 1 << 20, 3];
    let offsets = (0..).step_by(1 << 20);
    for (offset, size) in offsets.clone().zip(sizes) {
        client.start(&file.write(offset, &data[..size], Stable::Unstable));
    }
    sizes.iter().for_each(|_| assert_eq!(client.receive().status(), Ok(())));
    let read =
        |(offset, size)| client.start(&ReadArgs { file: file.arg(), offset, count: size as u32 });
    let calls = Vec::from_iter(offsets.zip(sizes).map(read));
    for reply in sizes.map(|_| client.receive()) {
        let size = sizes[calls.iter().position(|call| call.xid == reply.xid()).unwrap()];
        assert!(reply.results::<ReadArgs<'_>>().unwrap().data.0 == &data[..size], "{size}");
    }
    server.shutdown();
}

#[test]
fn a_rule_serves_exactly_its_channels_and_by_default_none_in_clear() {
    use Channel::{Clear, MutualTls, Tls};
    let authority = Authority::new("ca");
    for (rule, expected) in [
        (open(), [false, false, true, true]),
        (open().channels([Clear]), [true, true, false, false]),
        (open().channels([Tls]), [false, false, true, false]),
        (open().channels([MutualTls]), [false, false, false, true]),
    ] {
        let (server, root) = serve(authority.server(), vec![(Clients::anyone(), rule.clone())]);
        let clear = Transport::BOTH.map(|transport| server.client(transport));
        let encrypted =
            [None, Some("a")].map(|name| connect(server.addr(), &authority.client(name)));
        let served = Vec::from_iter(clear.iter().chain(&encrypted).map(|it| can_use(it, root)));
        assert_eq!(served, expected, "{rule:?}");
    }
}

#[test]
fn only_a_later_rule_for_the_same_clients_takes_a_call_that_the_first_turns_away() {
    let authority = Authority::new("ca");
    let reads = open().read_only(true).channels([Channel::Clear]);
    let rules = vec![
        (Clients::local(), open().channels([Channel::MutualTls])),
        (Clients::local(), reads),
        (Clients::anyone(), open()),
    ];
    let (server, root) = serve(authority.server(), rules);
    let clear = server.client(Transport::Tcp);
    assert!(can_use(&clear, root) && clear.mkdir(root, "a").is_err());
    assert!(connect(server.addr(), &authority.client(Some("a"))).mkdir(root, "a").is_ok());
    assert!(!can_use(&connect(server.addr(), &authority.client(None)), root));
}

#[test]
fn certificates_at_one_address_get_their_own_rules_and_a_bound_one_cannot_claim_another_user() {
    let authority = Authority::new("ca");
    let rules = vec![
        (certificate("admin"), open()),
        (certificate("laptop"), open().uid(4321)),
        (certificate("*.example"), open().read_only(true)),
    ];
    let (server, root) = serve(authority.server(), rules);
    let client = |name| connect(server.addr(), &authority.client(name));
    let admin = client(Some("admin"));
    admin.setattr(root, mode(0o777)).unwrap();
    for (name, user) in [("as root", User::root()), ("as another", User::new(7, 7))] {
        let laptop = client(Some("laptop")).acting_as(user);
        let made = laptop.getattr(laptop.create(root, name).unwrap()).unwrap();
        assert_eq!((made.uid, made.gid), (4321, 65534));
    }
    // A DNS name takes the place of the common name.
    let own = authority.issue("admin", &["one.test", "Web.Example"], 99);
    let web = connect(server.addr(), &ClientTls::new(&authority.pem(), Some(&own)));
    assert!(can_use(&web, root) && web.create(root, "no").is_err());
    for stranger in [client(Some("other")), client(None), server.client(Transport::Tcp)] {
        assert!(!can_use(&stranger, root));
    }
}

#[test]
fn a_resend_on_a_new_connection_gets_its_first_reply_but_another_certificate_does_not() {
    let authority = Authority::new("ca");
    let (server, root) = serve(authority.server(), vec![(Clients::anyone(), open())]);
    let client = |name| connect(server.addr(), &authority.client(Some(name)));
    let call = Call::new(&User::root(), &MkDirArgs { at: root.at("dir"), attr: mode(0o755) });
    let first = client("a").exchange(&call);
    assert_eq!(first.status(), Ok(()));
    assert_eq!(client("a").exchange(&call), first);
    assert_eq!(client("b").exchange(&call).status(), Err(pacenfs_xdr::nfs::Status::Exist));
}

#[test]
fn a_resend_of_a_call_that_was_dropped_from_its_queue_runs() {
    let authority = Authority::new("ca");
    let rule = open().max_calls_per_second(NonZeroU32::new(10).unwrap());
    let (server, root) = serve(authority.server(), vec![(certificate("a"), rule)]);
    let [first, second] = [(); 2].map(|()| connect(server.addr(), &authority.client(Some("a"))));
    (0..60).for_each(|_| _ = first.start(&GetAttrArgs { object: root.arg() }));
    let call = first.start(&MkDirArgs { at: root.at("dir"), attr: mode(0o755) });
    first.start(&mount::MountArgs { path: mount::Path::new(b"/none") });
    while first.receive().status().is_ok() {}
    first.abort();
    // This waits behind the others until they are dropped.
    assert!(can_use(&second, root));
    assert_eq!(second.exchange(&call).status(), Ok(()));
}

#[test]
fn one_certificates_calls_do_not_wait_for_the_rate_limit_of_another_at_its_address() {
    let authority = Authority::new("ca");
    let rule = open().max_calls_per_second(NonZeroU32::MIN);
    let (server, root) = serve(authority.server(), vec![(certificate("*"), rule)]);
    let [busy, calm] = ["a", "b"].map(|name| connect(server.addr(), &authority.client(Some(name))));
    // These take longer than any wait of a test.
    (0..60).for_each(|_| _ = busy.start(&GetAttrArgs { object: root.arg() }));
    busy.start(&mount::MountArgs { path: mount::Path::new(b"/none") });
    while busy.receive().status().is_ok() {}
    assert!(can_use(&calm, root));
}

#[test]
fn a_mount_in_clear_reaches_only_what_the_anonymous_user_can_and_lists_nothing() {
    let authority = Authority::new("ca");
    let (server, root) = serve(authority.server(), vec![(certificate("a"), open())]);
    let own = connect(server.addr(), &authority.client(Some("a")));
    let private = own.mkdir(root, "private").unwrap();
    own.mkdir(private, "inner").unwrap();
    own.setattr(private, mode(0o700)).unwrap();
    let clear = server.client(Transport::Tcp);
    assert_eq!(clear.mount("/export/private"), Ok(private));
    for path in ["/export/private/inner", "/export/private/missing"] {
        assert_eq!(clear.mount(path), Err(mount::Status::Access));
    }
    assert!(own.mount("/export/private/inner").is_ok());
    for procedure in [mount::Procedure::Export, mount::Procedure::Dump] {
        let target = Target { procedure: procedure as u32, ..Target::of::<mount::MountArgs<'_>>() };
        let is_empty =
            |it: &Client| it.exchange(&Call::raw(&User::root(), target, &[])).body() == [0; 4];
        assert!(is_empty(&clear) && !is_empty(&own), "{procedure:?}");
    }
}

#[test]
fn a_lock_in_clear_needs_the_handle_of_a_file_which_no_call_in_clear_gives() {
    let authority = Authority::new("ca");
    let rules = vec![(certificate("reader"), open().read_only(true)), (certificate("a"), open())];
    let (server, root) = serve(authority.server(), rules);
    let file = connect(server.addr(), &authority.client(Some("a"))).create(root, "file").unwrap();
    assert_eq!(server.client(Transport::Tcp).mount("/export/file"), Err(mount::Status::NotDir));
    let locker = Locker::without_machine(server.addr(), file);
    assert_eq!(locker.lock(Kind::Write, ALL), nlm::Status::Granted);
    locker.unlock(ALL);
    assert_eq!(locker.on(root).lock(Kind::Read, ALL), nlm::Status::Failed);
}

#[test]
fn a_reload_cuts_off_a_revoked_client_and_keeps_the_others() {
    let (authority, other) = (Authority::new("ca"), Authority::new("other"));
    let tls = authority.server();
    let (server, root) = serve(tls.clone(), vec![(certificate("*"), open())]);
    let [kept, lost] =
        ["kept", "lost"].map(|name| connect(server.addr(), &authority.client(Some(name))));
    assert!(can_use(&kept, root) && can_use(&lost, root));

    let foreign = tls.reload(&authority.config().revocation_lists(other.revoke(&["lost"])));
    assert_eq!(foreign.unwrap_err().part, TlsPart::RevocationList);
    assert!(can_use(&lost, root));

    let appended = authority.revoke(&[]) + &authority.revoke(&["lost"]);
    tls.reload(&authority.config().revocation_lists(appended)).unwrap();
    assert!(is_cut_off(&lost, root) && can_use(&kept, root));
    assert!(is_cut_off(&connect(server.addr(), &authority.client(Some("lost"))), root));

    tls.reload(&other.config()).unwrap();
    assert!(is_cut_off(&kept, root));
    assert!(can_use(&connect(server.addr(), &other.client(Some("new"))), root));
    assert_eq!(server.stats().security.refused_tls_connections, 3);
}

struct Watching(MemoryStore, Arc<Mutex<Vec<String>>>);

#[store::async_trait]
impl Wrapper for Watching {
    fn inner(&self) -> &dyn Store {
        &self.0
    }

    async fn lookup(&self, caller: &Caller, dir: FileId, name: &Name) -> store::Result<Attributes> {
        let seen = format!("{} {:?} {:?}", caller.uid, caller.address(), caller.certificate_name());
        self.1.lock().unwrap().push(seen);
        self.0.lookup(caller, dir, name).await
    }
}

#[test]
fn a_store_sees_the_address_and_certificate_of_squashed_callers_too() {
    let (authority, seen) = (Authority::new("ca"), Arc::default());
    let store = Watching(MemoryStore::new(1 << 20), Arc::clone(&seen));
    let (server, root) =
        serve_store(authority.server(), store, vec![(Clients::anyone(), Rule::default())]);
    for (name, user) in
        [(Some("a"), User::new(7, 7)), (Some("b"), User::root()), (None, User::none())]
    {
        connect(server.addr(), &authority.client(name))
            .acting_as(user)
            .lookup(root, "x")
            .unwrap_err();
    }
    let expected = [
        r#"7 Some(127.0.0.1) Some("a")"#,
        r#"65534 Some(127.0.0.1) Some("b")"#,
        "65534 Some(127.0.0.1) None",
    ];
    assert_eq!(*seen.lock().unwrap(), expected);
}

#[test]
fn a_call_in_clear_behind_the_probe_is_not_run_and_a_late_probe_is_refused() {
    let authority = Authority::new("ca");
    let (server, root) = serve(authority.server(), vec![(Clients::anyone(), open())]);
    let client = server.client(Transport::Tcp);
    let call = client.prepare(&MkDirArgs { at: root.at("planted"), attr: mode(0o755) });
    client.wire().send_raw(&[ClientTls::probe(), fragment(&call.bytes, true)].concat()).unwrap();
    wait_until("the connection is refused", || {
        server.stats().security.refused_tls_connections == 1
    });
    assert!(connect(server.addr(), &authority.client(None)).lookup(root, "planted").is_err());

    let client = server.client(Transport::Tcp);
    client.null();
    assert!(client.start_tls(&authority.client(None)).is_err());
}

#[test]
fn handshakes_that_stand_still_hold_up_no_one() {
    let authority = Authority::new("ca");
    let (server, root) = serve(authority.server(), vec![(Clients::anyone(), open())]);
    let stall = |_| {
        let client = server.client(Transport::Tcp);
        client.wire().send_raw(&[&ClientTls::probe()[..], &[22, 3, 1, 1, 0, 1]].concat()).unwrap();
        client.receive();
        client
    };
    let _stalled = Vec::from_iter((0..100).map(stall));
    assert!(can_use(&connect(server.addr(), &authority.client(None)), root));
}

#[test]
fn certificates_and_keys_are_read_however_they_were_saved() {
    let authority = Authority::new("ca");
    let own = authority.issue("server", &["localhost", "::1"], 99);
    let utf16 = format!("\u{feff}{own}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [Vec<u8>; _] = [
        format!("\u{feff}{}", own.replace('\n', "\r\n")).into(),
        utf16,
        format!("Bag Attributes\n  friendlyName: Müller\n  {}", own.replace('\n', " \n  ")).into(),
        format!("{}{}", authority.pem().trim_end(), own.trim_end()).into(),
    ];
    let certificate = CertificateDer::from_pem_slice(own.as_bytes()).unwrap().to_vec();
    let key = PrivateKeyDer::from_pem_slice(own.as_bytes()).unwrap().secret_der().to_vec();
    let configs = forms.map(|form| TlsConfig::new(form.clone(), form));
    for config in configs.into_iter().chain([TlsConfig::new(certificate, key)]) {
        let tls = Tls::new(&config).unwrap();
        assert_eq!(tls.server_names(), ["localhost", "::1"]);
        let (server, root) = serve(tls, vec![(Clients::anyone(), open())]);
        assert!(can_use(&connect(server.addr(), &authority.client(None)), root));
    }
}

#[test]
fn a_faulty_certificate_or_key_is_refused_with_the_remedy() {
    let authority = Authority::new("ca");
    let [own, another, old] = [99, 99, -1].map(|days| authority.issue("server", &["a"], days));
    let locked = own.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY");
    for (certificate, key, expected) in [
        (&*own, &*another, "certificate: it is not the key's"),
        (&old, &old, "certificate: it has expired; renew it"),
        (&own[..200], &own, "certificate: its PEM text is damaged"),
        ("", &own, "certificate: the file holds none"),
        (&own, &authority.pem(), "key: the file holds no whole private key"),
        (&own, &locked, "key: it has a passphrase"),
    ] {
        let error = Tls::new(&TlsConfig::new(certificate, key)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
