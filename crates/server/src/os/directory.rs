//! The system's name services. These calls can block for seconds.
//!
//! An error means that there was no answer, not that there is no such name.

use std::ffi::CString;
use std::io;
use std::net::IpAddr;
use std::os::unix::net::UnixStream;

use dns_lookup::{AddrInfoHints, LookupError, LookupErrorKind};
use nix::errno::Errno;
use nix::unistd::{Uid, User};

/// Whoever controls an address can give it any name, so the name must lead back to it.
pub(crate) fn confirmed_host_name(address: IpAddr) -> io::Result<Option<String>> {
    let find = || {
        let flags = libc::NI_NAMEREQD | libc::NI_NUMERICSERV;
        let (name, _) = dns_lookup::getnameinfo(&(address, 0).into(), flags)?;
        // A name that is itself an address would confirm itself.
        if name.parse::<IpAddr>().is_ok() {
            return Ok(None);
        }
        let hints = AddrInfoHints { socktype: libc::SOCK_STREAM, ..AddrInfoHints::default() };
        let mut found = dns_lookup::getaddrinfo(Some(&name), None, Some(hints))?.flatten();
        Ok(found.any(|found| found.sockaddr.ip() == address).then_some(name))
    };
    with_descriptors(|| {
        find().or_else(|error: LookupError| match error.kind() {
            LookupErrorKind::NoName | LookupErrorKind::NoData => Ok(None),
            _ => Err(error.into()),
        })
    })
}

/// A user whom this machine does not know is in no group.
pub(crate) fn groups_of(uid: u32) -> io::Result<Vec<u32>> {
    with_descriptors(|| {
        let user = match User::from_uid(Uid::from_raw(uid)) {
            // getpwuid_r(3): some systems say so when there is no such user.
            Ok(None) | Err(Errno::ENOENT | Errno::ESRCH) => return Ok(Vec::new()),
            Ok(Some(user)) => user,
            Err(error) => return Err(error.into()),
        };
        let name = CString::new(user.name)?;
        // Only some systems say how much room they need.
        let groups = [64, 1024, 65_537].into_iter().find_map(|mut count: libc::c_int| {
            let mut groups = vec![0u32; count as usize];
            let (first, room) = (user.gid.as_raw() as _, groups.as_mut_ptr().cast());
            // SAFETY: `room` holds `count` ids, which have 32 bits whether signed or not.
            let result = unsafe { libc::getgrouplist(name.as_ptr(), first, room, &mut count) };
            groups.truncate(count as usize);
            groups.shrink_to_fit();
            (result >= 0).then_some(groups)
        });
        Ok(groups.unwrap_or_default())
    })
}

/// The C library takes a file that it cannot open for one that lacks the entry.
fn with_descriptors<T>(look_up: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let check = || UnixStream::pair().err().filter(super::is_shortage).map_or(Ok(()), Err);
    check()?;
    let answer = look_up();
    check().and(answer)
}
