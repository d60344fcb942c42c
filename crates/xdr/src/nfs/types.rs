//! The types that several procedures share (RFC 1813, sections 2.5 and 2.6).

use crate::{Decode, Encode, Error, Opaque, Reader, Sink};

/// `nfs_fh3`.
pub type Handle<'a> = Opaque<'a, 64>;
/// The verifier of an exclusive create, of a directory's cookies, or of writes.
pub type Verifier = [u8; 8];

/// The results of a call that failed: why, and the attributes that its procedure sends even so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure<T> {
    /// Why it failed.
    pub status: Status,
    /// What the RFC calls `resfail`.
    pub body: T,
}

/// A failure that comes with no attributes.
impl<T: Default> From<Status> for Failure<T> {
    fn from(status: Status) -> Self {
        Self { status, body: T::default() }
    }
}

impl<T: Encode> Encode for Failure<T> {
    fn encode(&self, sink: &mut impl Sink) {
        self.status.encode(sink);
        self.body.encode(sink);
    }
}

impl<'a, T: Decode<'a>> Decode<'a> for Failure<T> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(Self { status: reader.read()?, body: reader.read()? })
    }
}

newtypes! {
    /// A position in a directory. Zero is its start.
    Cookie(u64);
}

enums! {
    /// `nfsstat3`, but for success.
    Status {
        Perm = 1,
        NoEnt = 2,
        Io = 5,
        NxIo = 6,
        Access = 13,
        Exist = 17,
        XDev = 18,
        NoDev = 19,
        NotDir = 20,
        IsDir = 21,
        Inval = 22,
        FBig = 27,
        NoSpc = 28,
        RoFs = 30,
        MLink = 31,
        NameTooLong = 63,
        NotEmpty = 66,
        DQuot = 69,
        Stale = 70,
        Remote = 71,
        BadHandle = 10001,
        NotSync = 10002,
        BadCookie = 10003,
        NotSupp = 10004,
        TooSmall = 10005,
        ServerFault = 10006,
        BadType = 10007,
        Jukebox = 10008,
    }

    /// `ftype3`.
    FileType { Regular = 1, Directory = 2, Block = 3, Character = 4, Symlink = 5, Socket = 6, Fifo = 7 }

    /// `stable_how`, from least to most durable.
    Stable { Unstable = 0, DataSync = 1, FileSync = 2 }
}

structs! {
    /// `nfstime3`.
    #[derive(Default)]
    Time { seconds: u32, nanoseconds: u32 }

    /// `specdata3`.
    #[derive(Default)]
    Device { major: u32, minor: u32 }

    /// `fattr3`.
    Attr {
        kind: FileType,
        mode: u32,
        nlink: u32,
        uid: u32,
        gid: u32,
        size: u64,
        used: u64,
        rdev: Device,
        fsid: u64,
        fileid: u64,
        atime: Time,
        mtime: Time,
        ctime: Time,
    }

    /// `wcc_attr`.
    WccAttr { size: u64, mtime: Time, ctime: Time }

    /// `wcc_data`: an object just before a change, and after it.
    #[derive(Default)]
    Wcc { before: Option<WccAttr>, after: Option<Attr> }

    /// `sattr3`. The default changes nothing.
    #[derive(Default)]
    SetAttr {
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: SetTime,
        mtime: SetTime,
    }

    /// `diropargs3`: a name in a directory.
    DirOp<'a> { dir: Handle<'a>, name: &'a [u8] }
}

unions! {
    /// `set_atime` and `set_mtime`.
    #[derive(Default)]
    SetTime {
        #[default]
        0 => Keep,
        1 => Server,
        2 => Client { time: Time },
    }
}

/// The bits of an ACCESS call.
pub mod access {
    /// Read a file's data or list a directory.
    pub const READ: u32 = 0x01;
    /// Look up a name in a directory.
    pub const LOOKUP: u32 = 0x02;
    /// Change existing data or entries.
    pub const MODIFY: u32 = 0x04;
    /// Add data or entries.
    pub const EXTEND: u32 = 0x08;
    /// Remove an entry from a directory.
    pub const DELETE: u32 = 0x10;
    /// Run a file.
    pub const EXECUTE: u32 = 0x20;
}

/// The bits of `properties` in the results of FSINFO.
pub mod properties {
    /// Hard links work.
    pub const LINK: u32 = 0x01;
    /// Symbolic links work.
    pub const SYMLINK: u32 = 0x02;
    /// PATHCONF gives the same answer for every file.
    pub const HOMOGENEOUS: u32 = 0x08;
    /// SETATTR can set times.
    pub const CAN_SET_TIME: u32 = 0x10;
}
