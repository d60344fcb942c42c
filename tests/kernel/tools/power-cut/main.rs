//! Cuts a server's power in the middle of a workload, and checks that it kept its promises.
//!
//!     power-cut FIRST-SEED CUTS COMMAND...
//!
//! The command boots the server; see [`Machine`]. Each boot checks the last cut and runs the next.
//! The record of what was acknowledged stays in this process. Exits with 3 if something was lost.

mod file;
mod ledger;
mod machine;
mod step;
mod workload;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use ledger::Ledger;
use machine::Machine;
use support::{Client, Fh};
use workload::Workload;

const SOMETHING_LOST: u8 = 3;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |index: usize| arguments.get(index).and_then(|text| text.parse::<u64>().ok());
    let (Some(first_seed), Some(cuts @ 1..), 3..) = (number(0), number(1), arguments.len()) else {
        eprintln!("usage: power-cut FIRST-SEED CUTS COMMAND...");
        return ExitCode::from(2);
    };
    let command = &arguments[2..];

    let mut acknowledged = BTreeMap::<_, usize>::new();
    let mut machine = Machine::boot(command);
    for seed in first_seed..first_seed + cuts {
        let ledgers = work_until_cut(&machine, seed);
        drop(machine);
        machine = Machine::boot(command);
        for ledger in ledgers {
            if let Err(loss) = ledger.verify(&machine.connect()) {
                println!("lost after the cut with seed {seed}: {loss}");
                return ExitCode::from(SOMETHING_LOST);
            }
            ledger.history().for_each(|kind| *acknowledged.entry(kind).or_default() += 1);
        }
    }
    let counts: Vec<_> = acknowledged.iter().map(|(kind, n)| format!("{n} {kind}")).collect();
    println!("{cuts} cuts lost nothing; acknowledged: {}", counts.join(", "));
    ExitCode::SUCCESS
}

/// Runs clients until a random number of their calls have been answered, and cuts the power.
fn work_until_cut(machine: &Machine, seed: u64) -> Vec<Ledger> {
    let mut rng = Rng::with_seed(seed);
    // Several clients share syncs. A lone one shows a missing sync that another's would cover.
    let clients = [1, 1, 2, 4][rng.usize(..4)];
    let answers_before_cut = rng.usize(20..300);
    let delay = Duration::from_micros(if rng.bool() { 0 } else { rng.u64(..5000) });

    let setup = machine.connect();
    let export = setup.mount("/export").expect("MNT");
    let top = setup.mkdir(export, format!("seed-{seed}")).expect("MKDIR");
    let shared = setup.create(top, "shared").expect("CREATE");

    thread::scope(|scope| {
        let (answered, answers) = mpsc::channel();
        let start = |index| {
            let (client, answered) = (machine.connect(), answered.clone());
            let home: Fh = client.mkdir(top, format!("client-{index}")).expect("MKDIR");
            let ledger = Ledger::new(home, file::File::part_of_shared(shared, index));
            let workload = Workload::new(rng.fork());
            scope.spawn(move || work(machine, &client, workload, ledger, &answered))
        };
        let threads: Vec<_> = (0..clients).map(start).collect();
        drop(answered);
        answers.iter().nth(answers_before_cut).expect("the clients run until the cut");
        thread::sleep(delay);
        machine.cut_power();
        threads.into_iter().map(|thread| thread.join().expect("no client fails")).collect()
    })
}

fn work(
    machine: &Machine,
    client: &Client,
    mut workload: Workload,
    mut ledger: Ledger,
    answered: &mpsc::Sender<()>,
) -> Ledger {
    loop {
        let step = workload.next(&ledger);
        ledger.begin(step.clone());
        match step.perform(client) {
            Ok(answer) => ledger.acknowledge(answer),
            Err(_) if machine.is_off() => return ledger,
            Err(error) => panic!("{step:?} got no reply though the power was on: {error}"),
        }
        // No one listens once the cut is made.
        answered.send(()).ok();
    }
}
