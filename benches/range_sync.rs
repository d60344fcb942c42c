//! The local store's ways of syncing a range, side by side.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::time::Instant;

use pacenfs::store::{
    ByteRange, Bytes, Caller, LocalConfig, LocalStore, Name, RangeSync, Stability, Store,
};
use rustix::process::{getegid, geteuid};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MIB: u64 = 1 << 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    compare_syncs(scratch.path(), &Caller::new(geteuid().as_raw(), getegid().as_raw())).await
}

/// Commits 1 MiB of a file that has 64 MiB more unsynced, in each way by turns.
async fn compare_syncs(dir: &Path, caller: &Caller) -> Result<()> {
    const ROUNDS: usize = 9;
    let mut ways =
        [RangeSync::IoUring, RangeSync::Msync, RangeSync::Fsync].map(|way| (way, vec![]));
    let data = vec![Bytes::from(vec![7; MIB as usize]); 65];
    for _ in 0..ROUNDS {
        for (way, milliseconds) in &mut ways {
            let mut config = LocalConfig::default();
            config.range_sync = *way;
            let store = match LocalStore::open_with(dir, config) {
                Err(error) if error.kind() == std::io::ErrorKind::Unsupported => continue,
                store => store?,
            };
            fs::write(dir.join("synced"), "")?;
            let file = store.lookup(caller, store.root(), &Name::new("synced")?).await?.id;
            store.write(caller, file, 0, &data[..1], Stability::Unstable).await?;
            // The first sync starts a thread, and perhaps a ring.
            store.commit(caller, file, ByteRange::at(0, MIB)).await?;
            store.write(caller, file, 0, &data, Stability::Unstable).await?;
            let started = Instant::now();
            store.commit(caller, file, ByteRange::at(32 * MIB, MIB)).await?;
            milliseconds.push(started.elapsed().as_secs_f64() * 1e3);
            fs::remove_file(dir.join("synced"))?;
        }
    }
    println!("commit of 1 MiB beside 64 MiB of unsynced data, median of {ROUNDS}");
    for (way, mut milliseconds) in ways {
        milliseconds.sort_by(f64::total_cmp);
        match milliseconds.get(ROUNDS / 2) {
            Some(median) => println!("  {:<28}{median:>8.2} ms", format!("{way:?}")),
            None => println!("  {way:?} is not available"),
        }
    }
    Ok(())
}
