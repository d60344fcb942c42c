//! `pacenfs mount`, with stand-ins for `mount`, `umount` and `sudo`. Real mounts are for tests/kernel.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::process::Signal;
use support::Transport::Tcp;
use support::{Account, IS_PORTABLE, Process, wait_until};
use tempfile::TempDir;

/// They use only what is built into the shell, since no other program is on the path.
const PROGRAMS: [(&str, &str); 3] = [
    (
        "mount",
        r#"[ $# != 0 ] || { ! read -r line <"$SITE/table" || echo "$line"; exit; }
echo "mount $*" >>"$SITE/calls"
[ ! -e "$SITE/refusing" ] || { echo "mount: unknown filesystem type 'nfs'." >&2; exit 32; }
echo "$5 on $6 type nfs ($4)" >"$SITE/table""#,
    ),
    (
        "umount",
        r#"echo "umount $*" >>"$SITE/calls"
[ $# = 2 ] || [ ! -e "$SITE/busy" ] || { echo "umount: target is busy." >&2; exit 32; }
: >"$SITE/table""#,
    ),
    ("sudo", r#"echo sudo >>"$SITE/calls"; exec "$@""#),
];

struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(Account::ordinary().temp_dir());
        for dir in ["bin", "files", "mnt"] {
            fs::create_dir(site.path(dir)).unwrap();
        }
        PROGRAMS.iter().for_each(|(name, script)| site.install(name, script));
        ["table", "calls"].iter().for_each(|name| site.write(name, ""));
        site.write("files/file", "kept");
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
        fs::set_permissions(self.path(name), PermissionsExt::from_mode(0o777)).unwrap();
    }

    /// Through a child, since a program cannot run while another test's fork has it open for writing.
    fn install(&self, name: &str, script: &str) {
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod 755 "$0""#;
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", write]).arg(self.path("bin").join(name)).arg(script);
        assert!(shell.status().unwrap().success());
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap().replace(self.path("").to_str().unwrap(), "/")
    }

    /// Returns once it has mounted or exited.
    fn run(&self, args: &[&str]) -> Process {
        let mut command = Account::ordinary().pacenfs();
        command.arg("mount").args(args).current_dir(&self.0).env("SITE", self.0.path());
        command.env("PATH", self.path("bin")).env("XDG_STATE_HOME", self.path("state"));
        let mut process = Process::spawn(command);
        wait_until("it has mounted", || {
            !process.is_running() || process.stdout().contains("Ctrl-C")
        });
        process
    }

    #[track_caller]
    fn refuses(&self, args: &[&str], code: i32, cause: &str) {
        let (before, mut process) = (self.read("table"), self.run(args));
        assert_eq!(process.wait().code(), Some(code));
        assert!(process.stderr().lines().last().unwrap().contains(cause));
        assert_eq!(self.read("table"), before);
    }
}

#[test]
fn it_mounts_with_this_systems_options_and_unmounts_at_the_end() {
    let site = Site::new();
    let mut process = site.run(&["--memory", "mnt", "--read-only"]);
    let port = process.addr().port();
    process.client(Tcp).mount("/memory").unwrap();
    process.signal(Signal::INT);
    assert!(process.wait().success());
    let (sudo, own) = match IS_PORTABLE {
        true => ("", "locallocks,nfc"),
        false => ("sudo\n", "mountproto=tcp,addr=127.0.0.1,nolock"),
    };
    let options =
        format!("vers=3,proto=tcp,port={port},mountport={port},{own},hard,nosuid,nodev,ro");
    let expected = format!("{sudo}mount -t nfs -o {options} 127.0.0.1:/memory /mnt\numount /mnt\n");
    assert_eq!(site.read("calls"), expected);
    assert_eq!(process.stderr().contains("sudo"), !IS_PORTABLE);
}

#[test]
fn after_a_kill_it_revives_the_mount_on_its_port_with_its_handles() {
    let site = Site::new();
    let mut first = site.run(&["files", "mnt"]);
    let client = first.client(Tcp);
    let file = client.lookup(client.mount("/files").unwrap(), "file").unwrap();
    site.refuses(&["files", "mnt"], 1, "its server may still run");
    first.kill();
    site.refuses(&["--memory", "mnt"], 1, "files is mounted there; unmount that first");
    let mut second = site.run(&["files", "mnt/"]);
    // Another test's socket may have been given the port meanwhile.
    wait_until("it has its port back", || {
        let has_it = second.is_running() || !second.stderr().contains("port");
        second = if has_it { return true } else { site.run(&["files", "mnt/"]) };
        false
    });
    assert!(second.stdout().starts_with("Revived") && second.addr() == first.addr());
    assert_eq!(second.client(Tcp).contents(file).unwrap(), b"kept");
    second.signal(Signal::TERM);
    assert!(second.wait().success());
    assert_eq!(
        (site.read("calls").matches("mount -t").count(), site.read("table")),
        (1, "".into())
    );
}

#[test]
fn a_mount_that_is_in_use_is_detached_and_served_until_it_is_free_or_time_is_up() {
    for is_freed in [true, false] {
        let site = Site::new();
        site.write("busy", "");
        let timeout = if is_freed { "10m" } else { "4s" };
        let mut process = site.run(&["--memory", "mnt", "--stop-timeout", timeout]);
        let client = process.client(Tcp);
        let root = client.mount("/memory").unwrap();
        process.signal(Signal::TERM);
        wait_until("it says so", || process.stderr().contains("target is busy"));
        assert_eq!(site.read("table"), "");
        if is_freed {
            client.put(root, "late", "data");
            drop(client);
        }
        assert_eq!(process.wait().success(), is_freed);
    }
}

#[test]
fn each_failure_names_its_cause_and_mounts_nothing() {
    let site = Site::new();
    site.refuses(&["files", "missing"], 1, "No such file");
    site.refuses(&["--memory", "files/file"], 1, "not a directory");
    site.refuses(&["mnt", "mnt"], 2, "would cover the source");
    site.refuses(&[".", "mnt"], 2, "is inside the source");
    site.refuses(&["--memory", "."], 2, "would cover the state directory");
    site.refuses(&["--config", "table", "mnt"], 2, "serve takes a file");
    site.write("table", &format!("tmpfs on {} type tmpfs (rw)\n", site.path("mnt").display()));
    site.refuses(&["files", "mnt"], 1, "it is busy: tmpfs is mounted there");
    site.write("table", "");
    assert_eq!(site.read("calls"), "");
    site.write("refusing", "");
    site.refuses(&["files", "mnt"], 1, "unknown filesystem type 'nfs'");
    // macOS needs no root.
    if !IS_PORTABLE {
        site.install("sudo", "echo 'sudo: a password is required' >&2; exit 1");
        site.refuses(&["files", "mnt"], 1, "sudo failed: sudo: a password is required");
        fs::remove_file(site.path("bin/sudo")).unwrap();
        site.refuses(&["files", "mnt"], 1, "sudo is not installed");
    }
}
