//! One call at a time, waiting for each.

use std::time::Instant;

use pacenfs_os::connected_udp::DatagramBatch;
use pacenfs_xdr::rpc::Arguments;

use crate::calls::Calls;
use crate::error::Error;
use crate::link::{Link, Route, Transport};
use crate::message::{Credential, Reply};
use crate::poller::{Interest, Poller};
use crate::retry::{RetryPolicy, Timer};

const READABLE: Interest = Interest { read: true, write: false };

/// Good for calls without a payload, which always fit the socket's buffer.
pub struct Connection {
    route: Route,
    credential: Credential,
    link: Link,
    poller: Poller,
    batch: DatagramBatch,
    reply: Vec<u8>,
}

impl Connection {
    pub fn open(route: Route, credential: Credential) -> Result<Self, Error> {
        let (link, poller) = (Link::open(route)?, Poller::new()?);
        Ok(Self { route, credential, link, poller, batch: DatagramBatch::new(), reply: Vec::new() })
    }

    /// Returns within the route's timeout, whatever the server does.
    pub fn call<A: Arguments>(&mut self, args: &A) -> Result<A::Results<'_>, Error> {
        let policy = (self.route.transport == Transport::Udp).then(RetryPolicy::default);
        let (start, mut calls, mut ready) = (Instant::now(), Calls::new(1, policy), Vec::new());
        let mut unsent = Some(calls.start((), Timer::Fixed, start.elapsed()));
        while calls.in_flight() > 0 {
            let now = start.elapsed();
            if now >= self.route.timeout {
                return Err(Error::Silent(self.route.timeout));
            }
            if let Some(xid) = unsent.take().or_else(|| Some(calls.next_resend(now)?.xid)) {
                self.link.queue(|out| {
                    self.credential.encode_call(xid, args, out);
                    &[]
                });
            }
            self.link.flush(&mut self.batch)?;
            self.poller.watch(&self.link, 0, READABLE)?;
            self.poller.wait(start + calls.next_timeout().min(self.route.timeout), &mut ready)?;
            self.link.receive(&mut self.batch, 1, |message| {
                if Reply::new(message).and_then(|reply| calls.finish(reply.xid, now)).is_some() {
                    message.clone_into(&mut self.reply);
                }
                Ok(())
            })?;
        }
        Reply::new(&self.reply).ok_or(Error::NotAReply)?.results::<A>()
    }
}
