//! Random calls by several users, with resends and restarts. The local and memory stores must agree
//! with each other and with a model.
//!
//! `MODEL_CASES` sets the number of sequences, and `MODEL_SEED` chooses others.

// So that lints take the helpers for test code too.
#![cfg(test)]

mod findings;
mod probe;
mod request;
mod rules;
mod site;
mod step;
mod tally;
mod tree;
mod trial;

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use pacenfs::store::Caller;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use support::{Account, Transport};

use self::site::{Kind, only_user};
use self::step::{Step, steps};
use self::tally::Tally;
use self::trial::Trial;

#[test]
fn each_caller_acts_as_itself() {
    with_several_users(explore);
}

#[test]
fn all_callers_act_as_one_user() {
    with_one_user(explore);
}

/// Only root's local store can act as each caller, so for others the memory store is alone here.
fn with_several_users(test: impl Fn(&[Kind], Option<Caller>)) {
    test(if only_user().is_none() { &[Kind::Memory, Kind::Local] } else { &[Kind::Memory] }, None);
}

/// Root runs the whole of the calling test again, as an ordinary user.
fn with_one_user(test: impl Fn(&[Kind], Option<Caller>)) {
    match only_user() {
        Some(user) => test(&[Kind::Memory, Kind::Local], Some(user)),
        None => run_as_an_ordinary_user(std::thread::current().name().unwrap()),
    }
}

fn explore(kinds: &[Kind], only_user: Option<Caller>) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let config = Config {
        cases: setting("MODEL_CASES", 40),
        rng_seed: RngSeed::Fixed(setting("MODEL_SEED", 1813).into()),
        failure_persistence: None,
        max_shrink_iters: setting("PROPTEST_MAX_SHRINK_ITERS", 400),
        ..Config::default()
    };
    let (tally, failed) = (Tally::default(), RefCell::new(Vec::new()));
    let cases = (select(&[Transport::Tcp, Transport::Udp][..]), steps());
    let outcome = TestRunner::new(config).run(&cases, |(transport, steps)| {
        let mut log = Log { lines: vec![format!("over {transport:?}")], failed: &failed };
        let mut trial = Trial::start(kinds, only_user.clone(), transport, &mut log.lines, &tally);
        steps.iter().chain([&Step::Audit]).for_each(|step| trial.take(step));
        Ok(())
    });
    match outcome {
        Ok(()) => tally.review(),
        Err(TestError::Fail(reason, _) | TestError::Abort(reason)) => {
            panic!("{}\n{reason}", failed.borrow().join("\n"));
        }
    }
}

/// Keeps the lines of a trial that fails. The last to fail is the most shrunk.
struct Log<'a> {
    lines: Vec<String>,
    failed: &'a RefCell<Vec<String>>,
}

impl Drop for Log<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.failed.replace(std::mem::take(&mut self.lines));
        }
    }
}

fn run_as_an_ordinary_user(test: &str) {
    let Account { uid, gid } = Account::ordinary();
    // Through a descriptor, since the account may not be able to reach the target directory.
    let program = File::open(std::env::current_exe().unwrap()).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command.args(["--exact", test, "--nocapture"]).uid(uid).gid(gid).current_dir("/");
    let output = command.output().unwrap();
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    println!("{errors}{out}");
    assert!(output.status.success() && out.contains("1 passed"), "it failed as uid {uid}");
}
