//! Telling one boot of the machine from another.

use std::sync::LazyLock;

use siphasher::sip::SipHasher24;

/// Where Linux says it, which a sandbox must leave readable.
pub const BOOT_ID_FILE: &str = "/proc/sys/kernel/random/boot_id";

/// A number for this boot, if the system has one.
pub fn boot_id() -> Option<u64> {
    static ID: LazyLock<Option<u64>> = LazyLock::new(|| Some(SipHasher24::new().hash(&text()?)));
    *ID
}

#[cfg(target_os = "linux")]
fn text() -> Option<Vec<u8>> {
    std::fs::read(BOOT_ID_FILE).ok()
}

#[cfg(not(target_os = "linux"))]
fn text() -> Option<Vec<u8>> {
    let (name, mut text, mut len) = (c"kern.bootsessionuuid", [0u8; 64], 64);
    // SAFETY: `text` has `len` bytes, and nothing is set.
    let result = unsafe {
        let room = text.as_mut_ptr().cast();
        libc::sysctlbyname(name.as_ptr(), room, &mut len, std::ptr::null_mut(), 0)
    };
    text.get(..len).filter(|_| result == 0).map(Vec::from)
}
