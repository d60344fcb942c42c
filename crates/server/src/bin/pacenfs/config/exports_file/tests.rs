use crate::config::export::{Options, Ports};
use pacenfs::{Channel, Flavor, Squash};

use super::*;
use crate::config::tests::{assert_one, clients, mistakes, read_with, valid, warnings};

/// The options of each client of `/x`.
fn options(clients: &str) -> Vec<Options> {
    valid(&format!("/x {clients}")).rules().map(|rule| rule.options.clone()).collect()
}

fn read_only(clients: &str) -> Vec<bool> {
    options(clients).iter().map(|options| options.read_only).collect()
}

#[test]
fn the_defaults_are_those_of_the_kernels_server() {
    let [it] = &options("nas")[..] else { panic!("one rule") };
    assert_eq!((it.read_only, it.sync, it.ports), (true, true, Ports::Privileged));
    assert_eq!((it.squash, it.anonymous_uid, it.anonymous_gid), (Squash::Root, 65534, 65534));
}

#[test]
fn each_option_changes_its_default_and_the_last_one_wins() {
    let it = &options("nas(rw,async,insecure,no_root_squash,anonuid=7,anongid=-2)")[0];
    assert_eq!((it.read_only, it.sync, it.ports), (false, false, Ports::Any));
    assert_eq!((it.squash, it.anonymous_uid, it.anonymous_gid), (Squash::None, 7, 4_294_967_294));
    assert_eq!(options("nas(rw,async,insecure,ro,sync,secure)"), options("nas()"));
    assert_eq!(options("nas(all_squash,no_root_squash)")[0].squash, Squash::All);
    assert_eq!(options("nas(all_squash,no_all_squash)")[0].squash, Squash::Root);
}

#[test]
fn options_after_a_dash_hold_for_the_rest_of_their_entry() {
    let entries =
        "10.0.0.1 -rw 10.0.0.2 10.0.0.3(ro) 10.0.0.4 -ro 10.0.0.5 -rw 10.0.0.6\n/x 10.0.0.7";
    assert_eq!(read_only(entries), [true, false, true, false, true, false, true]);
}

#[test]
fn paths_may_be_quoted_or_escaped() {
    let cases: [(&str, &[u8]); 6] = [
        ("\"/a b\"", b"/a b"),
        ("/a\" \"b", b"/a b"),
        (r"/a\040b\043\134", b"/a b#\\"),
        (r"/caf\351", b"/caf\xe9"),
        (r"/a#b\9\400", br"/a#b\9\400"),
        ("\"/a #b\"", b"/a #b"),
    ];
    for (written, path) in cases {
        let config = valid(&format!("{written} nas # (rw) \\\n/other *"));
        assert_eq!(config.exports[0].name().as_os_str().as_bytes(), path);
        assert_eq!((clients(&config).len(), config.exports.len()), (1, 2), "{written}");
    }
}

#[test]
fn clients_are_ordered_by_kind_and_then_as_written() {
    let config = valid(
        "/x * @staff *.b.example 10.1.2.3/255.255.0.0 2001:db8::/32\n/y *\n\
         /x/ h[^0-4]? ::ffff:10.2.0.0/112 2001:db8::1 nas",
    );
    let expected = [
        "2001:db8::1",
        "nas (192.0.2.7)",
        "10.1.0.0/16",
        "2001:db8::/32",
        "10.2.0.0/16",
        "hosts named *.b.example",
        "hosts named h[!0-4]?",
        "hosts in the netgroup @staff",
        "anyone",
    ];
    assert_eq!(clients(&config), expected);
    assert_eq!(config.exports.len(), 2);
}

#[test]
fn options_after_a_space_are_for_anyone_with_a_warning() {
    assert_eq!(clients(&valid("/x nas (rw)")), ["nas (192.0.2.7)", "anyone"]);
    assert_eq!(read_only("nas (rw)"), [true, false]);
    assert_one(warnings("/x nas (rw)"), 1, "opens \"/x\" to anyone");
}

#[test]
fn an_entry_without_clients_is_for_anyone_with_a_warning() {
    assert_eq!([read_only(""), read_only("-rw")], [[true], [false]]);
    assert_one(warnings("/x"), 1, "served to anyone");
}

#[test]
fn what_would_weaken_security_if_ignored_is_refused_by_name() {
    assert_one(mistakes("/x \\\n *(rw,sec=none)"), 2, "`sec=none` is refused");
    assert_one(mistakes("/x *(squash_uids=0-99)"), 1, "`squash_uids` is refused");
    assert_one(mistakes("/x *(noaccess)"), 1, "unknown option `noaccess`");
    assert_one(mistakes("/x gss/krb5(rw)"), 1, "Kerberos");
}

#[test]
fn what_only_kerberos_callers_may_do_is_not_given_to_others() {
    let [sys, kerberos] = &options("nas(sec=sys,ro,sec=krb5,rw,no_root_squash,insecure)")[..]
    else {
        panic!("two rules");
    };
    assert_eq!(*sys, Options { flavors: Some(vec![Flavor::Sys]), ..options("nas").remove(0) });
    assert_eq!(kerberos.flavors, Some(vec![Flavor::Krb5]));
    assert_eq!(
        (kerberos.read_only, kerberos.squash, kerberos.ports),
        (false, Squash::None, Ports::Any)
    );
    assert_eq!(read_only("nas(sec=krb5,rw,sec=sys,ro)"), [false, true]);
    assert_eq!(read_only("nas(sec=krb5:sys,rw)"), [false]);
    assert_eq!(read_only("-sec=krb5p nas(rw)"), [false]);
    assert_eq!(warnings("/x *(sec=krb5,rw,sec=sys,ro)"), [""; 0]);
}

#[test]
fn a_certificate_goes_before_every_address_and_needs_tls() {
    let uids =
        Vec::from_iter(options("nas cert:*(uid=2) cert:laptop(uid=1)").iter().map(|it| it.uid));
    assert_eq!(uids, [Some(1), Some(2), None]);
    assert_eq!(options("nas(xprtsec=mtls)")[0].channels, Some(vec![Channel::MutualTls]));
    assert_one(warnings("/x cert:a(xprtsec=tls)"), 1, "serves no one");
    assert_one(warnings("/x *(xprtsec=none:tls)"), 1, "TLS is not offered");
}

#[test]
fn a_harmless_option_is_warned_of_once() {
    for option in ["insecure_locks", "fsloc=stub", "refer=/a@b"] {
        assert_one(warnings(&format!("/x *({option})\n/y *({option})")), 1, "has no effect");
    }
    assert_eq!(warnings("/x *(sec=sys,crossmnt,nohide,hide,xprtsec=none)"), [""; 0]);
    assert_eq!(warnings("/x *(no_subtree_check,subtree_check,fsid=0,wdelay,no_wdelay)"), [""; 0]);
}

#[test]
fn a_mistake_has_its_line_and_cause() {
    let cases = [
        ("/x *(no_root_sqash)", "did you mean `no_root_squash`?"),
        ("/x *(RW)", "did you mean `rw`?"),
        ("/x *(rw=nas)", "`rw` takes no value"),
        ("/x *(anonuid)", "`anonuid` needs a value"),
        ("/x *(anonuid=-1)", "expected an id"),
        ("/x *(sec=sys:kbr5)", "did you mean `krb5`?"),
        ("/x *(mp=disk)", "needs an absolute path"),
        ("/x *(rw", "bad option list"),
        ("/x a(rw),b(ro)", "bad option list"),
        ("/x a,b(ro)", "comma"),
        ("/x nas -rw", "none does"),
        ("\"/x *(rw)", "quote is not closed"),
        ("/x\u{a0}nas(rw)", "U+00A0"),
        ("“/x y” nas", "U+201C only looks like a quote"),
        ("nas(rw)", "end it with \\"),
        ("/x 10.0.0.0/33", "at most 32"),
        ("/x 10.0.0.0/255.0.255.0", "netmask"),
        ("/x 10.0.0.256", "not a valid address"),
        ("/x 10.1", "not a valid address"),
        ("/x 192.168.1.*", "write a network"),
        ("/x [::1]", "without brackets"),
        ("/x host[0-9", "unclosed"),
        ("/x @(rw)", "name of a netgroup"),
    ];
    for (entry, cause) in cases {
        assert_one(mistakes(&format!("# one\n/y \\\n *\n{entry}\n/z *")), 4, cause);
    }
    assert_eq!(mistakes("/x *(r)\n/y *(w)").len(), 2);
}

#[test]
fn a_mount_point_is_the_exports_own_unless_named() {
    let points = |text| valid(text).exports.remove(0).mount_points;
    assert_eq!(points("/x/y nas(mp) *(mountpoint=/x)"), [Path::new("/x/y"), Path::new("/x")]);
    assert!(points("/x/y nas").is_empty());
}

#[test]
fn mounts_are_hidden_unless_the_last_word_on_it_is_crossmnt_or_nohide() {
    let mounts = |clients| {
        let options = valid(&format!("/x {clients}")).exports.remove(0).rules.remove(0).options;
        (options.hide_mounts, options.nohide)
    };
    assert_eq!(["nas", "-crossmnt,nohide nas(nocrossmnt,hide)"].map(mounts), [(true, false); 2]);
    assert_eq!(
        ["nas(nocrossmnt,crossmnt)", "nas(nohide)"].map(mounts),
        [(false, false), (true, true)]
    );
}

#[test]
fn a_mistake_counts_against_the_export_that_it_is_about() {
    for (entry, expected) in [
        ("/x *(r)", "/x"),
        ("/x nas\n/x/ 10.1", "/x"),
        ("/x \\\n \"nas", "/x"),
        ("/x\u{a0}nas", "/x"),
        ("\"/x y\" \"nas", "/x y"),
        ("  nas(ro)", "/above"),
        ("10.0.0.5 10.0.0.6", "/above"),
        ("10.0.0.0/8 \"nas", "/above"),
        ("-ro nas", "/above"),
        ("@staff", "/above"),
    ] {
        let text = format!("/above -rw\n{entry}\n/below *");
        let (config, report) = read_with(text.as_bytes(), &[]);
        let config = config.expect(entry);
        let mistyped = config.exports.iter().filter(|export| export.is_mistyped);
        let mistyped = Vec::from_iter(mistyped.map(|export| export.name().display().to_string()));
        assert_eq!(mistyped, [expected], "{entry}");
        assert_eq!(report.errors().len(), 1, "{entry}");
    }
}

#[test]
fn a_mistake_whose_export_cannot_be_told_counts_against_the_file() {
    for entry in ["x nas(ro)", "x/y nas(ro)", "x/y(ro)", "\"/x y nas", "\"/x y \\\n nas(ro)"] {
        let text = format!("/above *\n{entry}\n/below *");
        assert!(read_with(text.as_bytes(), &[]).0.is_none(), "{entry}");
    }
    assert!(read_with(b"nas(ro)\n/below *", &[]).0.is_none());
}
