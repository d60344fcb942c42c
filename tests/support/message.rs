//! Calls, replies, handles and credentials that own their bytes.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};

use pacenfs_xdr::nfs::{DirOp, Handle};
use pacenfs_xdr::rpc::{self, Arguments, Auth, AuthSys, Header, Target, Xid};
use pacenfs_xdr::{Decode, Encode, Opaque, Reader, Words};

/// A file handle.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fh {
    bytes: [u8; 64],
    length: usize,
}

impl Fh {
    /// A copy of at most 64 bytes.
    pub fn new(handle: &[u8]) -> Self {
        let mut bytes = [0; 64];
        bytes[..handle.len()].copy_from_slice(handle);
        Self { bytes, length: handle.len() }
    }

    /// The handle as the server sent it.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// The handle as an argument.
    pub fn arg(&self) -> Handle<'_> {
        Handle::new(self.bytes())
    }

    /// A name in this directory, as an argument.
    pub fn at<'a>(&'a self, name: &'a (impl AsRef<[u8]> + ?Sized)) -> DirOp<'a> {
        DirOp { dir: self.arg(), name: name.as_ref() }
    }
}

impl fmt::Debug for Fh {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().iter().try_for_each(|byte| write!(formatter, "{byte:02x}"))
    }
}

/// The credential that calls carry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// AUTH_NONE, AUTH_SYS, or anything else.
    pub flavor: u32,
    /// The encoded parameters of that flavor.
    pub body: Vec<u8>,
}

impl User {
    /// AUTH_SYS with further groups.
    pub fn with_groups(uid: u32, gid: u32, groups: &[u32]) -> Self {
        let groups: Vec<_> = groups.iter().map(|gid| gid.to_be_bytes()).collect();
        let body = AuthSys { stamp: 0, machine: Opaque(b"test"), uid, gid, groups: Words(&groups) };
        Self { flavor: rpc::AUTH_SYS, body: body.to_bytes() }
    }

    /// AUTH_SYS with no further groups.
    pub fn new(uid: u32, gid: u32) -> Self {
        Self::with_groups(uid, gid, &[])
    }

    /// AUTH_SYS for the superuser.
    pub fn root() -> Self {
        Self::new(0, 0)
    }

    /// AUTH_NONE.
    pub fn none() -> Self {
        Self { flavor: rpc::AUTH_NONE, body: Vec::new() }
    }
}

/// An encoded call, which can be sent any number of times.
#[derive(Clone, Debug)]
pub struct Call {
    /// Its xid.
    pub xid: Xid,
    /// The whole message, without a record mark.
    pub bytes: Vec<u8>,
}

impl Call {
    /// A call with an xid that no other call of this process has.
    pub fn new<A: Arguments>(user: &User, args: &A) -> Self {
        Self::raw(user, Target::of::<A>(), &args.to_bytes())
    }

    /// The same, to any procedure and with any bytes for arguments.
    pub fn raw(user: &User, target: Target, args: &[u8]) -> Self {
        static NEXT_XID: AtomicU32 = AtomicU32::new(1);
        let xid = Xid(NEXT_XID.fetch_add(1, Ordering::Relaxed));
        let credential = Auth { flavor: user.flavor, body: Opaque(&user.body) };
        let mut bytes = Header::call(xid, target, credential).to_bytes();
        bytes.extend_from_slice(args);
        Self { xid, bytes }
    }

    /// This call under another xid.
    #[must_use]
    pub fn with_xid(mut self, xid: Xid) -> Self {
        self.bytes[..4].copy_from_slice(&xid.0.to_be_bytes());
        Self { xid, ..self }
    }
}

/// A reply as it arrived, without a record mark.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply(pub Vec<u8>);

impl Reply {
    /// Its RPC header.
    #[track_caller]
    pub fn header(&self) -> Header<'_> {
        Header::from_bytes(&self.0).expect("the reply has a header")
    }

    /// The xid of its call.
    #[track_caller]
    pub fn xid(&self) -> Xid {
        self.header().xid
    }

    /// The bytes of the results of a call that succeeded at the RPC level.
    #[track_caller]
    pub fn body(&self) -> &[u8] {
        let header = self.header();
        assert!(header.is_success(), "the call was refused: {header:?}");
        &self.0[header.encoded_len()..]
    }

    /// The results of the procedure that takes `A`. They must fill the reply exactly.
    #[track_caller]
    pub fn results<A: Arguments>(&self) -> A::Results<'_> {
        let mut reader = Reader::new(self.body());
        let results = reader.read().expect("the results decode");
        assert!(reader.rest().is_empty(), "bytes follow the results");
        results
    }

    /// The status that begins the results of any NFS procedure but NULL.
    #[track_caller]
    pub fn status(&self) -> Result<(), pacenfs_xdr::nfs::Status> {
        Decode::from_bytes(self.body()).expect("the results begin with a status")
    }
}
