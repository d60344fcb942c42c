//! The server's cost at one and at ten times the size: files, entries and connections. Also how it
//! starts, and whether reads from a cold disk hold up another client.
//!
//! `cargo bench --bench scale -- [files|connections|cold] [DIR]`. Files made in DIR are kept for next time.

mod cold;
mod connections;
mod files;
mod server;
mod statistics;

use std::io;
use std::path::{Path, PathBuf};

fn main() -> io::Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let (part, scratch) = (arguments.next(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?);
    let dir = arguments.next().map_or_else(|| scratch.path().into(), PathBuf::from);
    let parts: [(_, fn(&Path) -> _); 3] =
        [("files", files::run), ("connections", connections::run), ("cold", cold::run)];
    let chosen: Vec<_> =
        parts.iter().filter(|(name, _)| part.as_ref().is_none_or(|part| part == name)).collect();
    if chosen.is_empty() {
        return Err(io::Error::other("the parts are files, connections and cold"));
    }
    chosen.into_iter().try_for_each(|(name, run)| run(&dir.join(name)))
}
