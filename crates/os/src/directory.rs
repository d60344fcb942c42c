//! The system's name services. These calls can block for seconds.
//!
//! An error means that there was no answer, not that there is no such name.

use std::ffi::CString;
use std::io;
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dns_lookup::{AddrInfoHints, LookupError, LookupErrorKind};
use nix::errno::Errno;
use nix::unistd::{Gid, Group, Uid, User};

/// glibc says `ENOENT` when a source such as LDAP is down. Others may when there is no such entry.
const ENOENT_IS_AN_OUTAGE: bool = cfg!(target_env = "gnu");
/// No group has it, so every source is asked for it.
const UNUSED_GID: u32 = u32::MAX - 2;

/// Each costs a lookup, and whoever controls an address decides how many it has.
const MAX_ALIASES: usize = 16;

/// The name of `address`, and then its aliases.
pub fn confirmed_host_names(address: IpAddr) -> io::Result<Vec<String>> {
    let mut names = Vec::from_iter(confirmed_host_name(address)?);
    if !names.is_empty() {
        for alias in with_descriptors(|| aliases_of(address))?.into_iter().take(MAX_ALIASES) {
            if alias.parse::<IpAddr>().is_err() && addresses_of(&alias)?.contains(&address) {
                names.push(alias);
            }
        }
    }
    Ok(names)
}

#[cfg(not(portable))]
fn aliases_of(address: IpAddr) -> io::Result<Vec<String>> {
    use libc::{c_char, c_int, hostent};

    /// A value of `h_errno`.
    const TRY_AGAIN: c_int = 2;
    unsafe extern "C" {
        fn gethostbyaddr_r(
            address: *const u8,
            length: libc::socklen_t,
            family: c_int,
            entry: *mut hostent,
            room: *mut c_char,
            room_length: usize,
            found: *mut *mut hostent,
            cause: *mut c_int,
        ) -> c_int;
    }

    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let (mut entry, mut room) = (std::mem::MaybeUninit::uninit(), vec![0; 1 << 16]);
    let (mut found, mut cause) = (std::ptr::null_mut(), 0);
    // SAFETY: each pointer is to as much as its length or type says.
    unsafe {
        let (length, entry, room_length) = (octets.len() as _, entry.as_mut_ptr(), room.len());
        let room = room.as_mut_ptr();
        gethostbyaddr_r(
            octets.as_ptr(),
            length,
            family,
            entry,
            room,
            room_length,
            &mut found,
            &mut cause,
        );
    }
    if found.is_null() {
        return if cause == TRY_AGAIN {
            Err(io::ErrorKind::TimedOut.into())
        } else {
            Ok(Vec::new())
        };
    }
    // SAFETY: `found` is `entry`, whose aliases are C strings in `room`, listed up to a null.
    let aliases = unsafe {
        let listed = (0..).map(|index| *(*found).h_aliases.add(index));
        let listed = listed.take_while(|alias| !alias.is_null());
        listed
            .filter_map(|it| std::ffi::CStr::from_ptr(it).to_str().ok())
            .map(String::from)
            .collect()
    };
    Ok(aliases)
}

/// POSIX has no call that tells them.
#[cfg(portable)]
fn aliases_of(_: IpAddr) -> io::Result<Vec<String>> {
    Ok(Vec::new())
}

/// As to mountd, a host is also known by the first part of its name, and by its address. The C
/// library cannot tell a netgroup that lacks a host from a source that is down.
pub fn is_in_netgroup(group: &str, address: IpAddr) -> io::Result<bool> {
    let mut names = confirmed_host_names(address)?;
    names.extend(names.first().and_then(|name| Some(name.split_once('.')?.0.to_owned())));
    names.push(address.to_string());
    let group = CString::new(group)?;
    with_descriptors(|| {
        for name in names {
            if netgroup_lists(&group, &CString::new(name)?)? {
                return Ok(true);
            }
        }
        Ok(false)
    })
}

/// The C library keeps its place among the netgroups in one variable.
#[cfg(not(target_env = "musl"))]
static NETGROUPS: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

/// Fails if there is no such netgroup, or its source is down.
#[cfg(target_env = "gnu")]
pub fn require_netgroup(group: &str) -> io::Result<()> {
    unsafe extern "C" {
        fn setnetgrent(group: *const libc::c_char) -> libc::c_int;
        fn endnetgrent();
    }

    let (group, _alone) = (CString::new(group)?, NETGROUPS.lock());
    // SAFETY: it is a C string, and no other thread is in these calls.
    let exists = unsafe {
        let found = setnetgrent(group.as_ptr());
        endnetgrent();
        found == 1
    };
    exists.then_some(()).ok_or(io::Error::new(io::ErrorKind::NotFound, "no such netgroup is known"))
}

#[cfg(not(target_env = "gnu"))]
pub fn require_netgroup(_: &str) -> io::Result<()> {
    Err(io::Error::other("this build's C library cannot tell whether a netgroup exists"))
}

#[cfg(not(target_env = "musl"))]
fn netgroup_lists(group: &CString, host: &CString) -> io::Result<bool> {
    type Text = *const libc::c_char;
    unsafe extern "C" {
        fn innetgr(group: Text, host: Text, user: Text, domain: Text) -> libc::c_int;
    }

    let (_alone, any) = (NETGROUPS.lock(), std::ptr::null());
    // SAFETY: both are C strings, a null matches anything, and no other thread is in this call.
    Ok(unsafe { innetgr(group.as_ptr(), host.as_ptr(), any, any) } == 1)
}

#[cfg(target_env = "musl")]
fn netgroup_lists(_: &CString, _: &CString) -> io::Result<bool> {
    Err(io::Error::other("this build's C library has no netgroups"))
}

/// Whoever controls an address can give it any name, so the name must lead back to it.
fn confirmed_host_name(address: IpAddr) -> io::Result<Option<String>> {
    let find = || {
        let flags = libc::NI_NAMEREQD | libc::NI_NUMERICSERV;
        let (name, _) = dns_lookup::getnameinfo(&(address, 0).into(), flags)?;
        // A name that is itself an address would confirm itself.
        if name.parse::<IpAddr>().is_ok() {
            return Ok(None);
        }
        Ok(resolve(&name)?.contains(&address).then_some(name))
    };
    with_descriptors(|| find().or_else(unless_unknown))
}

/// None if there is no such host.
pub fn addresses_of(name: &str) -> io::Result<Vec<IpAddr>> {
    // RFC 6761, section 6.4: no such name exists, and no name server is to be asked.
    if name.trim_end_matches('.').ends_with(".invalid") {
        return Ok(Vec::new());
    }
    with_descriptors(|| resolve(name).or_else(unless_unknown))
}

/// Fails with [`NotFound`](io::ErrorKind::NotFound) if there is no such host.
pub fn require_addresses(name: &str) -> io::Result<Vec<IpAddr>> {
    let found = Some(addresses_of(name)?).filter(|found| !found.is_empty());
    found.ok_or(io::Error::new(io::ErrorKind::NotFound, "no such host is known"))
}

fn resolve(name: &str) -> Result<Vec<IpAddr>, LookupError> {
    let hints = AddrInfoHints { socktype: libc::SOCK_STREAM, ..AddrInfoHints::default() };
    let found = dns_lookup::getaddrinfo(Some(name), None, Some(hints))?.flatten();
    Ok(found.map(|found| found.sockaddr.ip().to_canonical()).collect())
}

fn unless_unknown<T: Default>(error: LookupError) -> io::Result<T> {
    match error.kind() {
        LookupErrorKind::NoName | LookupErrorKind::NoData => Ok(T::default()),
        _ => Err(error.into()),
    }
}

/// The uid and the primary group of the user `name`, if there is one.
pub fn ids_of(name: &str) -> io::Result<Option<(u32, u32)>> {
    with_descriptors(|| match User::from_name(name) {
        Ok(user) => Ok(user.map(|user| (user.uid.as_raw(), user.gid.as_raw()))),
        Err(Errno::ENOENT | Errno::ESRCH) if !ENOENT_IS_AN_OUTAGE => Ok(None),
        Err(error) => Err(outage(error)),
    })
}

/// A user whom this machine does not know is in no group.
pub fn groups_of(uid: u32) -> io::Result<Vec<u32>> {
    with_descriptors(|| {
        let user = match User::from_uid(Uid::from_raw(uid)) {
            Ok(Some(user)) => user,
            Ok(None) => return Ok(Vec::new()),
            Err(Errno::ENOENT | Errno::ESRCH) if !ENOENT_IS_AN_OUTAGE => return Ok(Vec::new()),
            Err(error) => return Err(outage(error)),
        };
        let name = CString::new(user.name)?;
        check_group_sources()?;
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
        check_group_sources()?;
        groups.ok_or_else(|| io::Error::other("the list of groups cannot be read"))
    })
}

/// `getgrouplist` passes over a source that is down without a word, but `getgrgid_r` tells.
fn check_group_sources() -> io::Result<()> {
    static HAVE_ANSWERED: AtomicBool = AtomicBool::new(false);
    match Group::from_gid(Gid::from_raw(UNUSED_GID)) {
        Ok(_) => HAVE_ANSWERED.store(true, Relaxed),
        // Some systems list a source that was never set up, which must not stop local users.
        Err(Errno::ENOENT | Errno::ESRCH)
            if !ENOENT_IS_AN_OUTAGE || !HAVE_ANSWERED.load(Relaxed) => {}
        Err(error) => return Err(outage(error)),
    }
    Ok(())
}

fn outage(error: Errno) -> io::Error {
    io::Error::other(format!("a source in /etc/nsswitch.conf does not answer ({error})"))
}

/// The C library takes a file that it cannot open for one that lacks the entry.
fn with_descriptors<T>(look_up: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let check = || UnixStream::pair().err().filter(super::is_shortage).map_or(Ok(()), Err);
    check()?;
    let answer = look_up();
    check().and(answer)
}
