//! Works a server for a long time, through lost packets and SIGKILLs. See CONTRIBUTING.md.
//!
//!     soak SECONDS SECONDS-BETWEEN-KILLS [COMMAND...]
//!
//! The command is one more client. It gets the server's port as its last argument, creates
//! `started` in `/export`, works until `stop` appears there, and exits with 0 if all was well.

mod files;
mod footprint;
mod link;
mod worker;

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use footprint::{Footprint, Life};
use link::{Link, Restarts, Tally};
use rustix::process::Signal;
use support::{Account, Process, Transport, wait_until};
use worker::{Habit, Worker};

/// The cache's pages count as memory only once used, so the default size would fill for minutes.
const CACHE_ENTRIES: &str = "4096";
const SAMPLE_EVERY: Duration = Duration::from_millis(200);
/// A shorter one is still warming up when it ends.
const SHORTEST_JUDGED_LIFE: Duration = Duration::from_secs(30);
/// For this long before a kill the clients do not pause, so that it meets calls in flight.
const RUSH: Duration = Duration::from_millis(300);

/// What the clients are told.
#[derive(Default)]
struct Orders {
    rush: AtomicBool,
    stop: AtomicBool,
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |index: usize| arguments.get(index).and_then(|text| text.parse::<u64>().ok());
    let (Some(seconds @ 1..), Some(between_kills @ 1..)) = (number(0), number(1)) else {
        eprintln!("usage: soak SECONDS SECONDS-BETWEEN-KILLS [COMMAND...]");
        return ExitCode::from(2);
    };
    soak(seconds.div_ceil(between_kills), Duration::from_secs(between_kills), &arguments[2..]);
    ExitCode::SUCCESS
}

fn soak(kills: u64, between_kills: Duration, command: &[String]) {
    let scratch = Account::current().temp_dir();
    let export = scratch.path().join("export");
    let mut server = serve(&export);
    let at_rest = footprint::files_and_sockets(server.pid());
    let mut companion = Companion::start(command, &server, &export);
    let (orders, restarts) = (Arc::<Orders>::default(), Arc::<Restarts>::default());
    let mut clients = start_clients(&server, &export, &orders, &restarts);

    // The last life ends in no kill, so that what it has leaked is still there to be counted.
    let mut lives = Vec::new();
    for number in 0..=kills {
        if number > 0 {
            orders.rush.store(true, SeqCst);
            thread::sleep(RUSH);
            assert_logged_no_fault(&server);
            server = restarts.during(|| server.restart());
            orders.rush.store(false, SeqCst);
        }
        let (start, mut samples) = (Instant::now(), Vec::new());
        while start.elapsed() + RUSH < between_kills {
            assert!(server.is_running(), "the server ended by itself");
            assert!(!clients.iter().any(JoinHandle::is_finished), "a client failed");
            companion.iter_mut().for_each(Companion::assert_running);
            samples.push(Footprint::of(server.pid()));
            thread::sleep(SAMPLE_EVERY);
        }
        if between_kills >= SHORTEST_JUDGED_LIFE {
            let life = Life::of(&samples);
            println!("after {number} kills: {life}");
            lives.push(life);
        }
    }

    orders.stop.store(true, SeqCst);
    let tally: Tally = clients.drain(..).map(|one| one.join().expect("no client fails")).sum();
    companion.iter_mut().for_each(|companion| companion.stop(&export));
    println!("all data verified after {kills} kills; {tally}");
    assert!(tally.resent > 0 && tally.met_restart > 0, "too little happened to prove anything");

    wait_until("the server has as few files and sockets open as at its start", || {
        footprint::files_and_sockets(server.pid()) <= at_rest
    });
    println!("{}", footprint::judge(&lives).expect("the server stays the same size"));
    server.signal(Signal::TERM);
    assert!(server.wait().success(), "the server failed on SIGTERM");
    assert_logged_no_fault(&server);
}

fn serve(export: &Path) -> Process {
    fs::create_dir(export).expect("make the export");
    fs::set_permissions(export, Permissions::from_mode(0o1777)).expect("open the export to all");
    let options = ["--allow", "127.0.0.0/8", "--no-root-squash", "--drc-entries", CACHE_ENTRIES];
    Process::serve(Account::current(), options.map(OsStr::new).iter().chain([&export.as_os_str()]))
}

/// Each habit on each transport, with an address and a user of its own.
fn start_clients(
    server: &Process,
    export: &Path,
    orders: &Arc<Orders>,
    restarts: &Arc<Restarts>,
) -> Vec<JoinHandle<Tally>> {
    let kinds = Habit::ALL.iter().flat_map(|habit| Transport::BOTH.map(|by| (habit, by)));
    let start = |((habit, transport), number): ((&'static Habit, Transport), u8)| {
        let link = Link::new(server.addr(), transport, number, restarts.clone());
        let name = format!("{}-{transport:?}", habit.name);
        let (export, orders) = (export.to_owned(), orders.clone());
        let thread = thread::Builder::new().name(name.clone());
        let work = move || {
            let mut worker = Worker::new(link, habit, &name, number.into());
            while !orders.stop.load(SeqCst) {
                worker.step();
                let rested = Instant::now() + habit.pause;
                while Instant::now() < rested && !orders.rush.load(SeqCst) {
                    thread::sleep(habit.pause.min(RUSH / 6));
                }
            }
            worker.finish(&export.join(name))
        };
        thread.spawn(work).expect("start a thread")
    };
    kinds.zip(2..).map(start).collect()
}

fn assert_logged_no_fault(server: &Process) {
    let log = server.stderr();
    assert!(!log.contains("panicked") && !log.contains("ERROR"), "the server logged a fault");
}

/// The client that the command line names. It gets SIGTERM if the soak ends first.
struct Companion(Child);

impl Companion {
    fn start(command: &[String], server: &Process, export: &Path) -> Option<Self> {
        let (program, arguments) = command.split_first()?;
        let port = server.addr().port().to_string();
        let child = Command::new(program).args(arguments).arg(port).spawn();
        let mut companion = Self(child.expect("run the command"));
        while !export.join("started").exists() {
            companion.assert_running();
            thread::sleep(SAMPLE_EVERY);
        }
        Some(companion)
    }

    fn assert_running(&mut self) {
        assert_eq!(self.0.try_wait().expect("ask after the command"), None, "the command ended");
    }

    fn stop(&mut self, export: &Path) {
        fs::write(export.join("stop"), "").expect("tell the command to stop");
        assert!(self.0.wait().expect("wait for the command").success(), "the command failed");
    }
}

impl Drop for Companion {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let pid = rustix::process::Pid::from_child(&self.0);
            rustix::process::kill_process(pid, Signal::TERM).ok();
        }
    }
}
