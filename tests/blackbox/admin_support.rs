//! The admin commands, aimed at one test's server.

use std::path::{Path, PathBuf};

use serde_json::Value;
use support::{Account, Process};

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn state_dir(server: &Process) -> PathBuf {
    server.state_home().join("pacenfs")
}

pub fn run_as(account: Account, state_dir: &Path, args: &[&str]) -> Ran {
    let mut command = account.pacenfs();
    command.args(args).arg("--state-dir").arg(state_dir);
    let mut process = Process::spawn(command);
    let code = process.wait().code().expect("no signal ended it");
    Ran { code, stdout: process.stdout(), stderr: process.stderr() }
}

pub fn run(server: &Process, args: &[&str]) -> Ran {
    run_as(Account::current(), &state_dir(server), args)
}

/// What a command prints, which must succeed.
#[track_caller]
pub fn text(server: &Process, args: &[&str]) -> String {
    let ran = run(server, args);
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout
}

#[track_caller]
pub fn json(server: &Process, command: &str) -> Value {
    text(server, &[command, "--json"]).parse().expect("JSON")
}

/// The one socket in `state_dir`, if there is one.
pub fn socket_in(state_dir: &Path) -> Option<PathBuf> {
    let mut sockets = state_dir.join("admin").read_dir().ok()?.flatten();
    let only = sockets.next()?.path();
    assert!(sockets.next().is_none(), "there are several sockets");
    Some(only)
}
