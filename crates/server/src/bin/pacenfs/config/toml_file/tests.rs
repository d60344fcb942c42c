use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use crate::config::export::Ports;
use pacenfs::store::RangeSync;
use pacenfs::{Clients, PacingMode, Rule, Squash};

use super::*;
use crate::config::tests::{assert_one, clients, mistakes, valid, warnings};

const EXPORT: &str = "[[export]]\npath = '/x'\n";

#[test]
fn a_rule_has_its_exports_options_except_those_it_sets() {
    let config = valid(
        "[[export]]\npath = '/x'\nread_only = true\nsync = false\nsquash = 'All'\n\
         anonymous_uid = 7\nanonymous_gid = 8\nprivileged_port = true\nlook_up_groups = true\n\
         owned_by_caller = true\nhide_mounts = true\nacls = false\nshort_ids = true\n\
         xprtsec = 'tls:none'\nsec = 'krb5p:sys'\nuid = 9\n\
         weight = 0x10\nmax_bytes_per_second = '64 MB/s'\n\
         max_calls_per_second = 1_000\n\
         [[export.allow]]\nclients = 'nas'\nread_only = false\nmax_calls_per_second = 'unlimited'\n\
         [[export.allow]]\nclients = ['local', '*']",
    );
    let shared = Options {
        read_only: true,
        sync: false,
        squash: Squash::All,
        anonymous_uid: 7,
        anonymous_gid: 8,
        is_squash_explicit: true,
        ports: Ports::Privileged,
        channels: Some(vec![pacenfs::Channel::Tls, pacenfs::Channel::Clear]),
        flavors: Some(vec![pacenfs::Flavor::Krb5p, pacenfs::Flavor::Sys]),
        uid: Some(9),
        look_up_groups: true,
        owned_by_caller: true,
        hide_mounts: true,
        acls: false,
        readdir_plus: true,
        short_ids: true,
        nohide: false,
        cross_mounts_like_linux: false,
        weight: NonZeroU32::new(16).unwrap(),
        max_bytes_per_second: NonZeroU64::new(64_000_000),
        max_calls_per_second: NonZeroU32::new(1000),
    };
    let own = Options { read_only: false, max_calls_per_second: None, ..shared.clone() };
    let options: Vec<_> = config.rules().map(|rule| &rule.options).collect();
    assert_eq!(options, [&own, &shared, &shared]);
    assert_eq!(config.exports[0].rules[1].hosts, Hosts::Local);
}

#[test]
fn insecure_and_privileged_port_choose_the_ports_together() {
    for (export, rule, ports) in [
        ("", "", Ports::AsNeeded),
        ("", "insecure = true", Ports::Any),
        ("", "privileged_port = false", Ports::Any),
        ("insecure = true", "insecure = false", Ports::AsNeeded),
        ("insecure = true", "privileged_port = true", Ports::Privileged),
        ("privileged_port = true", "insecure = false", Ports::Privileged),
        ("privileged_port = true", "insecure = true", Ports::Any),
    ] {
        let config = valid(&format!("{EXPORT}{export}\n[[export.allow]]\nclients = '*'\n{rule}"));
        assert_eq!(config.exports[0].rules[0].options.ports, ports, "{export}; {rule}");
    }
}

/// No client can tell these two from a reply.
#[test]
fn sync_and_weight_reach_the_library() {
    let config =
        valid(&format!("{EXPORT}allow = [{{ clients = 'local', sync = false, weight = 5 }}, '*']"));
    let rules: Vec<_> = config.rules().flat_map(ClientRule::to_library).collect();
    let changed = Rule::default()
        .flavors([pacenfs::Flavor::Sys])
        .sync(false)
        .weight(NonZeroU32::new(5).unwrap());
    assert_eq!(
        rules,
        [
            (Clients::local(), changed),
            (Clients::anyone(), Rule::default().flavors([pacenfs::Flavor::Sys]))
        ]
    );
}

#[test]
fn settings_reach_the_library() {
    let settings = valid(&format!(
        "drc_entries = 0\nrange_sync = 'msync'\npacing = 'Off'\nsocket_buffer = '64 MiB'\n\
         write_behind = false\nflush_after = '50ms'\ntcp_stall_timeout = 1.5\n{EXPORT}"
    ))
    .settings;
    let (pacing, write_back) = (settings.pacing, settings.write_back);
    assert_eq!((settings.drc_entries, settings.range_sync), (0, RangeSync::Msync));
    assert_eq!((pacing.mode, pacing.socket_buffer), (PacingMode::Off, Some(64 << 20)));
    assert_eq!(pacing.tcp_stall_timeout, Duration::from_millis(1500));
    assert_eq!((write_back.write_behind, write_back.flush_after.as_millis()), (false, 50));
}

#[test]
fn relative_paths_start_at_the_files_folder() {
    let config = valid("state_dir = 'state'\n[[export]]\npath = './a/'\nmount_point = true");
    assert_eq!(config.settings.state_dir.unwrap(), Path::new("/nowhere/state"));
    assert_eq!(config.exports[0].paths(), [Path::new("/nowhere/a")]);
    assert_eq!(config.exports[0].mount_points, [Path::new("/nowhere/a")]);
    let at_home = valid("[[export]]\npath = '~/a'\nmount_point = false").exports.remove(0);
    assert_eq!(at_home.source, Source::Directory(std::env::home_dir().unwrap().join("a")));
    assert!(at_home.mount_points.is_empty());
}

#[test]
fn rules_keep_their_order_and_one_that_cannot_apply_is_warned_of() {
    let file = format!(
        "listen = '0.0.0.0:1'\n{EXPORT}allow = ['192.0.2.0/24',\n{{ clients = 'nas', sync = false }}]"
    );
    assert_eq!(clients(&valid(&file)), ["192.0.2.0/24", "nas (192.0.2.7)"]);
    assert_one(warnings(&file), 5, "the one for 192.0.2.0/24 on line 4 matches first");
}

#[test]
fn a_mistake_in_a_setting_has_its_line_and_cause() {
    let cases = [
        ("lisen = '127.0.0.1:1'", "unknown key `lisen`; did you mean `listen`?"),
        ("state-dir = '/s'", "did you mean `state_dir`?"),
        ("read_only = true", "it belongs under [[export]]"),
        ("listen = 70000", "bad value for `listen`: expected an address and a port"),
        ("listen = ['127.0.0.1:1']", "expected a single value"),
        ("pacing = 'adaptve'", "did you mean `adaptive`?"),
        ("range_sync = 'quick'", "expected one of auto, io-uring, msync, fsync"),
        ("write_behind = 'maybe'", "expected one of true, false"),
        ("dirty_limit = '64 MiBs'", "expected a size"),
        ("dirty_limit = 64MiB", "bad TOML in \"dirty_limit = 64MiB\""),
        ("pacing =\u{a0}'off'", "U+00A0 only looks like a space"),
        ("pacing = “off”", "U+201C only looks like a quote"),
        ("flush_after = 0", "more than zero"),
        ("drc_entries = -1", "bad value for `drc_entries`"),
        ("udp_total_bytes = '1KiB'", "must be at least"),
    ];
    for (setting, cause) in cases {
        assert_one(mistakes(&format!("# one\n{setting}\n{EXPORT}")), 2, cause);
    }
}

#[test]
fn a_mistake_in_an_export_has_its_line_and_cause() {
    let cases = [
        ("readonly = true", "did you mean `read_only`?"),
        ("listen = '127.0.0.1:1'", "it belongs at the top"),
        ("clients = '*'", "it belongs under [[export.allow]]"),
        ("zzz = 1", "the keys under [[export]] are path, "),
        ("read_only = 'no'", "expected true or false"),
        ("squash = 'rot'", "did you mean `root`?"),
        ("anonymous_uid = 4294967295", "expected an id"),
        ("weight = 0", "from 1 to"),
        ("max_bytes_per_second = 0", "more than zero"),
        ("mount_as = 'media'", "begins with /"),
        ("mount_as = '/a/../b'", "has no .."),
        ("allow = ['10.0.0.0/8', '']", "bad client"),
        ("allow = { clients = '*', insecure = true, privileged_port = true }", "contradicts"),
        ("allow = { clients = '*', sqash = 'all' }", "did you mean `squash`?"),
        ("[[export.allow]]\nread_only = true", "a rule needs `clients`"),
        ("path = '/y'", "duplicate key"),
        ("[[exports]]\npath = '/y'", "did you mean `export`?"),
        ("[[export]]", "needs `path`"),
        ("[[export]]\npath = '/y'\nmemory = 1", "not both"),
        ("[[export]]\nmemory = '1GiB'", "needs `mount_as`"),
        ("[[export]]\nmemory = 1\nmount_as = '/x/'", "\"/x\" is exported already on line 1"),
    ];
    for (line, cause) in cases {
        assert_one(mistakes(&format!("{EXPORT}{line}\n")), 3, cause);
    }
}

#[test]
fn all_mistakes_are_reported_in_the_files_order() {
    let found = mistakes("pacing = 1\n[[export]]\nweight = 0\npath = '/x'\nb = 1\na = 1");
    let lines: Vec<_> = found.iter().map(|mistake| &mistake[..3]).collect();
    assert_eq!(lines, ["f:1", "f:3", "f:5", "f:6"]);
}

#[test]
fn only_an_export_has_limits_for_all_clients_together() {
    let limits = "max_total_bytes_per_second = '8MB'\nmax_total_calls_per_second = 50";
    let export = &valid(&format!("{EXPORT}{limits}")).exports[0];
    assert_eq!(export.max_total_bytes_per_second, NonZeroU64::new(8_000_000));
    assert_eq!(export.max_total_calls_per_second, NonZeroU32::new(50));
    assert_eq!(mistakes(&format!("{EXPORT}[[export.allow]]\nclients = '*'\n{limits}")).len(), 2);
}
