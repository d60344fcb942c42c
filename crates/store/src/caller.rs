//! Who is calling, and what a file's mode lets them do.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use super::Attributes;
use super::recall::{Attached, CallId, Note, Witness};

/// The identity that a call acts under, after the export's squashing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Caller {
    /// The user.
    pub uid: u32,
    /// The primary group.
    pub gid: u32,
    groups: Groups,
    attached: Attached,
    sender: Sender,
}

/// Where a call came from. It is no part of who the caller acts as.
#[derive(Clone, Debug, Default)]
struct Sender {
    address: Option<IpAddr>,
    certificate: Option<Arc<str>>,
    principal: Option<Arc<str>>,
}

impl PartialEq for Sender {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Sender {}

impl Hash for Sender {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// Inline up to the 16 that a call can carry, so that no call allocates for them.
type Groups = smallvec::SmallVec<[u32; 16]>;

impl Caller {
    /// A user with no further groups.
    pub fn new(uid: u32, gid: u32) -> Self {
        let (attached, sender) = Default::default();
        Self { uid, gid, groups: Groups::new(), attached, sender }
    }

    /// Replaces the further groups.
    #[must_use]
    pub fn with_groups(mut self, groups: impl IntoIterator<Item = u32>) -> Self {
        self.groups.clear();
        self.groups.extend(groups);
        self
    }

    /// The groups beside the primary one.
    pub fn groups(&self) -> &[u32] {
        &self.groups
    }

    /// The address that the call came from. `None` for what the server does by itself.
    pub fn address(&self) -> Option<IpAddr> {
        self.sender.address
    }

    /// The first name in the certificate that the client has shown.
    pub fn certificate_name(&self) -> Option<&str> {
        self.sender.certificate.as_deref()
    }

    /// The Kerberos principal that made the call, even if it acts as the anonymous user.
    pub fn principal(&self) -> Option<&str> {
        self.sender.principal.as_deref()
    }

    /// Says where the call came from. Callers that differ only in this are equal.
    pub fn set_sender(
        &mut self,
        address: IpAddr,
        certificate: Option<Arc<str>>,
        principal: Option<Arc<str>>,
    ) {
        self.sender = Sender { address: Some(address), certificate, principal };
    }

    /// The same caller, in the course of `call`.
    #[must_use]
    pub fn with_call(self, call: CallId) -> Self {
        Self { attached: Attached(Some(Arc::new(Note::Call(call)))), ..self }
    }

    /// The id to record with this change, in a store that can [`recall`](super::Store::recall) it.
    pub fn call(&self) -> Option<CallId> {
        if let Note::Call(call) = self.attached.0.as_deref()? { Some(*call) } else { None }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_witness(self, witness: Weak<dyn Witness>) -> Self {
        Self { attached: Attached(Some(Arc::new(Note::Witness(witness)))), ..self }
    }

    #[doc(hidden)]
    pub fn witness(&self) -> Option<Weak<dyn Witness>> {
        if let Note::Witness(it) = self.attached.0.as_deref()? { Some(it.clone()) } else { None }
    }

    /// Whether this is the superuser.
    pub fn is_root(&self) -> bool {
        self.uid == 0
    }

    /// Whether `gid` is the primary group or a further one.
    pub fn is_in_group(&self, gid: u32) -> bool {
        self.gid == gid || self.groups.contains(&gid)
    }

    /// What the mode of `file` grants this caller.
    pub fn permissions_by_mode(&self, file: &Attributes) -> Permissions {
        if self.is_root() {
            let runnable = file.is_dir() || file.mode & 0o111 != 0;
            return Permissions::from_bits(0o6 | u32::from(runnable));
        }
        Permissions::from_bits(if self.uid == file.uid {
            file.mode >> 6
        } else if self.is_in_group(file.gid) {
            file.mode >> 3
        } else {
            file.mode
        })
    }
}

/// What someone may do with a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Permissions {
    /// Read its data, or list it.
    pub read: bool,
    /// Change its data or entries.
    pub write: bool,
    /// Run it, or look up names in it.
    pub execute: bool,
}

impl Permissions {
    /// From the lowest `rwx` bits of a mode.
    pub const fn from_bits(bits: u32) -> Self {
        Self { read: bits & 0o4 != 0, write: bits & 0o2 != 0, execute: bits & 0o1 != 0 }
    }

    /// As the lowest `rwx` bits of a mode.
    pub const fn bits(self) -> u32 {
        (self.read as u32) << 2 | (self.write as u32) << 1 | self.execute as u32
    }
}
