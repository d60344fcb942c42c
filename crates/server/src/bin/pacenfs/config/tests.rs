//! What holds for both kinds of file, and what their tests share.

use std::io;
use std::net::IpAddr;
use std::path::Path;

use clap::{Args, Command, FromArgMatches};
use pacenfs::Squash;

use super::exports_file::options::{HARMLESS, HONOURED, REFUSED};
use super::*;

/// Knows one name, and asks no name server.
fn resolver(name: &str) -> io::Result<Vec<IpAddr>> {
    match name {
        "nas" => Ok(vec![[192, 0, 2, 7].into()]),
        "localhost" => hosts::system_resolver(name),
        "slow" => Err(io::ErrorKind::TimedOut.into()),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}

pub(super) fn read_with(bytes: &[u8], flags: &[&str]) -> (Option<Config>, Report) {
    let command = Overrides::augment_args(Command::new("test").no_binary_name(true));
    let overrides = Overrides::from_arg_matches(&command.get_matches_from(flags)).unwrap();
    let file = Path::new("/nowhere/f");
    let mut loader = Loader::new(Origin::File(file.into()), overrides);
    loader.resolver = resolver;
    let mut report = Report::new(Some(Path::new("f")));
    let config = loader.parse(bytes, file, &mut report);
    config.iter().for_each(|config| config.check_address(config.address(), &mut report));
    (config, report)
}

#[track_caller]
fn valid_with(text: impl AsRef<[u8]>, flags: &[&str]) -> Config {
    let (config, report) = read_with(text.as_ref(), flags);
    assert_eq!([report.mistakes(), report.errors()].concat(), [""; 0]);
    config.unwrap()
}

#[track_caller]
pub(super) fn valid(text: &str) -> Config {
    valid_with(text, &[])
}

pub(super) fn mistakes(text: &str) -> Vec<String> {
    let report = read_with(text.as_bytes(), &[]).1;
    [report.mistakes(), report.errors()].concat()
}

#[track_caller]
pub(super) fn warnings(text: &str) -> Vec<String> {
    valid(text);
    read_with(text.as_bytes(), &[]).1.warnings()
}

/// There must be one finding, which is on `line` and has `words`.
#[track_caller]
pub(super) fn assert_one(findings: Vec<String>, line: usize, words: &str) {
    let is_it = |one: &String| one.starts_with(&format!("f:{line}: ")) && one.contains(words);
    assert!(findings.len() == 1 && is_it(&findings[0]), "not line {line}, {words:?}: {findings:?}");
}

/// The first export's clients.
pub(super) fn clients(config: &Config) -> Vec<String> {
    config.exports[0].rules.iter().map(|rule| rule.hosts.to_string()).collect()
}

const TOML: &str =
    "# é\nflush_after = \"50ms\"\n[[export]]\npath = \"/x/é\"\nallow = [\n \"nas\",\n]\n";
const EXPORTS: &str = "# é\n/x/é -rw \\\n nas(async) \\\n *(ro)\n\n/y 10.0.0.0/8\n";

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    for original in [TOML, EXPORTS] {
        let windows = original.replace('\n', "\r\n");
        let marked = format!("\u{feff}{windows}");
        let saved: [Vec<u8>; 8] = [
            original.replace('\n', "\r").into(),
            original.replace(' ', "\t").into(),
            original.replace('\n', " \t\r\n").into(),
            original.trim_end().into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into(),
            [b"# \xe9", &original.as_bytes()["# é".len()..]].concat(),
        ];
        let expected = valid(original);
        for (index, bytes) in saved.iter().enumerate() {
            let read = valid_with(bytes, &[]);
            assert_eq!(read.exports, expected.exports, "form {index}");
            assert_eq!(read.settings, expected.settings, "form {index}");
        }
    }
}

#[test]
fn utf16_without_a_mark_is_refused_by_name() {
    for (text, order) in [TOML, EXPORTS].into_iter().zip([u16::to_le_bytes, u16::to_be_bytes]) {
        let bytes: Vec<_> = text.encode_utf16().flat_map(order).collect();
        let found = read_with(&bytes, &[]).1.mistakes();
        assert!(found.len() == 1 && found[0].contains("UTF-16 without a byte order"), "{found:?}");
    }
}

#[test]
fn a_path_in_another_encoding_is_refused_rather_than_misread() {
    for bytes in [&b"\n/caf\xe9 *\n"[..], b"[[export]]\npath = '/caf\xe9'\n"] {
        assert_one(read_with(bytes, &[]).1.mistakes(), 2, "save the file as UTF-8");
    }
}

#[test]
fn the_kind_of_file_is_told_by_its_content() {
    assert_eq!(valid("# a = b\n\n/a=b *(anonuid=5)").format, Format::Exports);
    assert_eq!(valid("# /srv *(rw)\nexport = [{ path = '/x' }]").format, Format::Toml);
    assert_one(mistakes("srv *(anonuid=5)"), 1, "expected an absolute path");
    assert_one(mistakes("listen 127.0.0.1:1\n[[export]]"), 1, "bad TOML");
    assert_eq!(mistakes("# nothing\n"), ["f: nothing is exported"]);
}

#[test]
fn flags_override_the_file() {
    let file = "listen = '127.0.0.1:1'\ndirty_limit = '1MiB'\nflush_after = 7\n\
                [[export]]\npath = '/x'\nweight = 3\nallow = { clients = 'nas', weight = 9 }";
    let flags = ["--listen=127.0.0.1:2", "--dirty-limit=1GiB", "--read-only", "--async"];
    let config = valid_with(file, &flags);
    assert_eq!(config.address().port(), 2);
    let write_back = &config.settings.write_back;
    assert_eq!((write_back.dirty_limit, write_back.flush_after.as_secs()), (1 << 30, 7));
    let options = &config.exports[0].rules[0].options;
    assert_eq!((options.read_only, options.sync, options.weight.get()), (true, false, 9));

    let config = valid_with(file, &["--allow=10.0.0.0/8"]);
    assert_eq!(clients(&config), ["10.0.0.0/8"]);
    assert_eq!(config.exports[0].rules[0].options.weight.get(), 3);
}

#[test]
fn not_squashing_root_leaves_those_who_are_all_squashed() {
    let config = valid_with("/x nas 10.0.0.0/8(all_squash)", &["--no-root-squash"]);
    let squashes: Vec<_> = config.rules().map(|rule| rule.options.squash).collect();
    assert_eq!(squashes, [Squash::None, Squash::All]);
}

#[test]
fn only_an_exports_file_with_remote_clients_leaves_loopback_unasked() {
    for remote in ["/x nas", "/x gone", "/x *", "/x localhost 10.0.0.1", "/x 0.0.0.0/1"] {
        assert!(valid(remote).address().ip().is_unspecified(), "{remote}");
    }
    for local in ["/x localhost", "/x 127.0.0.0/8", "[[export]]\npath = '/x'\nallow = '*'"] {
        assert_eq!(valid(local).address().to_string(), "127.0.0.1:2049", "{local}");
    }
    assert_eq!(
        valid_with("/x *", &["--listen=127.0.0.1:2049"]).address().to_string(),
        "127.0.0.1:2049"
    );
    let unreachable = warnings("[[export]]\npath = '/x'\nallow = '*'");
    assert!(unreachable[0].ends_with("other machines need listen = \"0.0.0.0:2049\""));
}

#[test]
fn a_file_without_clients_may_not_leave_loopback() {
    let file = "listen = '0.0.0.0:2049'\n[[export]]\npath = '/x'\n";
    assert_one(mistakes(file), 1, "say who may connect");
    let config = valid(&format!("{file}[[export]]\npath = '/y'\nallow = '*'"));
    assert_eq!(config.exports[0].rules[0].hosts, Hosts::Local);
}

#[test]
fn a_name_stands_for_its_addresses_and_without_any_keeps_its_place() {
    let config = valid("/x NAS gone");
    assert_eq!(clients(&config), ["nas (192.0.2.7)", "gone (no address)"]);
    let rules = config.rules().flat_map(ClientRule::to_library);
    let served: Vec<_> = rules.map(|(clients, _)| clients.to_string()).collect();
    assert_eq!(served, ["192.0.2.7/32", "gone"]);
    assert_one(warnings("\n/x nas gone"), 2, "gone has no address");
}

#[test]
fn a_denial_of_an_unknown_name_withholds_only_its_own_export() {
    let text = "[[export]]\npath = '/x'\ndeny = 'nass'\n[[export]]\npath = '/y'";
    let (config, report) = read_with(text.as_bytes(), &[]);
    let withheld = Vec::from_iter(config.unwrap().exports.iter().map(|it| it.is_mistyped));
    assert_eq!(withheld, [true, false]);
    assert_one(report.errors(), 3, "cannot deny nass");
}

#[test]
fn a_denial_of_an_unknown_name_is_a_mistake_unless_the_name_server_is_down() {
    let denying = |name| format!("[[export]]\npath = '/x'\nallow = '127.0.0.0/8'\ndeny = '{name}'");
    assert_eq!(warnings(&denying("nas")), [""; 0]);
    assert_one(mistakes(&denying("nass")), 4, "cannot deny nass");
    assert_one(mistakes(&denying("@pacenfs-typo")), 4, "cannot deny @pacenfs-typo");
    assert_one(warnings(&denying("slow")), 4, "clients wait until it has one");
    assert!(read_with(b"/x *(rw)", &["--deny", "nass"]).0.is_none());
}

#[test]
fn a_setting_differs_only_if_its_meaning_does() {
    let given = |top: &str| valid(&format!("{top}\n[[export]]\npath = '/x'")).given;
    let old = given("dirty_limit = '64MiB'\ndrc_entries = 5\nflush_after = '1s'");
    let new = given("dirty_limit = 67_108_864\npacing = 'adaptive'\nflush_after = '2s'");
    assert_eq!(new.differences(&old), ["drc_entries", "flush_after"]);
}

#[test]
fn an_inner_export_whose_rules_would_not_hold_is_refused_or_as_on_linux_warned_of() {
    assert_one(warnings("/x *\n/xy nas\n/x/y nas"), 3, "\"/x/y\" is inside the export \"/x\"");
    assert_eq!(warnings("/x *\n/x/y *(rw)"), [""; 0]);

    let scratch = tempfile::tempdir().unwrap();
    std::fs::create_dir(scratch.path().join("inner")).unwrap();
    let dir = scratch.path().display();
    let both =
        |inner| format!("[[export]]\npath = '{dir}'\n[[export]]\npath = '{dir}/inner'\n{inner}");
    assert_one(mistakes(&both("read_only = true")), 3, "cannot be enforced");
    assert_eq!(warnings(&both("squash = 'none'")), [""; 0]);
    assert_eq!(warnings(&both("read_only = true\nmount_point = true")), [""; 0]);
}

fn manual() -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/configuration.md");
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn the_manual_has_a_row_for_every_key() {
    let manual = manual();
    for key in toml_file::SECTIONS.iter().flat_map(|section| (section.keys)()) {
        assert!(manual.contains(&format!("\n| `{key}` |")), "docs/configuration.md lacks {key}");
    }
}

#[test]
fn the_manual_names_every_option_of_exports_files() {
    let manual = manual();
    let others = HARMLESS.iter().chain(REFUSED).flat_map(|(names, _)| *names);
    for option in HONOURED.iter().chain(others) {
        let is_named = ["`", "="].iter().any(|end| manual.contains(&format!("`{option}{end}")));
        assert!(is_named, "docs/configuration.md lacks {option}");
    }
}

#[test]
fn the_manuals_examples_are_valid() {
    let manual = manual();
    let examples: Vec<_> = manual.split("```toml\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        valid(example.split_once("```").unwrap().0);
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_damaged_file_is_either_read_or_explained(
        original in proptest::sample::select(vec![TOML, EXPORTS]),
        at: proptest::sample::Index,
        byte: u8,
    ) {
        let mut bytes = original.as_bytes().to_vec();
        *at.get_mut(&mut bytes) = byte;
        let (config, report) = read_with(&bytes, &[]);
        assert_eq!(config.is_none(), report.has_mistakes());
        assert!(report.mistakes().iter().all(|mistake| !mistake.contains(char::is_control)));
    }
}

#[test]
fn two_spellings_of_one_mount_path_are_a_mistake() {
    assert_one(mistakes("/nowhere/../x *(ro)\n/x *(ro)\n"), 2, "exported already on line 1");
    valid("[[export]]\npath = \"/nowhere/../x\"\nmount_as = \"/x\"\n");
}
