//! The system's name services. These calls can block for seconds.

use std::ffi::CString;
use std::net::IpAddr;

use nix::unistd::{Uid, User, getgrouplist};

/// Whoever controls an address can give it any name, so the name must lead back to it.
pub(crate) fn confirmed_host_name(address: IpAddr) -> Option<String> {
    let name = dns_lookup::lookup_addr(&address).ok()?;
    // A name that is itself an address would confirm itself.
    let is_name = name.parse::<IpAddr>().is_err();
    (is_name && dns_lookup::lookup_host(&name).ok()?.any(|found| found == address)).then_some(name)
}

/// A user whom this machine does not know is in no group.
pub(crate) fn groups_of(uid: u32) -> Vec<u32> {
    let find = || {
        let user = User::from_uid(Uid::from_raw(uid)).ok()??;
        getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()
    };
    find().unwrap_or_default().into_iter().map(|gid| gid.as_raw()).collect()
}
