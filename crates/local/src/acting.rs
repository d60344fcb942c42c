//! Acting as the caller, so that ownership, quotas and set-user-id bits come out right.

use std::cell::RefCell;
use std::{io, thread};

use pacenfs_os::identity;
use pacenfs_pool::Restore;
use pacenfs_store::{Caller, Error, Result};

/// What the process can do about its identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Power {
    /// Root, which can become anyone.
    Switches,
    /// An ordinary user, who stands in for every caller.
    OneUser,
    /// Root that cannot stop being root, and so changes nothing for anyone else.
    RootOnly,
}

/// Who a thread is at the moment.
#[derive(Clone, Debug)]
enum Role {
    Server,
    Caller(Caller),
    /// A switch failed part of the way.
    Unknown,
}

thread_local! {
    static ROLE: RefCell<Role> = const { RefCell::new(Role::Server) };
}

/// Switches the current thread between the server's identity and callers'.
#[derive(Debug)]
pub(super) struct Acting {
    server: Caller,
    power: Power,
}

impl Acting {
    pub(super) fn detect() -> io::Result<Self> {
        let (uid, gid, groups) = identity::current()?;
        let server = Caller::new(uid, gid).with_groups(groups);
        let power = if !server.is_root() {
            Power::OneUser
        } else if can_leave_root()? {
            if !identity::overrides_modes()? {
                tracing::warn!("without CAP_DAC_OVERRIDE, files closed to root cannot be served");
            }
            Power::Switches
        } else if identity::root_is_an_ordinary_user() {
            tracing::warn!("this user namespace has no other users: every caller acts as its root");
            Power::OneUser
        } else {
            tracing::warn!(
                "root cannot act as other users here, so only unsquashed root can change files; {}",
                identity::HOW_TO_SWITCH
            );
            Power::RootOnly
        };
        Ok(Self { server, power })
    }

    /// The user who stands in for every caller, if there is one.
    pub(super) fn only_user(&self) -> Option<&Caller> {
        (self.power == Power::OneUser).then_some(&self.server)
    }

    /// Whom a thread must become to change files for `caller`. `None` is the server itself.
    pub(super) fn identity_for(&self, caller: &Caller) -> Result<Option<Caller>> {
        match self.power {
            Power::OneUser => Ok(None),
            Power::Switches if caller.is_root() && caller.gid == self.server.gid => Ok(None),
            Power::Switches => Ok(Some(caller.clone())),
            Power::RootOnly if caller.is_root() => Ok(None),
            Power::RootOnly => Err(Error::NotPermitted),
        }
    }

    /// Whether this thread is acting as a caller with this id.
    pub(super) fn is_user(&self, uid: u32) -> bool {
        ROLE.with_borrow(|role| matches!(role, Role::Caller(caller) if caller.uid == uid))
    }

    /// Makes this thread `identity` until the next switch, at no cost if it already is. Only for
    /// jobs of the pool, which each begin with a switch.
    pub(super) fn switch(&self, identity: Option<&Caller>) -> Result<()> {
        ROLE.with_borrow_mut(|role| {
            let from = match (&*role, identity) {
                (Role::Server, None) => return Ok(()),
                (Role::Caller(present), Some(wanted)) if present == wanted => return Ok(()),
                (Role::Server, _) => Some(&self.server),
                (Role::Caller(present), _) => Some(present),
                (Role::Unknown, _) => None,
            };
            let switched = change_ids(from, identity.unwrap_or(&self.server));
            *role = match (&switched, identity) {
                (Ok(()), None) => Role::Server,
                (Ok(()), Some(caller)) => Role::Caller(caller.clone()),
                (Err(_), _) => Role::Unknown,
            };
            switched.map_err(|_| Error::NotPermitted)
        })
    }

    /// Runs `work` with the server's own rights, and then goes back to the caller's.
    pub(super) fn as_server<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        self.as_user(None, work)
    }

    /// Runs `work` as `identity`, on any thread, and then makes the thread who it was.
    pub(super) fn as_user<T>(
        &self,
        identity: Option<&Caller>,
        work: impl FnOnce() -> T,
    ) -> Result<T> {
        let before = present_caller();
        let result = self.switch(identity).map(|()| work());
        self.switch(before.as_ref())?;
        result
    }

    /// The user that this thread is.
    pub(super) fn present_uid(&self) -> u32 {
        present_caller().map_or(self.server.uid, |caller| caller.uid)
    }
}

impl Restore for Acting {
    fn restore(&self) -> bool {
        self.switch(None).is_ok()
    }
}

/// The caller that this thread acts as, if it is not the server.
pub(super) fn present_caller() -> Option<Caller> {
    match ROLE.with_borrow(Role::clone) {
        Role::Caller(caller) => Some(caller),
        Role::Server | Role::Unknown => None,
    }
}

/// Makes only the calls that change something. `from` is `None` if it is not known.
fn change_ids(from: Option<&Caller>, to: &Caller) -> io::Result<()> {
    if !from.is_some_and(Caller::is_root) {
        identity::set_user(0)?;
    }
    if from.is_none_or(|from| from.groups() != to.groups()) {
        identity::set_further_groups(to.groups())?;
    }
    if from.is_none_or(|from| from.gid != to.gid) {
        identity::set_group(to.gid)?;
    }
    if to.is_root() { Ok(()) } else { identity::set_user(to.uid) }
}

/// Tries it on a thread that is then thrown away.
fn can_leave_root() -> io::Result<bool> {
    let trial = thread::Builder::new().spawn(|| {
        change_ids(None, &Caller::new(1, 1))?;
        let kept_privileges = identity::is_privileged()?;
        identity::set_user(0)?;
        io::Result::Ok(!kept_privileges)
    })?;
    Ok(matches!(trial.join(), Ok(Ok(true))))
}
