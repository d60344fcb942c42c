//! One call at a time, waiting for each.

use std::path::Path;
use std::time::{Duration, Instant};

use pacenfs_os::datagram::Inbox;
use pacenfs_xdr::rpc::Arguments;

use crate::calls::Calls;
use crate::error::Error;
use crate::link::{Link, Route};
use crate::message::{Credential, Reply};
use crate::poller::{Interest, Poller};
use crate::retry::{RetryPolicy, Timer};

const READABLE: Interest = Interest { read: true, write: false };

/// Good for calls without a payload, which always fit the socket's buffer.
pub struct Connection {
    timeout: Duration,
    credential: Credential,
    link: Link,
    poller: Poller,
    inbox: Inbox,
    reply: Vec<u8>,
}

impl Connection {
    pub fn open(route: &Route, credential: Credential) -> Result<Self, Error> {
        Self::over(Link::open(route)?, credential, route.timeout)
    }

    /// To a server on a Unix socket, as this process's user.
    pub fn open_local(path: &Path, timeout: Duration) -> Result<Self, Error> {
        let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
        let credential = Credential::new(uid.as_raw(), gid.as_raw());
        Self::over(Link::open_local(path, timeout)?, credential, timeout)
    }

    fn over(link: Link, credential: Credential, timeout: Duration) -> Result<Self, Error> {
        let (poller, inbox) = (Poller::new()?, Inbox::default());
        Ok(Self { timeout, credential, link, poller, inbox, reply: Vec::new() })
    }

    /// Returns within the timeout, whatever the server does.
    pub fn call<A: Arguments>(&mut self, args: &A) -> Result<A::Results<'_>, Error> {
        let policy = (!self.link.is_stream()).then(RetryPolicy::default);
        let (start, mut calls, mut ready) = (Instant::now(), Calls::new(1, policy), Vec::new());
        let mut unsent = Some(calls.start((), Timer::Fixed, start.elapsed()));
        while calls.in_flight() > 0 {
            let now = start.elapsed();
            if now >= self.timeout {
                return Err(Error::Silent(self.timeout));
            }
            if let Some(xid) = unsent.take().or_else(|| Some(calls.next_resend(now)?.xid)) {
                self.link.queue(|out| {
                    self.credential.encode_call(xid, args, out);
                    &[]
                });
            }
            self.link.flush()?;
            self.poller.watch(&self.link, 0, READABLE)?;
            self.poller.wait(start + calls.next_timeout().min(self.timeout), &mut ready)?;
            self.link.receive(&mut self.inbox, 1, |message| {
                if Reply::new(message).and_then(|reply| calls.finish(reply.xid, now)).is_some() {
                    message.clone_into(&mut self.reply);
                }
                Ok(())
            })?;
        }
        Reply::new(&self.reply).ok_or(Error::NotAReply)?.results::<A>()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixListener;

    use pacenfs_xdr::record::mark;
    use pacenfs_xdr::rpcbind::DumpArgs;

    use super::*;

    #[test]
    fn a_server_on_a_unix_socket_is_heard_until_it_closes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        let server = std::thread::spawn(move || {
            let (mut stream, mut call) = (listener.accept().unwrap().0, [0; 512]);
            assert!(stream.read(&mut call).unwrap() > 8);
            // The xid, REPLY, accepted without a verifier, success, and an empty list.
            stream
                .write_all(&[&mark(28), &call[4..8], &[0, 0, 0, 1], &[0; 20][..]].concat())
                .unwrap();
            assert!(stream.read(&mut call).unwrap() > 8);
        });
        let mut connection = Connection::open_local(&path, Duration::from_secs(60)).unwrap();
        assert_eq!(connection.call(&DumpArgs {}).unwrap().iter().count(), 0);
        assert!(matches!(connection.call(&DumpArgs {}), Err(Error::Closed)));
        server.join().unwrap();
    }
}
