//! The loads, and the servers that run each.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

use crate::servers::Kind::{
    self, Ceiling, Dd, Nfs3Server, Nfsserve, Pacenfs, PacenfsAsync, PacenfsMemory, Rclone, Unfs3,
};

const LISTED_FOLDER: &str = "listed";
pub const LISTED_ENTRIES: u32 = 100_000;
pub const STREAM_MEBIBYTES: u32 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Disk,
    /// Shows what a write costs the processor.
    Tmpfs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Calls,
    /// Fair to a server that takes smaller transfers than were asked for.
    Megabytes,
    Entries,
    /// Of this procedure.
    Latency(&'static str),
}

impl Measure {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Calls => "calls/s",
            Self::Megabytes => "MB/s",
            Self::Entries => "entries/s",
            Self::Latency(_) => "µs",
        }
    }

    /// How many times better `ours` is than `theirs`.
    pub fn advantage(self, ours: f64, theirs: f64) -> f64 {
        if matches!(self, Self::Latency(_)) { theirs / ours } else { ours / theirs }
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    pub key: &'static str,
    pub title: &'static str,
    /// For `pacenfs bench`.
    pub load: &'static str,
    pub measure: Measure,
    pub place: Place,
    pub servers: &'static [Kind],
}

impl Row {
    /// Makes on the disk what would take the slower servers minutes to create.
    pub fn prepare(&self, export: &Path) -> io::Result<()> {
        fs::create_dir(export)?;
        spread_folders(export)?;
        if self.measure == Measure::Entries {
            let folder = export.join(LISTED_FOLDER);
            fs::create_dir(&folder)?;
            (0..LISTED_ENTRIES).try_for_each(|index| {
                File::create(folder.join(format!("f{index:07}"))).map(drop)
            })?;
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    pub fn arguments(&self, server: Kind, duration: &str) -> Vec<String> {
        let more = match self.measure {
            Measure::Entries => format!(
                "--existing {LISTED_FOLDER} --entries {LISTED_ENTRIES} --calls 1 --duration 10s"
            ),
            _ if self.servers.contains(&Dd) => {
                format!("--file-size {STREAM_MEBIBYTES}MiB --calls {STREAM_MEBIBYTES}")
            }
            // A time limit would change the share of the work that the last COMMIT has.
            _ if self.load.contains("--calls") => String::new(),
            // Canned replies come from the processor's cache.
            _ if server == Ceiling => format!("--duration {duration} --file-size 1MiB"),
            _ => format!("--duration {duration}"),
        };
        self.load.split_whitespace().chain(more.split_whitespace()).map(String::from).collect()
    }
}

/// Gives each turn's folder a part of the disk of its own. Without a journal, ext4 steps over every
/// inode that was freed nearby in the last minutes, so a turn would pay for those before it.
fn spread_folders(export: &Path) -> io::Result<()> {
    let export = File::open(export)?;
    // Other file systems have no such flag.
    _ = ioctl_getflags(&export).and_then(|flags| ioctl_setflags(&export, flags | IFlags::TOPDIR));
    Ok(())
}

const EVERY: &[Kind] = &[Pacenfs, Unfs3, Rclone, Nfs3Server];
const WITH_CEILING: &[Kind] = &[Pacenfs, Unfs3, Rclone, Nfs3Server, Ceiling];
/// Each of the two is compared with the peers that sync as it does.
const BOTH_WAYS: &[Kind] = &[Pacenfs, PacenfsAsync, Unfs3, Rclone, Nfs3Server];
/// No other peer syncs, or speaks UDP.
const UNFS3_ONLY: &[Kind] = &[Pacenfs, Unfs3];
const IN_MEMORY: &[Kind] = &[PacenfsMemory, Nfsserve];

const fn row(key: &'static str, title: &'static str, load: &'static str) -> Row {
    Row { key, title, load, measure: Measure::Calls, place: Place::Disk, servers: EVERY }
}

const METADATA: &str = "--op metadata --clients 4 --depth 32 --files 32";
const SMALL_READ: &str = "--op random-read --clients 4 --depth 16";
const SMALL_WRITE: &str = "--op write --clients 4 --depth 16";
const DATABASE: &str = "--op database --clients 4 --depth 16";
const LARGE_READ: &str = "--op read --size 1MiB --clients 4 --depth 4";
const LARGE_WRITE: &str = "--op write --size 1MiB --clients 4 --depth 4";
/// Eight times through 256 MiB.
const REWRITE: &str =
    "--op write --size 512KiB --clients 4 --depth 4 --file-size 64MiB --calls 4096";
const CREATE: &str = "--op create --clients 1 --depth 16";

pub const ROWS: [Row; 22] = [
    Row { servers: WITH_CEILING, ..row("metadata", "GETATTR, LOOKUP, ACCESS", METADATA) },
    Row {
        servers: WITH_CEILING,
        measure: Measure::Latency("GETATTR"),
        ..row("latency", "GETATTR, one at a time", "--op getattr --clients 1 --depth 1")
    },
    Row {
        measure: Measure::Latency("WRITE"),
        ..row("latency-write", "8 KiB WRITE, one at a time", "--op write --clients 1 --depth 1")
    },
    Row { servers: WITH_CEILING, ..row("read-8k", "8 KiB random READ", SMALL_READ) },
    Row {
        servers: WITH_CEILING,
        measure: Measure::Megabytes,
        ..row("read-1m", "1 MiB READ", LARGE_READ)
    },
    Row { place: Place::Tmpfs, ..row("write-8k-tmpfs", "8 KiB WRITE, tmpfs", SMALL_WRITE) },
    Row { servers: BOTH_WAYS, ..row("write-8k-disk", "8 KiB WRITE, disk", SMALL_WRITE) },
    Row { place: Place::Tmpfs, ..row("database-tmpfs", "database mix, tmpfs", DATABASE) },
    Row { servers: BOTH_WAYS, ..row("database-disk", "database mix, disk", DATABASE) },
    Row {
        place: Place::Tmpfs,
        measure: Measure::Megabytes,
        ..row("write-1m-tmpfs", "1 MiB WRITE, tmpfs", LARGE_WRITE)
    },
    Row {
        servers: BOTH_WAYS,
        measure: Measure::Megabytes,
        ..row("write-1m-disk", "1 MiB WRITE, disk", LARGE_WRITE)
    },
    Row {
        servers: UNFS3_ONLY,
        measure: Measure::Megabytes,
        ..row("rewrite", "512 KiB rewrite, with COMMIT", REWRITE)
    },
    Row {
        servers: &[Pacenfs, Dd],
        measure: Measure::Megabytes,
        ..row("stream", "new file, with COMMIT", "--op write --size 1MiB --clients 1 --depth 16")
    },
    Row {
        servers: UNFS3_ONLY,
        ..row("stable", "8 KiB stable WRITE", "--op stable-write --clients 1 --depth 16")
    },
    Row {
        // unfs3 does not sync directory changes either.
        servers: &[PacenfsAsync, Unfs3, Rclone, Nfs3Server],
        ..row("create", "CREATE, not synced", CREATE)
    },
    Row { servers: UNFS3_ONLY, ..row("create-synced", "CREATE, synced by pacenfs", CREATE) },
    Row {
        measure: Measure::Entries,
        ..row("list", "READDIRPLUS, 100,000 entries", "--op readdirplus --clients 1")
    },
    Row {
        servers: UNFS3_ONLY,
        ..row(
            "udp-read",
            "8 KiB READ over UDP",
            "--op random-read --transport udp --clients 4 --depth 4",
        )
    },
    Row {
        servers: UNFS3_ONLY,
        place: Place::Tmpfs,
        ..row(
            "udp-write",
            "8 KiB WRITE over UDP, tmpfs",
            "--op write --transport udp --clients 4 --depth 4",
        )
    },
    Row {
        servers: IN_MEMORY,
        ..row("memory-metadata", "GETATTR, LOOKUP, ACCESS, memory", METADATA)
    },
    Row { servers: IN_MEMORY, ..row("memory-read", "8 KiB random READ, memory", SMALL_READ) },
    Row { servers: IN_MEMORY, ..row("memory-write", "8 KiB WRITE, memory", SMALL_WRITE) },
];
