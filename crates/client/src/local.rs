//! One call at a time, to a server on a Unix socket.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use pacenfs_xdr::record::Buffer;
use pacenfs_xdr::rpc::{Arguments, Xid};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::error::Error;
use crate::message::{Credential, Reply};
use crate::stream::{self, Outbox};

/// Good for calls without a payload. It must not be used again after an error.
pub struct LocalConnection {
    socket: Socket,
    timeout: Duration,
    credential: Credential,
    xid: Xid,
    records: Buffer,
    reply: Vec<u8>,
}

impl LocalConnection {
    /// `timeout` is how long the server may take to accept the connection, or to reply.
    pub fn open(path: &Path, timeout: Duration) -> Result<Self, Error> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This one limits `connect` too.
        socket.set_write_timeout(Some(timeout))?;
        socket.set_read_timeout(Some(timeout))?;
        socket.connect(&SockAddr::unix(path)?)?;
        let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
        let credential = Credential::new(uid.as_raw(), gid.as_raw());
        let (records, reply) = (Buffer::new(stream::LIMITS), Vec::new());
        Ok(Self { socket, timeout, credential, xid: Xid(0), records, reply })
    }

    pub fn call<A: Arguments>(&mut self, args: &A) -> Result<A::Results<'_>, Error> {
        let (start, mut outbox) = (Instant::now(), Outbox::default());
        self.xid.0 = self.xid.0.wrapping_add(1);
        outbox.push(|out| {
            self.credential.encode_call(self.xid, args, out);
            &[]
        });
        stream::flush(&mut outbox, &self.socket)?;
        while !self.take_reply()? {
            if start.elapsed() >= self.timeout {
                return Err(Error::Silent(self.timeout));
            }
            match self.socket.read(self.records.space()).map_err(|error| (error.kind(), error)) {
                Ok(0) => return Err(Error::Closed),
                Ok(len) => self.records.filled(len),
                Err((ErrorKind::WouldBlock | ErrorKind::Interrupted, _)) => {}
                Err((_, error)) => return Err(error.into()),
            }
        }
        Reply::new(&self.reply).ok_or(Error::NotAReply)?.results::<A>()
    }

    /// Whether the reply to the last call is among the records read so far.
    fn take_reply(&mut self) -> Result<bool, Error> {
        while let Some(record) = self.records.next_record()? {
            if Reply::new(record).is_some_and(|reply| reply.xid == self.xid) {
                record.clone_into(&mut self.reply);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
