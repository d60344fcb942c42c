//! `pacenfs check`, and what `serve` says of a file that it cannot use.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use support::*;

use crate::config_support::Site;

/// The exit code, standard output and standard error.
fn run(words: &[&str], file: impl AsRef<OsStr>) -> (Option<i32>, String, String) {
    let mut command = Account::current().pacenfs();
    command.args(words).arg(file);
    let mut process = Process::spawn(command);
    (process.wait().code(), process.stdout(), process.stderr())
}

const SERVE: &[&str] = &["serve", "--listen", "127.0.0.1:0", "--config"];

#[test]
fn every_example_is_valid() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    let cases = [
        ("laptop.toml", "/scratch: up to 2 GiB in memory"),
        ("lan.toml", "read-only; everyone acts as uid 1500, gid 1500; at most 40 MB a second"),
        ("netboot.toml", "for 10.0.0.0/24:\n    read-only; root acts as root\n"),
        ("database.toml", "served only while /data is a mount point"),
        ("exports", "That is every address"),
    ];
    for (name, meaning) in cases {
        let (code, stdout, stderr) = run(&["check"], examples.join(name));
        assert_eq!(code, Some(0), "{name}: {stderr}");
        assert!(stdout.contains(meaning), "{name}: {stdout}");
    }
    let files = fs::read_dir(examples).unwrap().map(|entry| entry.unwrap().path());
    let toml_files = files.filter(|path| path.extension().is_some_and(|end| end == "toml"));
    assert_eq!(toml_files.count(), cases.len() - 1, "an example is not listed here");
}

#[test]
fn a_denied_certificate_that_could_be_left_out_is_a_mistake() {
    let config = "[[export]]\npath = 'a'\nallow = '10.0.0.0/8'\ndeny = 'cert:laptop'\n";
    let site = Site::new(Account::current(), config);
    let (code, _, stderr) = run(&["check"], site.file());
    assert!(code != Some(0) && stderr.contains("could get in by the rule for 10."), "{stderr}");
}

#[test]
fn check_says_what_a_file_means() {
    let site =
        Site::new(Account::current(), "$D/a 127.0.0.0/8 127.0.0.2(rw,async,insecure,fsid=1,pnfs)");
    let (code, stdout, stderr) = run(&["check"], site.file());
    let expected = format!(
        "This exports file is valid.
It listens on 127.0.0.1:2049, TCP and UDP.

{}: a directory
  for 127.0.0.2:
    read and write, answered before it is durable; root acts as uid 65534, gid 65534; mounts inside it are hidden
    any user there can claim any uid, from any port
  for 127.0.0.0/8:
    read-only; root acts as uid 65534, gid 65534; only from ports below 1024; mounts inside it are hidden
",
        site.path("a")
    );
    assert_eq!(code, Some(0));
    assert!(stdout.starts_with(&expected), "{stdout}");
    assert!(
        stderr.contains("file:1: `pnfs` has no effect") && !stderr.contains("fsid"),
        "{stderr}"
    );
}

#[test]
fn check_and_serve_report_every_mistake_and_exit_with_1() {
    let site = Site::new(Account::current(), "$D/a *(rw,sec=none)\r\n\r\n$D/b *(asnyc)\r\n");
    for command in [&["check"], SERVE] {
        let (code, stdout, stderr) = run(command, site.file());
        assert_eq!((code, stdout.as_str()), (Some(1), ""));
        let file = site.path("file");
        assert!(stderr.contains(&format!("{file}:1: `sec=none` is refused")), "{stderr}");
        let misspelt = format!("{file}:3: unknown option `asnyc`; did you mean `async`?");
        assert!(stderr.contains(&misspelt), "{stderr}");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    let site = Site::new(Account::current(), "\x7fELF\0\0\0");
    for (name, cause) in [("none", "No such file"), ("a", "Is a directory"), ("file", "not text")] {
        let (code, _, stderr) = run(&["check"], site.path(name));
        assert_eq!(code, Some(1));
        assert!(stderr.contains(&site.path(name)) && stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn a_missing_directory_is_a_warning_to_check_and_stops_serve() {
    let site = Site::new(Account::current(), "state_dir = 'b'\n[[export]]\npath = 'missing'");
    for (command, expected) in [(&["check"][..], 0), (SERVE, 1)] {
        let (code, _, stderr) = run(command, site.file());
        assert_eq!(code, Some(expected));
        assert!(stderr.contains("file:2: ") && stderr.contains("No such file"), "{stderr}");
    }
}

#[test]
fn no_export_can_be_the_state_directory() {
    let text = "state_dir = 'b'\n[[export]]\npath = 'a'\n[[export]]\npath = 'b'";
    let site = Site::new(Account::current(), text);
    for command in [&["check"], SERVE] {
        let (code, _, stderr) = run(command, site.file());
        assert_eq!(code, Some(1));
        assert!(stderr.contains("file:4: the state directory"), "{stderr}");
    }
    assert_eq!(fs::read_dir(site.path("b")).unwrap().count(), 0);
}
