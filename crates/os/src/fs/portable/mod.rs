//! The same calls from what POSIX offers. Where there is no way, they fail with `Unsupported`, and
//! the store takes a slower one.

mod data;
mod entries;
mod names;
mod path_fd;
mod rights;
mod status;

pub use data::{
    advise_read, check_ring, finish_writeback, read_at, reopen_to_read, start_writeback,
    sync_by_mapping, sync_by_ring, sync_everything, take_write_error, write_at,
};
pub use entries::Entries;
pub use path_fd::PathFd;

fn unsupported<T>() -> std::io::Result<T> {
    Err(std::io::ErrorKind::Unsupported.into())
}
