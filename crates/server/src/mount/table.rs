//! What is mounted at a path, found without touching it: a mount whose server has gone would hang.
//!
//! The list comes from `mount`, which prints nearly the same lines on every system.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// As in Linux.
const MAX_LINKS: usize = 40;

/// What is on top at a mount point.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Mounted {
    pub source: String,
    /// Its kind of file system, and its options.
    words: Vec<String>,
}

impl Mounted {
    pub fn has(&self, word: &str) -> bool {
        self.words.iter().any(|it| it == word)
    }

    /// macOS does not show it.
    pub fn port(&self) -> Option<u16> {
        let given = self.words.iter().find_map(|word| word.strip_prefix("port=")?.parse().ok());
        // Linux leaves out the usual one.
        given.or_else(|| self.has("vers=3").then_some(pacenfs_xdr::nfs::PORT))
    }

    /// The NFS server that it calls.
    pub fn server(&self) -> Option<SocketAddr> {
        let (host, _) = self.source.split_once(":/").filter(|_| self.has("nfs"))?;
        let ip: IpAddr = host.trim_matches(['[', ']']).parse().ok()?;
        Some((ip, self.port()?).into())
    }
}

/// The true path of `point`, and what is mounted there.
pub(super) fn look_at(point: &Path) -> io::Result<(PathBuf, Option<Mounted>)> {
    let (list, mut point) = (list()?, std::path::absolute(point)?);
    for _ in 0..MAX_LINKS {
        point = match point.parent().zip(point.file_name()) {
            Some((parent, name)) => parent.canonicalize()?.join(name),
            None => point.canonicalize()?,
        };
        let Some(text) = point.to_str().filter(|text| !text.contains(char::is_control)) else {
            return Err(io::Error::other("its path must be printable UTF-8"));
        };
        let mounted = find(&list, text);
        if mounted.is_some() || !point.symlink_metadata()?.is_symlink() {
            return Ok((point, mounted));
        }
        point = point.with_file_name(point.read_link()?);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

/// What is mounted at a true path.
pub(super) fn mounted_at(point: &Path) -> io::Result<Option<Mounted>> {
    Ok(find(&list()?, &point.to_string_lossy()))
}

fn list() -> io::Result<String> {
    let listed = Command::new("mount").stdin(Stdio::null()).output();
    let listed =
        listed.map_err(|error| io::Error::other(format!("cannot run `mount`: {error}")))?;
    if !listed.status.success() {
        let said = String::from_utf8_lossy(&listed.stderr);
        return Err(io::Error::other(format!("`mount` cannot list the mounts: {}", said.trim())));
    }
    Ok(String::from_utf8_lossy(&listed.stdout).into())
}

/// Linux says `SOURCE on POINT type KIND (OPTIONS)`, and macOS `SOURCE on POINT (KIND, OPTIONS)`.
fn find(list: &str, point: &str) -> Option<Mounted> {
    list.lines().rev().find_map(|line| {
        let (head, options) = line.strip_suffix(')')?.rsplit_once(" (")?;
        let typed = head.rsplit_once(" type ").filter(|(_, kind)| !kind.contains([' ', '/']));
        let (head, kind) = typed.unwrap_or((head, ""));
        let source = head.strip_suffix(point)?.strip_suffix(" on ")?.into();
        let words = options.split(',').chain([kind]).map(|word| word.trim().into());
        Some(Mounted { source, words: words.collect() })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_topmost_mount_is_found_in_the_lists_of_linux_and_macos() {
        let list = "tmpfs on /a b type tmpfs (rw)\n\
            127.0.0.1:/my files on /a b type nfs (rw,vers=3,port=7,mountport=8)\n\
            [::1]:/x on /a b (2) type nfs (ro,vers=3,mountport=2049)\n\
            127.0.0.1:/memory on /Users/me/m (nfs, nodev, nosuid, mounted by me)\n";
        let server = |point| find(list, point).unwrap().server().map(|it| it.to_string());
        assert_eq!(find(list, "/a b").unwrap().source, "127.0.0.1:/my files");
        assert_eq!(server("/a b").unwrap(), "127.0.0.1:7");
        assert_eq!(server("/a b (2)").unwrap(), "[::1]:2049");
        assert!(find(list, "/Users/me/m").unwrap().has("nfs") && server("/Users/me/m").is_none());
        assert_eq!([find(list, "/a"), find(list, "/m")], [None, None]);
    }
}
