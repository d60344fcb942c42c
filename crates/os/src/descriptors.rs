//! The process's limit on open files.

use rustix::process::{Resource, getrlimit};

/// How many descriptors the process may have open.
pub fn descriptor_limit() -> usize {
    let limit = getrlimit(Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Raises that as far as it may go.
pub fn raise_descriptor_limit() -> std::io::Result<()> {
    use rustix::process::{Rlimit, setrlimit};

    /// macOS calls its hard limit infinite, and refuses more than its `OPEN_MAX`.
    const MODEST: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raise = |current| setrlimit(Resource::Nofile, Rlimit { current, maximum });
    Ok(raise(maximum).or_else(|_| raise(current.map(|now| now.max(MODEST))))?)
}
