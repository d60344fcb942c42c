//! Whether the server's memory and descriptors stay flat.

use std::{fmt, fs};

/// The growth that counts as flat, from the middle third of a life to its last.
const FLAT_WITHIN_A_LIFE: Footprint = Footprint { kibibytes: 512, descriptors: 8 };
/// The same from the earlier lives to the later ones, whose allocators settle differently.
const FLAT_ACROSS_LIVES: Footprint = Footprint { kibibytes: 2048, descriptors: 16 };

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Resident memory, without the program's own file.
    pub kibibytes: i64,
    pub descriptors: i64,
}

impl Footprint {
    pub fn of(pid: u32) -> Self {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("read /proc");
        let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let kibibytes = resident.and_then(|text| text.trim().strip_suffix(" kB")?.parse().ok());
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).expect("read /proc").count();
        Self { kibibytes: kibibytes.expect("the server runs"), descriptors: descriptors as i64 }
    }

    fn median(all: impl Iterator<Item = Self>) -> Self {
        let (mut kibibytes, mut descriptors): (Vec<_>, Vec<_>) =
            all.map(|one| (one.kibibytes, one.descriptors)).unzip();
        kibibytes.sort_unstable();
        descriptors.sort_unstable();
        let middle = kibibytes.len() / 2;
        Self { kibibytes: kibibytes[middle], descriptors: descriptors[middle] }
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            kibibytes: self.kibibytes - earlier.kibibytes,
            descriptors: self.descriptors - earlier.descriptors,
        }
    }

    fn is_within(self, limit: Self) -> bool {
        self.kibibytes <= limit.kibibytes && self.descriptors <= limit.descriptors
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} KiB and {} descriptors", self.kibibytes, self.descriptors)
    }
}

/// Counts descriptors, but not the io_uring that each of a bounded number of threads keeps.
pub fn files_and_sockets(pid: u32) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).expect("read /proc");
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    // The server opens these only after it has announced itself, and keeps them.
    let lasting = ["anon_inode:[io_uring]", "anon_inode:inotify", "mountinfo", "replies"];
    targets.filter(|target| !lasting.iter().any(|name| target.ends_with(name))).count()
}

/// A server from its start to its kill: the medians of the middle and the last third.
pub struct Life {
    middle: Footprint,
    last: Footprint,
}

impl Life {
    pub fn of(samples: &[Footprint]) -> Self {
        let third = samples.len() / 3;
        Self {
            middle: Footprint::median(samples[third..2 * third].iter().copied()),
            last: Footprint::median(samples[2 * third..].iter().copied()),
        }
    }
}

impl fmt::Display for Life {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, then {}", self.middle, self.last)
    }
}

/// A leak shows in every life and noise does not, so the median life is judged.
pub fn judge(lives: &[Life]) -> Result<String, String> {
    if lives.is_empty() {
        return Ok("growth was not judged: that takes 30 seconds between kills".into());
    }
    let level = |lives: &[Life]| Footprint::median(lives.iter().map(|life| life.last));
    let (earlier, later) = lives.split_at(lives.len() / 2);
    let within = Footprint::median(lives.iter().map(|life| life.last.since(life.middle)));
    let across = level(later).since(level(earlier));
    let finding = format!(
        "the server held {}; it grew by {within} within a life, and by {across} across them",
        level(lives)
    );
    let is_flat = within.is_within(FLAT_WITHIN_A_LIFE) && across.is_within(FLAT_ACROSS_LIVES);
    if is_flat { Ok(finding) } else { Err(finding) }
}
