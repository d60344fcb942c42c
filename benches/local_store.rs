//! The local store's cost against the size of its export, and the ways of syncing a range.
//!
//! `cargo bench --bench local_store -- [scale|sync] [DIR]`. Files made in DIR are kept for next time.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use pacenfs::store::{
    ByteRange, Bytes, Caller, Cookie, FileId, Listing, LocalConfig, LocalStore, Name, RangeSync,
    Stability, Store,
};
use rustix::process::{Resource, Rlimit, getegid, geteuid, getrlimit, setrlimit};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MIB: u64 = 1 << 20;
const CALLS: usize = 200_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let (part, scratch) = (arguments.next(), tempfile::tempdir()?);
    let dir = arguments.next().map_or_else(|| scratch.path().into(), PathBuf::from);
    let caller = Caller::new(geteuid().as_raw(), getegid().as_raw());
    setrlimit(Resource::Nofile, Rlimit { current: Some(1024), ..getrlimit(Resource::Nofile) })?;
    if part.as_deref() != Some("sync") {
        for files in [100_000, 1_000_000] {
            scale(&dir.join(files.to_string()), files, &caller).await?;
        }
    }
    if part.as_deref() != Some("scale") {
        compare_syncs(&dir, &caller).await?;
    }
    Ok(())
}

fn file_name(number: usize) -> String {
    format!("file-{number:07}.dat")
}

fn fill(dir: &Path, files: usize) -> Result<()> {
    fs::create_dir_all(dir)?;
    if !dir.join(file_name(files - 1)).exists() {
        (0..files).try_for_each(|number| fs::write(dir.join(file_name(number)), ""))?;
    }
    // Every size is measured with the kernel's caches warm.
    (0..files).try_for_each(|number| fs::metadata(dir.join(file_name(number))).map(drop))?;
    Ok(())
}

/// Prints the mean cost of `call`, over files that come in no order.
async fn time<T>(
    label: &str,
    files: usize,
    call: impl AsyncFn(usize) -> pacenfs::store::Result<T>,
) -> Result<()> {
    let started = Instant::now();
    for turn in 0..CALLS {
        call(turn * 618_041 % files).await?;
    }
    println!("  {label:<28}{:>8.2} µs", started.elapsed().as_secs_f64() * 1e6 / CALLS as f64);
    Ok(())
}

async fn scale(export: &Path, files: usize, caller: &Caller) -> Result<()> {
    let inside = export.join("some/where");
    fill(&inside, files)?;
    println!("{files} files in one directory");
    let started = Instant::now();
    let store = LocalStore::open(export)?;
    println!("  {:<28}{:>8.2} ms", "open", started.elapsed().as_secs_f64() * 1e3);
    let some = store.lookup(caller, store.root(), &Name::new("some")?).await?.id;
    let dir = store.lookup(caller, some, &Name::new("where")?).await?.id;

    let started = Instant::now();
    let ids = list(&store, caller, dir).await?;
    let each = started.elapsed().as_secs_f64() * 1e6 / ids.len() as f64;
    println!("  {:<28}{each:>8.2} µs", "listed entry with attributes");
    let attributes = async |number: usize| store.attributes(caller, ids[number]).await;
    let look_up = async |number| store.lookup(caller, dir, &Name::new(file_name(number))?).await;
    time("attributes, one file", 1, attributes).await?;
    time("attributes, any file", files, attributes).await?;
    time("lookup, one file", 1, look_up).await?;
    time("lookup, any file", files, look_up).await?;
    let status = fs::read_to_string("/proc/self/status")?;
    println!("  {}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap_or_default());

    drop(store);
    let (store, started) = (LocalStore::open(export)?, Instant::now());
    store.attributes(caller, *ids.last().ok_or("nothing was listed")?).await?;
    println!("  {:<28}{:>8.2} s", "last file after a restart", started.elapsed().as_secs_f64());
    Ok(())
}

async fn list(store: &LocalStore, caller: &Caller, dir: FileId) -> Result<Vec<FileId>> {
    let (mut ids, mut after) = (Vec::new(), Cookie::START);
    loop {
        let page = store.read_dir(caller, dir, Listing::new(after, 1000, true)).await?;
        ids.extend(page.entries.iter().filter_map(|entry| Some(entry.attributes?.id)));
        match page.entries.last() {
            Some(last) if !page.is_last => after = last.cookie,
            _ => return Ok(ids),
        }
    }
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
