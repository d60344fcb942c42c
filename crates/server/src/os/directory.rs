//! The system's name services. These calls can block for seconds.

use std::ffi::CString;
use std::net::IpAddr;

use nix::unistd::{Uid, User};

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
        let name = CString::new(user.name).ok()?;
        // Only some systems say how much room they need.
        [64, 1024, 65_537].into_iter().find_map(|mut count: libc::c_int| {
            let mut groups = vec![0u32; count as usize];
            let (first, room) = (user.gid.as_raw() as _, groups.as_mut_ptr().cast());
            // SAFETY: `room` holds `count` ids, which have 32 bits whether signed or not.
            let result = unsafe { libc::getgrouplist(name.as_ptr(), first, room, &mut count) };
            groups.truncate(count as usize);
            groups.shrink_to_fit();
            (result >= 0).then_some(groups)
        })
    };
    find().unwrap_or_default()
}
