//! The server's cost at one and at ten times the size: files, entries and connections. Also how it
//! starts.
//!
//! `cargo bench --bench scale -- [files|connections] [DIR]`. Files made in DIR are kept for next time.

mod connections;
mod files;
mod server;

use std::io;
use std::path::{Path, PathBuf};

fn main() -> io::Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let (part, scratch) = (arguments.next(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?);
    let dir = arguments.next().map_or_else(|| scratch.path().into(), PathBuf::from);
    let parts: [(_, fn(&Path) -> _); 2] =
        [("files", files::run), ("connections", connections::run)];
    let chosen: Vec<_> =
        parts.iter().filter(|(name, _)| part.as_ref().is_none_or(|part| part == name)).collect();
    if chosen.is_empty() {
        return Err(io::Error::other("the parts are files and connections"));
    }
    chosen.into_iter().try_for_each(|(name, run)| run(&dir.join(name)))
}
