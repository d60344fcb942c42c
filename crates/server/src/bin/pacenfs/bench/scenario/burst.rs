//! `burst`: UDP writers with no congestion window, who sit out a long timeout for each drop.

use std::time::Duration;

use pacenfs::{PacingConfig, PacingMode};
use pacenfs_client::Transport;
use pacenfs_load::script::{self, Layout};
use pacenfs_load::{Error, Group, Plan, Profile};

use super::lab::{KIB, Lab, MB, OFF, ON, PartEntry, slow_disk};
use crate::bench::model::{BYTES_PER_SECOND, SEEK, SYNC};
use crate::bench::report::{Bound, Run};
use crate::bench::rig::{Rig, Setup, Storage};
use crate::bench::table::counted;
use crate::units::format_size;

pub(super) const PARTS: &[PartEntry] = &[
    ("1x8k", |lab| run(lab, 1, 8 * KIB)),
    ("8x8k", |lab| run(lab, 8, 8 * KIB)),
    ("1x32k", |lab| run(lab, 1, 32 * KIB)),
    ("8x32k", |lab| run(lab, 8, 32 * KIB)),
];

const TOTAL: u64 = 160 * MB;
const SLOTS: usize = 16;
const TIMEOUT_FLOOR: Duration = Duration::from_millis(700);
/// With much less, eight files would leave it in runs so short that seeks alone cost over 5%.
const DISK_CACHE: u64 = 64 * MB;
/// When the variants that are only there for comparison give up.
const OFF_SECONDS: f64 = 1.4;
const PARTIAL_SECONDS: f64 = 0.6;
/// The kernel's default `rmem_max`.
const SMALL_BUFFER: usize = 212_992;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Buffer {
    /// What the mode asks for by itself.
    Usual,
    /// What adaptive pacing asks for.
    Large,
    Small,
}

pub(super) struct Variant {
    pub(super) name: &'static str,
    mode: PacingMode,
    buffer: Buffer,
}

pub(super) const VARIANTS: &[Variant] = &[
    Variant { name: OFF, mode: PacingMode::Off, buffer: Buffer::Usual },
    Variant { name: "off-large-buffer", mode: PacingMode::Off, buffer: Buffer::Large },
    Variant { name: "queues-only", mode: PacingMode::Fixed, buffer: Buffer::Usual },
    Variant { name: ON, mode: PacingMode::Adaptive, buffer: Buffer::Usual },
    Variant { name: "on-small-buffer", mode: PacingMode::Adaptive, buffer: Buffer::Small },
];

impl Variant {
    fn setup(&self) -> Result<Setup, Error> {
        let mut setup = Setup::new(Storage::Model(slow_disk(DISK_CACHE)?));
        setup.pacing.mode = self.mode;
        setup.pacing.socket_buffer = match self.buffer {
            Buffer::Usual => None,
            Buffer::Large => PacingConfig::default().wanted_socket_buffer(),
            Buffer::Small => Some(SMALL_BUFFER),
        };
        Ok(setup)
    }

    fn is_judged(&self) -> bool {
        self.mode == PacingMode::Adaptive
    }
}

fn run(lab: &mut Lab<'_>, clients: u32, size: u32) -> Result<(), Error> {
    let total = lab.amount(TOTAL);
    lab.describe(format!(
        "{} writing {} in UDP calls of {}, {SLOTS} slots each and no window; variants without \
         the controller are cut short",
        counted(clients, "client"),
        format_size(total),
        format_size(size.into()),
    ));
    // The partial variants are told apart only where the load is heaviest.
    let is_shown = |variant: &&Variant| clients > 1 || variant.is_judged() || variant.name == OFF;
    for variant in VARIANTS.iter().filter(is_shown) {
        let seconds = if variant.name == OFF { OFF_SECONDS } else { PARTIAL_SECONDS };
        let time_limit = (!variant.is_judged()).then(|| lab.seconds(seconds));
        let layout = Layout::new(clients, total / u64::from(clients), size);
        let measure = |rig: &mut Rig| measure(rig, variant.name, layout, time_limit);
        match lab.run(variant.name, variant.setup()?, measure)? {
            Some(run) if variant.is_judged() => judge(lab, &run, clients),
            Some(run) if variant.name == OFF => {
                let what = "off: socket drops after the opening volley";
                lab.failure(what, run.figure("later_drops"), "", Bound::AtLeast(1.0));
            }
            _ => {}
        }
    }
    Ok(())
}

fn measure(
    rig: &mut Rig,
    label: &str,
    asked: Layout,
    time_limit: Option<Duration>,
) -> Result<Run, Error> {
    let size = asked.size.min(rig.session.limits(Transport::Udp)?.write);
    let layout = Layout::new(asked.files, asked.file_size(), size);
    rig.session.create_files(layout.files)?;
    let scripts = layout
        .all_files()
        .map(|file| script::calls(layout.blocks_of(file).map(script::unstable_write)));
    let profile = Profile { gives_up: true, ..Profile::windowless(SLOTS, TIMEOUT_FLOOR) };
    let writers = Group::load(profile, scripts);
    let groups = vec![writers, script::light_client(Transport::Udp)];
    let run = rig.run(label, Plan { groups, time_limit })?;
    let opening_resends = run.measurement.load().opening_resends as f64;
    Ok(run.with("opening_resends", opening_resends).with("write_KiB", f64::from(size) / 1024.0))
}

fn judge(lab: &mut Lab<'_>, run: &Run, files: u32) {
    let (label, load) = (&run.label, run.measurement.load());
    lab.mark_no_drops(run);
    let resent = 100.0 * (load.resends() - load.opening_resends) as f64 / load.sent as f64;
    lab.mark(&format!("{label}: resends after the opening volley"), resent, "%", Bound::Under(0.1));
    // No server can do with less than one seek for each file, and one sync.
    let least = load.bytes as f64 / BYTES_PER_SECOND as f64 + (SEEK * files + SYNC).as_secs_f64();
    let share = 100.0 * least / run.measurement.elapsed.as_secs_f64();
    lab.mark(
        &format!("{label}: share of the model disk's bandwidth"),
        share,
        "%",
        Bound::AtLeast(95.0),
    );
    lab.mark_light_client(run);
}
