//! `tls`: what encryption costs, and that a connection outlasts the usual life of a key.

use std::hint::black_box;
use std::time::{Duration, Instant};

use pacenfs_client::Transport;
use pacenfs_load::script::Layout;
use pacenfs_load::{Doing, Error, Group, MAX_TRANSFER, Plan, Profile};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

use super::lab::{Lab, MIB, OFF, ON, PartEntry};
use crate::bench::report::Bound;
use crate::bench::rig::{Setup, Storage};
use crate::bench::table::grouped;
use crate::bench::workload::{Operation, scripts};

pub(super) const PARTS: &[PartEntry] = &[
    ("read", |lab| compare(lab, Operation::Read, 4)),
    ("write", |lab| compare(lab, Operation::Write, 4)),
    ("getattr", |lab| compare(lab, Operation::Getattr, 32)),
    ("records", records),
];

const CLIENTS: u32 = 4;
const FILE_SIZE: u64 = 16 * MIB;
const ROUNDS: usize = 9;
const ROUND_SECONDS: f64 = 0.5;
/// The most data in a TLS record.
const RECORD: usize = 16 << 10;
/// After this many, rustls would change its key by default, and Linux would lose the connection.
const USUAL_RECORDS_PER_KEY: u64 = 1 << 24;

fn setup(variant: &str) -> Setup {
    Setup { has_tls: variant == ON, ..Setup::new(Storage::Disk) }
}

fn compare(lab: &mut Lab<'_>, operation: Operation, depth: usize) -> Result<(), Error> {
    let layout = Layout::new(CLIENTS, lab.amount(FILE_SIZE), MAX_TRANSFER);
    let mut rigs = [lab.rig(OFF, setup(OFF))?, lab.rig(ON, setup(ON))?];
    for rig in rigs.iter_mut().flatten() {
        rig.session.create_files(layout.files)?;
        rig.session.fill(layout)?;
    }
    let (profile, time) = (Profile::new(Transport::Tcp, depth), lab.seconds(ROUND_SECONDS));
    let plan = || Plan {
        groups: vec![Group::load(profile, scripts(operation, layout, CLIENTS))],
        time_limit: Some(time),
    };
    let turns = lab.alternate(&mut rigs, "", ROUNDS, plan)?;
    let of_clear = turns.cost_percent.map(|cost| 100.0 - cost);
    let load = format!("{CLIENTS} clients, {depth} in flight each; medians of {ROUNDS} turns");
    let (what, share) = if operation == Operation::Getattr {
        lab.describe(load);
        ("the rate with TLS, of that in clear", of_clear)
    } else {
        let cipher = cipher_rate(time).ok_or("the cipher failed").doing("time the cipher")?;
        lab.describe(format!(
            "{load}; transfers of 1 MiB; one core that only encrypts does {} MB/s",
            grouped(cipher / 1e6)
        ));
        let of_cipher = turns.rate_on.map(|calls| 100.0 * calls * f64::from(MAX_TRANSFER) / cipher);
        let share = of_clear.zip(of_cipher).map(|(of_clear, of_cipher)| of_clear.max(of_cipher));
        ("the rate with TLS, of the lesser of that in clear and the cipher's", share)
    };
    if let Some(share) = share {
        lab.mark(what, share, "%", Bound::AtLeast(70.0));
    }
    Ok(())
}

/// The bytes a second at which one core encrypts full records in place, in its cache, with the
/// suite that the clients get. It is the best of ten tries.
fn cipher_rate(time: Duration) -> Option<f64> {
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &[0; 32]).ok()?);
    let (mut record, mut best) = (vec![0; RECORD], 0.0_f64);
    for _ in 0..10 {
        let (start, mut bytes) = (Instant::now(), 0);
        while bytes == 0 || start.elapsed() < time / 10 {
            for _ in 0..64 {
                // Nothing here is secret, or sent.
                let nonce = Nonce::assume_unique_for_key([0; 12]);
                let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut record).ok()?;
                _ = black_box(tag);
                bytes += RECORD;
            }
        }
        best = best.max(bytes as f64 / start.elapsed().as_secs_f64());
    }
    Some(best)
}

/// Large replies make records sooner than small ones, many of which share a record.
fn records(lab: &mut Lab<'_>) -> Result<(), Error> {
    let wanted = lab.amount(USUAL_RECORDS_PER_KEY);
    let calls = wanted.div_ceil(u64::from(MAX_TRANSFER) / RECORD as u64) + 1;
    lab.describe(format!("one connection reads 1 MiB {} times", grouped(calls as f64)));
    let layout = Layout::new(1, lab.amount(FILE_SIZE), MAX_TRANSFER);
    let run = lab.run(ON, setup(ON), |rig| {
        rig.session.create_files(layout.files)?;
        rig.session.fill(layout)?;
        let scripts = scripts(Operation::Read, layout, 1).into_iter();
        let scripts = scripts.map(|script| Box::new(script.take(calls as usize)) as _);
        let groups = vec![Group::load(Profile::new(Transport::Tcp, 4), scripts)];
        rig.run(ON, Plan { groups, time_limit: None })
    })?;
    if let Some(run) = run {
        let count = run.measurement.tls_records.map_or(f64::NAN, |count| count as f64);
        lab.mark("records under one key", count, "", Bound::AtLeast(wanted as f64 + 1.0));
    }
    Ok(())
}
