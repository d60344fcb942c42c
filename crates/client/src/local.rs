//! One call at a time, to a server on a Unix socket.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use pacenfs_xdr::rpc::{Arguments, Xid};
use socket2::{Domain, SockAddr, Socket, Type};

use super::records::Records;
use super::stream::Outbox;
use super::{Credential, Error, Reply};

/// Good for calls without a payload. It must not be used again after an error.
pub struct LocalConnection {
    socket: Socket,
    patience: Duration,
    credential: Credential,
    xid: Xid,
    records: Records,
    reply: Vec<u8>,
}

impl LocalConnection {
    /// `patience` is how long the server may take to accept the connection, or to reply.
    pub fn open(path: &Path, patience: Duration) -> Result<Self, Error> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This one limits `connect` too.
        socket.set_write_timeout(Some(patience))?;
        socket.set_read_timeout(Some(patience))?;
        socket.connect(&SockAddr::unix(path)?)?;
        let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
        let credential = Credential::new(uid.as_raw(), gid.as_raw());
        let (records, reply) = (Records::new(), Vec::new());
        Ok(Self { socket, patience, credential, xid: Xid(0), records, reply })
    }

    pub fn call<A: Arguments>(&mut self, args: &A) -> Result<A::Results<'_>, Error> {
        let (start, mut outbox) = (Instant::now(), Outbox::default());
        self.xid.0 = self.xid.0.wrapping_add(1);
        outbox.push(|out| {
            self.credential.encode_call(self.xid, args, out);
            &[]
        });
        outbox.flush(&self.socket)?;
        while !self.take_reply()? {
            if start.elapsed() >= self.patience {
                return Err(Error::Silent(self.patience));
            }
            match self.records.fill(&self.socket).map_err(|error| (error.kind(), error)) {
                Ok(0) => return Err(Error::Closed),
                Ok(_) | Err((ErrorKind::WouldBlock | ErrorKind::Interrupted, _)) => {}
                Err((_, error)) => return Err(error.into()),
            }
        }
        Reply::new(&self.reply).ok_or(Error::NotAReply)?.results::<A>()
    }

    /// Whether the reply to the last call is among the records read so far.
    fn take_reply(&mut self) -> Result<bool, Error> {
        while let Some(record) = self.records.next()? {
            if Reply::new(record).is_some_and(|reply| reply.xid == self.xid) {
                record.clone_into(&mut self.reply);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
