//! What is counted and logged about a call.

use std::net::SocketAddr;

use pacenfs_xdr::nfs::{CommitArgs, DirOp, Handle};
use pacenfs_xdr::rpc::{Body, Denial, Header, MessageType, ReplyStatus, Target, Xid};
use pacenfs_xdr::{Decode, Reader, mount, nfs};
use siphasher::sip::SipHasher13;
use tracing::Level;

use super::Reply;
use super::programs::Procedure;
use crate::metrics::{Ended, Meter, Status, Timing};

/// The length of the header of an accepted call's reply. Its last word says whether results follow.
const HEADER_LEN: usize = 24;
const GARBAGE_ARGS: u32 = 4;
/// WRITE's results end with the count, the stability and the verifier.
const WRITE_COUNT_FROM_END: usize = 16;
/// As much of a name as is logged.
const MAX_NAME_LEN: usize = 255;

pub(super) fn meter() -> Meter {
    Meter::new(Procedure::all().map(Procedure::names))
}

/// Reads what a call did from its reply, so that no procedure has to report it.
#[inline]
pub(super) fn ended(procedure: Procedure, reply: &Reply) -> Ended {
    let word_at = |at: usize| {
        let word = reply.head.get(at..).and_then(<[u8]>::first_chunk);
        word.map_or(0, |word| u32::from_be_bytes(*word))
    };
    let status = match word_at(HEADER_LEN - 4) {
        0 if procedure.has_status() => Status::from_wire(word_at(HEADER_LEN)),
        0 => Status::OK,
        GARBAGE_ARGS => Status::GARBAGE_ARGUMENTS,
        _ => Status::SYSTEM_ERROR,
    };
    let mut ended = Ended { status, bytes_read: 0, bytes_written: 0 };
    match procedure {
        Procedure::Nfs(nfs::Procedure::Read) => ended.bytes_read = reply.payload.len() as u64,
        Procedure::Nfs(nfs::Procedure::Write) if status == Status::OK => {
            ended.bytes_written = word_at(reply.head.len() - WRITE_COUNT_FROM_END).into();
        }
        _ => {}
    }
    ended
}

#[inline]
pub(super) fn is_tracing() -> bool {
    tracing::enabled!(Level::TRACE)
}

/// A call as the trace shows it.
pub(super) struct Traced<'a> {
    pub client: SocketAddr,
    pub xid: Xid,
    pub uid: Option<u32>,
    pub procedure: Procedure,
    pub arguments: &'a [u8],
}

impl Traced<'_> {
    pub fn log(&self, status: Status, timing: &Timing) {
        let (program, procedure) = self.procedure.names();
        tracing::trace!(
            client = %self.client,
            xid = self.xid.0,
            uid = self.uid,
            program,
            procedure,
            file = self.file(),
            name = self.name().map(|name| display(name.escape_ascii())),
            offset = self.range().map(|range| range.offset),
            count = self.range().map(|range| range.count),
            status = status.name(),
            queue_us = timing.queue_time().as_micros() as u64,
            service_us = timing.service_time().as_micros() as u64,
            "call"
        );
    }

    /// A digest, since a handle is a key to its file and logs are read by many.
    fn file(&self) -> Option<u32> {
        let Procedure::Nfs(_) = self.procedure else { return None };
        let handle = Handle::from_bytes(self.arguments).ok()?;
        Some(SipHasher13::new().hash(handle.0) as u32)
    }

    fn name(&self) -> Option<&[u8]> {
        use nfs::Procedure::{Create, Lookup, MkDir, MkNod, Remove, Rename, RmDir, Symlink};
        let name = match self.procedure {
            Procedure::Nfs(Lookup | Create | MkDir | Symlink | MkNod | Remove | RmDir | Rename) => {
                DirOp::from_bytes(self.arguments).ok()?.name
            }
            Procedure::Mount(_) => mount::Path::from_bytes(self.arguments).ok()?.0,
            _ => return None,
        };
        Some(&name[..name.len().min(MAX_NAME_LEN)])
    }

    /// The arguments of READ and WRITE begin like those of COMMIT.
    fn range(&self) -> Option<CommitArgs<'_>> {
        use nfs::Procedure::{Commit, Read, Write};
        let has_range = matches!(self.procedure, Procedure::Nfs(Read | Write | Commit));
        CommitArgs::from_bytes(self.arguments).ok().filter(|_| has_range)
    }
}

/// Says why `message` got the RPC-level error `answer`. Clients probe for programs and versions as
/// a matter of course, so only a mount is worth a warning.
pub(super) fn log_unsupported(client: SocketAddr, message: &[u8], answer: &Header<'_>) {
    let mut reader = Reader::new(message);
    let (_, _, Ok(Target { program, version, procedure, .. })) =
        (reader.read::<Xid>(), reader.read::<MessageType>(), reader.read())
    else {
        return;
    };
    let reason = match answer.body {
        Body::Reply { status: ReplyStatus::Denied { reason: Denial::Auth { .. } } } => {
            "its credential is not a valid AUTH_SYS or AUTH_NONE; mount with sec=sys"
        }
        _ => "that program or version is not served; NFS needs vers=3",
    };
    if (program, procedure) == (mount::PROGRAM, mount::Procedure::Mount as u32) {
        tracing::warn!(%client, version, "refused a mount: {reason}");
    } else {
        tracing::debug!(%client, program, version, procedure, "refused a call: {reason}");
    }
}
