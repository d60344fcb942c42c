//! What the disk takes with no server in between.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::results::Run;
use crate::rows::STREAM_MEBIBYTES;

/// Writes and syncs a new file in `dir`, as large as the stream that a server gets.
pub fn run(dir: &Path) -> Result<Run> {
    let mut command = Command::new("dd");
    command.args(["if=/dev/zero", "of=stream", "bs=1M", "conv=fsync"]).current_dir(dir);
    let started = Instant::now();
    let output = command.arg(format!("count={STREAM_MEBIBYTES}")).output()?;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    let bytes = fs::metadata(dir.join("stream"))?.len();
    fs::remove_file(dir.join("stream"))?;
    // The next in turn must not pay for the removal. pacenfs syncs its own.
    fs::File::open(dir)?.sync_all()?;
    Ok(Run { value: bytes as f64 / 1e6 / seconds, cpu_micros: f64::NAN })
}
