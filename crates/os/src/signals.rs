//! What the process was told to do about signals.

use std::mem::MaybeUninit;

/// Whether SIGHUP is ignored, as under `nohup`. Ask before a handler is installed.
pub fn is_hangup_ignored() -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: without a new action it only writes the old one, and all zeros is a valid action.
    unsafe {
        libc::sigaction(libc::SIGHUP, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
