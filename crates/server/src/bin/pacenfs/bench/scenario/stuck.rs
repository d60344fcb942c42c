//! `stuck`: calls that the store never answers, beside healthy ones from the same address.

use std::sync::Arc;
use std::time::Duration;

use pacenfs_client::Transport;
use pacenfs_load::script::{self, Layout};
use pacenfs_load::{Error, Fault, FileIndex, Group, Plan, Profile, Request, Step};
use pacenfs_xdr::nfs::{Procedure, Status};

use super::lab::{KIB, Lab, OFF, ON, PartEntry, paced};
use crate::bench::model::Hang;
use crate::bench::report::{Bound, Run};
use crate::bench::rig::{Rig, Setup, Storage};
use crate::bench::table::{counted, grouped};
use crate::units::format_duration;

pub(super) const PARTS: &[PartEntry] = &[
    ("tcp", |lab| run(lab, Transport::Tcp, 1)),
    ("udp", |lab| run(lab, Transport::Udp, 1)),
    ("many-files", |lab| run(lab, Transport::Tcp, SOCKETS)),
];

const SOCKETS: u32 = 20;
const CALLS_PER_SOCKET: usize = 50;
/// When Linux repeats a call that got JUKEBOX.
const JUKEBOX_DELAY: Duration = Duration::from_secs(5);
const DEPTH: usize = 16;
const SIZE: u32 = 8 * KIB;
const FILE_SIZE: u64 = 512 << 10;
const BEFORE_SECONDS: f64 = 3.0;
const OFF_SECONDS: f64 = 2.0;
const ON_SECONDS: f64 = 30.0;

/// Those who should not notice: a reader's group, a light client's, and the key of their figure.
const NEIGHBOURS: [(&str, &str, &str); 2] = [
    ("other export", "light, other export", "other_export_percent"),
    ("same export", "light, same export", "same_export_percent"),
];

/// The stuck files come first, then the healthy one of their export, then the other export's.
#[derive(Clone, Copy)]
struct Workload {
    transport: Transport,
    stuck_files: u32,
}

fn run(lab: &mut Lab<'_>, transport: Transport, stuck_files: u32) -> Result<(), Error> {
    let (short, long) = (lab.seconds(OFF_SECONDS), lab.seconds(ON_SECONDS));
    lab.describe(format!(
        "{} {transport} reads of {} hang for {}, while their address reads another file and \
         another export; off stops after {}",
        grouped(f64::from(SOCKETS) * CALLS_PER_SOCKET as f64),
        counted(stuck_files, "file"),
        format_duration(long),
        format_duration(short),
    ));
    let (workload, before) = (Workload { transport, stuck_files }, lab.seconds(BEFORE_SECONDS));
    for (variant, time) in [(OFF, short), (ON, long)] {
        let hang = Arc::new(Hang::default());
        let setup = Setup {
            other_export: Some(Arc::new(Hang::default())),
            ..paced(variant, Storage::Model(hang.clone()))
        };
        let measure = |rig: &mut Rig| workload.measure(rig, variant, &hang, [before, time]);
        let Some(run) = lab.run(variant, setup, measure)? else { continue };
        for (reader, light, key) in NEIGHBOURS {
            let what = format!("{variant}: {reader}, share of its earlier rate");
            if variant == OFF {
                lab.failure(&what, run.figure(key), "%", Bound::Under(90.0));
                continue;
            }
            lab.mark(&what, run.figure(key), "%", Bound::AtLeast(90.0));
            let light = run.measurement.group(light);
            let p99 = light.map_or(f64::NAN, |light| light.millis(Procedure::GetAttr, 0.99));
            lab.mark(&format!("{variant}: {reader}, GETATTR p99"), p99, " ms", Bound::Under(20.0));
        }
    }
    Ok(())
}

impl Workload {
    /// Runs the neighbours alone, and then beside the stuck calls. The hang ends when time is up,
    /// so that a call that it held up counts with its whole wait.
    fn measure(
        self,
        rig: &mut Rig,
        label: &str,
        hang: &Hang,
        [before, time]: [Duration; 2],
    ) -> Result<Run, Error> {
        rig.session.create_files(self.stuck_files + 1)?;
        rig.add_file_of_other_export()?;
        // Apart, since each export has a write verifier of its own.
        rig.session.fill(Layout { files: self.stuck_files + 1, ..self.layout() })?;
        let other = self.layout().blocks_of(FileIndex(self.stuck_files + 1));
        rig.session
            .run_unmeasured("filling files", script::calls(other.map(script::unstable_write)))?;
        let alone = Plan { groups: self.neighbours(before), time_limit: Some(before) };
        let alone = rig.run(label, alone)?;

        let mut groups = self.neighbours(time);
        groups.push(self.stuck_clients(time));
        let mut most_held = 0;
        hang.begin();
        let measured = rig.measure(label, Plan { groups, time_limit: Some(time) }, |elapsed, _| {
            most_held = most_held.max(hang.held());
            if elapsed >= time {
                hang.end();
            }
        });
        hang.end();
        let mut run = measured?;
        let mut faults = run.measurement.groups.iter().flat_map(|group| group.faults.keys());
        if let Some(&fault) = faults.find(|fault| fault.1 != Fault::Refused(Status::Jukebox)) {
            return Err(fault.into());
        }
        for (reader, _, key) in NEIGHBOURS {
            let rate = |run: &Run, time: Duration| {
                Some(
                    run.measurement.group(reader)?.shares.first()?.calls as f64
                        / time.as_secs_f64(),
                )
            };
            let rates = rate(&run, time).zip(rate(&alone, before));
            run = run.with(key, rates.map(|(beside, alone)| 100.0 * beside / alone));
        }
        Ok(run.with("hung_in_store", most_held as f64))
    }

    fn layout(self) -> Layout {
        Layout::new(self.stuck_files + 2, FILE_SIZE, SIZE)
    }

    fn reads(self, file: u32) -> impl Iterator<Item = Request> {
        self.layout().blocks_of(FileIndex(file)).cycle().map(Request::Read)
    }

    fn neighbours(self, time: Duration) -> Vec<Group> {
        let files = [self.stuck_files + 1, self.stuck_files];
        let groups = NEIGHBOURS.into_iter().zip(files).flat_map(|((reader, light, _), file)| {
            let reads = [script::calls(self.reads(file))];
            [
                Group { name: reader, ..Group::load(Profile::new(self.transport, DEPTH), reads) },
                Group { name: light, ..script::light_client_of(FileIndex(file), self.transport) },
            ]
        });
        groups.map(|group| on_one_machine(group, time)).collect()
    }

    fn stuck_clients(self, time: Duration) -> Group {
        let mut profile = Profile::new(self.transport, CALLS_PER_SOCKET);
        (profile.retry.has_window, profile.gives_up) = (false, true);
        let clients = (0..SOCKETS).map(|socket| {
            let reads = script::calls(self.reads(socket % self.stuck_files));
            (profile, script::after_every(CALLS_PER_SOCKET, Step::Pace(JUKEBOX_DELAY), reads))
        });
        on_one_machine(
            Group { name: "stuck", is_bystander: true, clients: clients.collect() },
            time,
        )
    }
}

fn on_one_machine(mut group: Group, hang: Duration) -> Group {
    for (profile, _) in &mut group.clients {
        (profile.has_own_address, profile.extra_timeout) = (false, hang);
    }
    group
}
