//! The child is made as `posix_spawn` makes one: the calling thread sleeps until it has ended.

use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr};

use libc::{c_int, c_void};
use rustix::process;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

const STACK_BYTES: usize = 256 << 10;

/// Runs `work`, which must be brief and need little stack, to its end even if this process is
/// killed meanwhile. Fails with `Interrupted` if the child did not finish, and otherwise only if
/// it did not start.
pub fn run<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    run_with(0, work)
}

fn run_with<T>(flags: c_int, work: impl FnOnce() -> T) -> io::Result<T> {
    extern "C" fn enter(job: *mut c_void) -> c_int {
        // SAFETY: this is the pointer to `job` below, whose thread sleeps meanwhile.
        let job = unsafe { &mut *job.cast::<&mut dyn FnMut()>() };
        // Out of reach of a signal to the parent's process group.
        let _ = process::setsid();
        catch_unwind(AssertUnwindSafe(job)).is_err().into()
    }

    let (mut work, mut result) = (Some(work), None);
    let mut job: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // With no signal among the flags, the program that embeds the server gets no SIGCHLD.
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each signal set is filled before it is read. The child has a stack of its own, and
    // uses this thread's other state only while `clone` keeps this thread asleep. All signals are
    // blocked in it, so it runs none of the program's handlers.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let child = libc::clone(enter, top.cast(), flags, (&raw mut job).cast());
        let started = if child < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };
        if started.is_ok() {
            libc::waitpid(child, ptr::null_mut(), libc::__WCLONE);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        started?;
    }
    result.ok_or(io::ErrorKind::Interrupted.into())
}

/// A user namespace with only this thread's user and group. Within it, no mode binds that user on
/// the files that have both. All other files are as closed as they are outside.
pub struct UserNamespace(File);

impl UserNamespace {
    /// Fails where the system forbids them, or gives no rights in them.
    pub fn new() -> io::Result<Self> {
        let [users, groups] = [process::geteuid().as_raw(), process::getegid().as_raw()]
            .map(|id| format!("{id} {id} 1"));
        run_with(libc::CLONE_NEWUSER, || {
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", &users)?;
            fs::write("/proc/self/gid_map", &groups)?;
            File::open("/proc/self/ns/user").map(Self)
        })?
    }

    /// Like [`run`], within the namespace.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        run(|| {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::User))?;
            Ok(work())
        })?
    }
}
