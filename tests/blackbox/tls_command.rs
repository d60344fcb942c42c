//! `pacenfs tls`, and a server that is started with its certificates or with a keytab.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use pacenfs_xdr::nfs::GetAttrArgs;
use rustix::process::Signal;
use support::*;

use crate::bench;
use crate::config_support::{Site, can_use};
use crate::tls_support::{Authority, connect, is_cut_off};

/// Its exit code, and all that it wrote.
fn run(args: &[&str]) -> (i32, String) {
    let output = Account::current().pacenfs().args(args).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[track_caller]
fn expect(code: i32, args: &[&str], words: &str) {
    let (got, text) = run(args);
    assert!(got == code && text.contains(words), "{got}: {text}");
}

/// A site with certificates in `tls`, for the server and these clients.
fn site(text: &str, clients: &[&str]) -> (Site, String) {
    let site = Site::new(Account::current(), text);
    let dir = site.path("tls");
    expect(0, &["tls", "init", &dir, "--name", "localhost"], "xprtsec=tls localhost:/PATH");
    for name in clients {
        expect(
            0,
            &["tls", "client", &dir, name],
            &format!("x509.private_key=/etc/pacenfs/{name}.key"),
        );
    }
    (site, dir)
}

fn client(server: &Process, dir: &str, name: Option<&str>) -> Client {
    connect(server.addr(), &ClientTls::from_folder(Path::new(dir), name))
}

/// `act` must bring about one line in the log, with these words.
#[track_caller]
fn logs(server: &Process, words: &str, act: impl FnOnce()) {
    let before = server.stderr().len();
    act();
    wait_until(words, || server.stderr()[before..].ends_with('\n'));
    let new = server.stderr().split_off(before);
    assert!(new.contains(words) && new.lines().count() == 1, "{new}");
}

#[test]
fn two_commands_give_a_client_its_certificate_and_one_revokes_it() {
    let (site, dir) = site("", &["laptop", "lost"]);
    for key in ["ca.key", "server.key", "laptop.key"] {
        let mode = fs::metadata(Path::new(&dir).join(key)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{key}");
    }
    let flags = [&site.path("a"), "--tls", &dir, "--allow", "cert:l*", "--log-level", "info"];
    let audit_log = site.path("audit.log");
    let mut server =
        Process::serve(Account::current(), [&flags[..], &["--audit-log", &audit_log]].concat());
    wait_until("it says how to mount", || server.stdout().contains("xprtsec=mtls localhost:/"));
    let root = server.client(Transport::Tcp).mount("/a").unwrap();
    let [laptop, lost] = ["laptop", "lost"].map(|name| client(&server, &dir, Some(name)));
    assert!(can_use(&laptop, root) && can_use(&lost, root));

    expect(1, &["tls", "client", &dir, "lost"], "--renew replaces it");
    expect(0, &["tls", "client", &dir, "lost", "--renew"], "Made");
    expect(0, &["tls", "revoke", &dir, "lost"], "Reload the server");
    expect(0, &["tls", "init", &dir, "--name", "new.test", "--renew"], "Made");
    server.signal(Signal::HUP);
    wait_until("it has reloaded", || server.stderr().contains("read the certificates again"));
    assert!(is_cut_off(&lost, root) && can_use(&laptop, root));
    wait_until("it says why", || server.stderr().contains("certificate is revoked"));
    let renamed = |name| ClientTls::from_folder(Path::new(&dir), Some(name)).calling("new.test");
    assert!(is_cut_off(&connect(server.addr(), &renamed("lost")), root));
    assert!(can_use(&connect(server.addr(), &renamed("laptop")), root));
    expect(0, &["check", &dir], "the certificate of the client \"lost\" is revoked");

    fs::write(Path::new(&dir).join("crl.pem"), "").unwrap();
    server.signal(Signal::HUP);
    wait_until("it refuses", || server.stderr().contains("the old certificates stay in force"));
    assert!(is_cut_off(&connect(server.addr(), &renamed("lost")), root));
    assert!(!server.stderr().contains("PRIVATE"));
    server.signal(Signal::TERM);
    assert!(server.wait().success());
    let lines = fs::read_to_string(audit_log).unwrap();
    let words = [r#""certificate":"lost""#, r#""procedure":"TLS""#, r#""result":"DENIED""#];
    assert!(lines.lines().any(|line| words.iter().all(|it| line.contains(it))), "{lines}");
}

#[test]
fn bench_calls_a_server_with_the_certificates_of_its_folder() {
    let (site, dir) = site("", &["laptop"]);
    let flags = [&site.path("a"), "--tls", &dir, "--allow", "cert:laptop", "--no-root-squash"];
    let server = Process::serve(Account::current(), flags);
    let url = format!("nfs://localhost:{}/a", server.addr().port());
    let load = format!("{url} --op database --size 300KiB --file-size 1MiB --calls 50 --tls {dir}");
    assert_eq!(bench::report(&format!("{load} --tls-client laptop"))["errors"], 0);
    bench::assert_fails(&load, 1, "cannot");
    bench::assert_fails(&format!("{load} --tls-client other"), 1, "other.pem");
    let clear = TestServer::of(pacenfs::store::MemoryStore::new(0));
    bench::assert_fails(
        &format!("{} --tls {dir}", bench::url(clear.addr())),
        1,
        "does not offer TLS",
    );
}

#[test]
fn each_refusal_is_one_line_with_its_remedy() {
    let (authority, site) = (
        Authority::new("ca"),
        Site::new(Account::current(), "$D/a cert:ok(rw,insecure)\n$D/b *(insecure)"),
    );
    let files = [
        ("own", authority.issue("server", &["localhost"], 99)),
        ("ca", authority.pem()),
        ("crl", authority.revoke(&["revoked"])),
    ];
    files.iter().for_each(|(name, text)| fs::write(site.path(name), text).unwrap());
    let [own, ca, crl] = files.map(|(name, _)| site.path(name));
    let server = site.serve(&["--tls-cert", &own, "--tls-ca", &ca, "--tls-crl", &crl]);
    let [a, b] =
        ["a", "b"].map(|name| server.client(Transport::Tcp).mount(site.path(name)).unwrap());
    let with = |own: String| ClientTls::new(&authority.pem(), Some(&own));

    for (tls, words) in [
        (with(authority.issue("ok", &[], -1)), "has expired; give it a new one"),
        (with(Authority::new("other").issue("ok", &[], 99)), "not from a trusted authority; give"),
        (with(Authority::new("ca").issue("ok", &[], 99)), "not from a trusted authority; give"),
        (authority.client(Some("revoked")), "is revoked; if"),
    ] {
        logs(&server, words, || assert!(is_cut_off(&connect(server.addr(), &tls), a)));
    }
    for (tls, words) in [
        (
            authority.client(None).calling("wrong.test"),
            "mounted \"wrong.test\", but the server's certificate names only localhost; mount",
        ),
        (Authority::new("other").client(None), "it must trust the server's authority"),
    ] {
        logs(&server, words, || assert!(server.client(Transport::Tcp).start_tls(&tls).is_err()));
    }
    let words = "it came with xprtsec=none, and its rule allows only xprtsec=mtls:tls; mount with";
    logs(&server, words, || assert!(!can_use(&server.client(Transport::Tcp), b)));
    let stranger = connect(server.addr(), &authority.client(Some("stranger")));
    assert!(can_use(&stranger, b));
    logs(&server, "--allow cert:NAME serves", || assert!(!can_use(&stranger, a)));
    let clear = server.client(Transport::Tcp);
    logs(&server, "must mount with xprtsec=mtls", || assert!(!can_use(&clear, a)));

    let ok = connect(server.addr(), &authority.client(Some("ok")));
    assert!(can_use(&ok, a));
    logs(&server, "a message was altered on its way", || {
        let call = fragment(&ok.prepare(&GetAttrArgs { object: a.arg() }).bytes, true);
        let record = [&[23, 3, 3, 0, call.len() as u8][..], &call].concat();
        ok.wire().socket().send(&record).unwrap();
        assert!(ok.wire().is_closed());
    });
}

#[test]
fn a_certificate_that_no_rule_names_is_told_apart_from_a_client_without_one() {
    let (site, dir) = site("$D/a cert:ok(insecure)", &["other"]);
    let server = site.serve(&["--tls", &dir]);
    let root = server.client(Transport::Tcp).mount(site.path("a")).unwrap();
    let words = "--allow cert:NAME serves the certificate with that name";
    logs(&server, words, || assert!(!can_use(&client(&server, &dir, Some("other")), root)));
    assert!(server.stderr().contains("certificate=\"other\""));
    logs(&server, "must mount with xprtsec=mtls", || {
        assert!(!can_use(&client(&server, &dir, None), root))
    });
}

#[test]
fn a_server_without_tls_says_so_and_serves_no_rule_that_needs_it() {
    let (site, dir) = site("$D/a *(insecure,xprtsec=tls)", &[]);
    let server = site.serve(&[]);
    assert!(server.stderr().contains("TLS is not offered unless"));
    let root = server.client(Transport::Tcp).mount(site.path("a")).unwrap();
    logs(&server, "xprtsec=tls", || assert!(!can_use(&server.client(Transport::Tcp), root)));
    let tls = ClientTls::from_folder(Path::new(&dir), None);
    logs(&server, "start the server with --tls DIR", || {
        assert!(server.client(Transport::Tcp).start_tls(&tls).is_err())
    });
}

#[test]
fn expiry_is_in_check_and_in_the_metrics() {
    let (site, dir) = site("tls = \"tls\"\n[[export]]\npath = \"a\"\n", &[]);
    expect(0, &["tls", "init", &dir, "--name", "localhost", "--renew", "--days", "9"], "9 days");
    expect(0, &["check", &site.path("file")], "warning: ");
    expect(
        0,
        &["check", &site.path("file")],
        "\n  the server's certificate \"localhost\" expires on 20",
    );
    let server = site.serve(&["--metrics", "127.0.0.1:0"]);
    wait_until("it names the metrics port", || server.stdout().contains("/metrics."));
    let stdout = server.stdout();
    let address =
        stdout.split_once("http://").and_then(|(_, rest)| rest.split_once('/')).unwrap().0;
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: here\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    let value =
        page.lines().find_map(|it| it.strip_prefix("pacenfs_tls_certificate_expiry_seconds "));
    let left =
        value.unwrap().parse::<u64>().unwrap() - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert_eq!(left.div_ceil(86_400), 9);
}

#[test]
fn the_server_does_not_start_without_its_secrets_or_with_them_in_an_export() {
    let (site, dir) = site("", &[]);
    let (export, missing) = (site.path("a"), site.path("missing"));
    let serve = |source, flag, path| ["serve", source, "--listen", "127.0.0.1:0", flag, path];
    expect(1, &serve(&export, "--tls", &missing), "`pacenfs tls init DIR --name HOST` makes");
    expect(2, &serve(&export, "--tls-key", &missing), "give --tls DIR or --tls-cert FILE");
    let whole = site.path("");
    expect(2, &serve(&whole, "--tls", &dir), "server.key\" is inside this export");
    let shared = site.path("a/ca.pem");
    let with_authority = [&serve(&export, "--tls", &dir)[..], &["--tls-ca", &shared]].concat();
    expect(2, &with_authority, "where clients may replace it");
    let (code, text) = run(&serve(&export, "--keytab", &missing));
    let has_remedy =
        text.contains("kadmin ktadd nfs/HOST") || text.contains("libgssapi_krb5.so.2; install");
    assert!(code == 1 && has_remedy && text.lines().count() == 1, "{text}");
    expect(2, &["tls", "client", &dir, "../x"], "expected a letter or digit");
    expect(2, &["tls", "client", &dir, "server"], "choose another");
    expect(1, &["tls", "revoke", &dir, "nobody"], "has no certificate");
}

#[test]
fn a_revocation_keeps_other_authorities_lists_and_does_not_wait_for_the_servers_key() {
    let (site, dir) = site("$D/a cert:*(insecure)", &["one", "two", "kept"]);
    let (other, file) = (Authority::new("other"), |name| Path::new(&dir).join(name));
    let own = fs::read_to_string(file("ca.pem")).unwrap();
    fs::write(file("ca.pem"), own.clone() + &other.pem()).unwrap();
    fs::write(file("ca.crl"), other.revoke(&["lost"])).unwrap();
    let mut server = site.serve(&["--tls", &dir]);
    let root = server.client(Transport::Tcp).mount(site.path("a")).unwrap();
    let [two, kept] = ["two", "kept"].map(|name| client(&server, &dir, Some(name)));
    assert!(can_use(&two, root));

    for name in ["one", "two"] {
        expect(0, &["tls", "revoke", &dir, name], "Reload the server");
    }
    fs::remove_file(file("server.key")).unwrap();
    server.signal(Signal::HUP);
    wait_until("it refuses", || server.stderr().contains("the old certificates stay in force"));
    assert!(is_cut_off(&two, root) && can_use(&kept, root));
    let of_other = |name| ClientTls::new(&own, Some(&other.issue(name, &[], 99)));
    assert!(is_cut_off(&connect(server.addr(), &of_other("lost")), root));
    assert!(can_use(&connect(server.addr(), &of_other("fine")), root));
    assert_eq!(fs::read_to_string(file("crl.pem")).unwrap().matches("BEGIN").count(), 2);
}

#[test]
fn a_renewed_key_stays_readable_to_its_group_and_to_no_one_else() {
    let (_site, dir) = site("", &[]);
    let key = Path::new(&dir).join("server.key");
    fs::set_permissions(&key, PermissionsExt::from_mode(0o664)).unwrap();
    expect(0, &["tls", "init", &dir, "--name", "localhost", "--renew"], "Made");
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn check_warns_where_an_earlier_rule_may_take_a_certificates_holder() {
    let (site, _) = site("", &[]);
    for (earlier, warns) in [("cert:*", true), ("10.0.0.0/8", true), ("cert:*.lab", false)] {
        let rules = format!(
            "allow = [{{ clients = '{earlier}' }}, {{ clients = 'cert:laptop', uid = 7 }}]"
        );
        site.write(&format!("tls = 'tls'\n[[export]]\npath = 'a'\n{rules}\n"));
        let (code, text) = run(&["check", &site.path("file")]);
        assert_eq!((code, text.contains("cert:laptop may not apply")), (0, warns), "{text}");
    }
}

#[test]
fn without_tls_an_inner_export_that_names_no_channel_is_no_stricter() {
    let site = Site::new(Account::current(), "$D/a *(rw,xprtsec=none)\n$D/a/in *(rw)");
    site.add_directory("a/in");
    let (code, text) = run(&["check", &site.path("file")]);
    assert!(code == 0 && !text.contains("is inside the export"), "{text}");
}

#[test]
fn a_reload_neither_adds_a_keytab_nor_removes_tls() {
    let export = "[[export]]\npath = 'a'\n";
    let (site, dir) = site(&format!("tls = 'tls'\n{export}"), &[]);
    let mut server = site.serve(&[]);
    let root = server.client(Transport::Tcp).mount(site.path("a")).unwrap();
    for settings in ["tls = 'tls'\nkeytab = 'keytab'\n", ""] {
        let log = site.reload(&mut server, &format!("{settings}{export}"));
        assert!(log.contains("needs a restart") && log.contains("did not reload"), "{log}");
        assert!(can_use(&client(&server, &dir, None), root));
    }
}
