//! One call at a time over a stream, and the replies in the store's own types.

use std::io::{self, ErrorKind};

use pacenfs_client::{Credential, Reply};
use pacenfs_xdr::nfs::{self, Attr, Failure, FileType, Status};
use pacenfs_xdr::record::mark;
use pacenfs_xdr::rpc::{Arguments, Xid};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::store::{
    Attributes, Device, Error, FileId, FileKind, SetAttributes, SetTime, Timestamp,
};

const LAST_FRAGMENT: u32 = 1 << 31;
const MAX_REPLY_LEN: usize = 4 << 20;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(super) struct Wire {
    stream: Box<dyn Stream>,
    pub credential: Credential,
    reply: Vec<u8>,
}

impl Wire {
    pub fn new(stream: impl Stream + 'static, credential: Credential) -> Self {
        Self { stream: Box::new(stream), credential, reply: Vec::new() }
    }

    pub async fn call<A: Arguments>(&mut self, args: A) -> io::Result<A::Results<'_>> {
        let (xid, mut call) = (Xid(fastrand::u32(..)), Vec::new());
        self.credential.encode_whole_call(xid, &args, &mut call);
        self.stream.write_all(&[&mark(call.len())[..], &call].concat()).await?;
        self.stream.flush().await?;
        loop {
            self.receive().await?;
            // The others are to calls that were dropped.
            if Reply::new(&self.reply).is_some_and(|reply| reply.xid == xid) {
                break;
            }
        }
        let reply = Reply::new(&self.reply).ok_or(ErrorKind::InvalidData)?;
        reply.results::<A>().map_err(|error| match error {
            pacenfs_client::Error::Denied(_) => io::Error::new(ErrorKind::PermissionDenied, error),
            error => io::Error::other(error),
        })
    }

    async fn receive(&mut self) -> io::Result<()> {
        self.reply.clear();
        loop {
            let (mark, start) = (self.stream.read_u32().await?, self.reply.len());
            let end = start + (mark & !LAST_FRAGMENT) as usize;
            if end > MAX_REPLY_LEN {
                return Err(io::Error::other(pacenfs_client::Error::Oversized));
            }
            self.reply.resize(end, 0);
            self.stream.read_exact(&mut self.reply[start..]).await?;
            if mark & LAST_FRAGMENT != 0 {
                return Ok(());
            }
        }
    }
}

pub(super) fn checked<T, B>(results: Result<T, Failure<B>>) -> io::Result<T> {
    results.map_err(|Failure { status, .. }| {
        io::Error::from(match status {
            Status::Perm => Error::NotPermitted,
            Status::NoEnt => Error::NotFound,
            Status::Access => Error::AccessDenied,
            Status::Exist => Error::Exists,
            Status::XDev => Error::CrossesVolumes,
            Status::NotDir => Error::NotDirectory,
            Status::IsDir => Error::IsDirectory,
            Status::Inval => Error::Invalid,
            Status::FBig => Error::TooLarge,
            Status::NoSpc => Error::NoSpace,
            Status::RoFs => Error::ReadOnly,
            Status::MLink => Error::TooManyLinks,
            Status::NameTooLong => Error::NameTooLong,
            Status::NotEmpty => Error::NotEmpty,
            Status::DQuot => Error::QuotaExceeded,
            Status::Stale | Status::BadHandle => Error::Stale,
            Status::NotSupp => Error::Unsupported,
            Status::Jukebox => Error::TryLater,
            _ => Error::Io,
        })
    })
}

pub(super) fn attributes(attr: Attr) -> Attributes {
    let kind = match attr.kind {
        FileType::Regular => FileKind::Regular,
        FileType::Directory => FileKind::Directory,
        FileType::Symlink => FileKind::Symlink,
        FileType::Block => FileKind::BlockDevice,
        FileType::Character => FileKind::CharDevice,
        FileType::Socket => FileKind::Socket,
        FileType::Fifo => FileKind::Fifo,
    };
    let time =
        |it: nfs::Time| Timestamp { seconds: it.seconds.into(), nanoseconds: it.nanoseconds };
    let mut file = Attributes::new(FileId::new(attr.fileid), kind).with_owner(attr.uid, attr.gid);
    (file.mode, file.links, file.size, file.used) = (attr.mode, attr.nlink, attr.size, attr.used);
    [file.accessed, file.modified, file.changed] = [attr.atime, attr.mtime, attr.ctime].map(time);
    file.device = Device { major: attr.rdev.major, minor: attr.rdev.minor };
    file
}

pub(super) fn set_attr(change: SetAttributes) -> nfs::SetAttr {
    let time = |time| match time {
        None => nfs::SetTime::Keep,
        Some(SetTime::Now) => nfs::SetTime::Server,
        Some(SetTime::To(Timestamp { seconds, nanoseconds })) => {
            let seconds = seconds.clamp(0, u32::MAX.into()) as u32;
            nfs::SetTime::Client { time: nfs::Time { seconds, nanoseconds } }
        }
    };
    let SetAttributes { mode, uid, gid, size, accessed, modified, .. } = change;
    nfs::SetAttr { mode, uid, gid, size, atime: time(accessed), mtime: time(modified) }
}
