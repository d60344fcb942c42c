//! One connection: read what has come, run it, send what is ready, and go round again.

use std::cell::RefCell;
use std::fmt::Display;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BufMut;
use pacenfs_drc::Fingerprint;
use pacenfs_os::stream::wake_for;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::Shared;
use super::memory::Account;
use super::newcomers::Standing;
use super::outbox::Outbox;
use super::records::{BadRecord, Records};
use super::resumed::Resumed;
use super::watchdog::{Alarm, IdleTimer, SHORT_PATIENCE, Watchdog};
use crate::net::gate::Unfinished;
use crate::rpc::{Admission, Call, Peer, Reply};

/// The most that one read takes, and the most while memory is scarce or a large record is likely.
const LONG_READ: usize = 128 << 10;
const SHORT_READ: usize = 2 << 10;

/// A round ends when its replies reach this size: they are still in the CPU's cache, and other
/// connections get their turn.
const ROUND_BYTES: usize = 256 << 10;

/// How often to ask again for memory, or for a call to be admitted.
const RETRY: Duration = Duration::from_millis(10);
/// A call that is put off again and again waits for a name server, which can take many seconds.
const SLOWEST_RETRY: Duration = Duration::from_millis(250);

thread_local! {
    /// Shared by the connections of a thread, so that an idle one holds no read buffer.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(LONG_READ));
}

/// Later connections have greater ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ConnectionId(u64);

impl ConnectionId {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Bounded by the calls in flight.
pub(super) type Mailbox = mpsc::UnboundedSender<Mail>;

pub(super) enum Mail {
    /// The reply to a call that this connection started.
    Finished(Started, Reply),
    /// The reply to a call that it sent again, and that an older connection started.
    Forwarded(Reply),
}

pub(super) struct Started {
    call: Fingerprint,
    message_len: usize,
    reply_len: usize,
}

/// Why a round took in no more calls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    /// Only a reply or the client can change that, and either wakes the task.
    Blocked,
    /// Others must free something, and do not say when.
    Starved,
    /// It has had its turn.
    Yielded,
}

pub(super) struct Connection {
    shared: Arc<Shared>,
    id: ConnectionId,
    peer: Peer,
    standing: Arc<Standing>,
    /// Gone once it has failed. The calls already started still run, and still count.
    stream: Option<TcpStream>,
    /// How many bytes the socket must have to count as readable.
    wakes_for: usize,
    reading: bool,
    stopping: bool,
    records: Records,
    /// An admitted call that waits for memory.
    next: Option<Call>,
    running: usize,
    running_bytes: usize,
    /// Those of the running calls that did not queue. The others' replies come by mail.
    resumed: Resumed<(Started, Reply)>,
    outbox: Outbox,
    /// Dropped after the last call has started, so that `mail` ends with the last reply.
    mailbox: Option<Mailbox>,
    mail: mpsc::UnboundedReceiver<Mail>,
    account: Account,
    retry: Alarm,
    retry_after: Duration,
    watchdog: Watchdog,
    idle: IdleTimer,
}

impl Connection {
    pub fn new(
        stream: TcpStream,
        peer: Peer,
        id: ConnectionId,
        standing: Arc<Standing>,
        shared: Arc<Shared>,
    ) -> Self {
        let (mailbox, mail) = mpsc::unbounded_channel();
        Self {
            account: Account::new(shared.pool.clone()),
            shared,
            id,
            peer,
            standing,
            stream: Some(stream),
            wakes_for: 1,
            reading: true,
            stopping: false,
            records: Records::default(),
            next: None,
            running: 0,
            running_bytes: 0,
            resumed: Resumed::new(),
            outbox: Outbox::default(),
            mailbox: Some(mailbox),
            mail,
            retry: Alarm::default(),
            retry_after: RETRY,
            watchdog: Watchdog::default(),
            idle: IdleTimer::default(),
        }
    }

    pub async fn serve(mut self) {
        let mut stop = pin!(self.standing.stop.clone().cancelled_owned());
        while poll_fn(|cx| {
            if !self.stopping && stop.as_mut().poll(cx).is_ready() {
                self.stopping = true;
                self.stop_reading();
                self.watchdog.ignore_progress();
                if self.standing.is_displaced() {
                    self.fail("a newer one takes its place");
                }
            }
            self.poll_round(cx)
        })
        .await
        {
            // Unlike a plain wake-up, this lets the runtime look for other ready sockets first.
            tokio::task::yield_now().await;
        }
        if let Some(stream) = self.stream.take().filter(|_| self.stopping) {
            tokio::time::timeout(SHORT_PATIENCE, linger(stream)).await.ok();
        }
    }

    /// Ready with whether to go round again.
    fn poll_round(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.poll_resumed(cx);
        let (expects_mail, resumed) = (self.collect_mail(cx), self.resumed.len());
        let pause = self.take_in(cx);
        if self.resumed.len() > resumed {
            self.poll_resumed(cx);
        }
        let unsent = self.outbox.replies();
        if let Err(error) = self.flush(cx) {
            self.fail(error);
            // That may have started a call, which is yet to be polled.
            return Poll::Ready(true);
        }
        self.account.settle(self.held());

        let has_input = self.next.is_some() || self.records.front().is_some();
        if !self.reading && !has_input && self.mailbox.take().is_some() {
            return Poll::Ready(true);
        }
        if !expects_mail && self.calls() == 0 {
            return Poll::Ready(false);
        }
        let made_room = self.outbox.replies() < unsent;
        if (made_room || pause == Pause::Yielded) && (has_input || self.is_readable(cx)) {
            return Poll::Ready(true);
        }
        if pause == Pause::Starved && self.retry.rings(self.retry_after, cx) {
            return Poll::Ready(true);
        }
        if self.has_stalled(pause, cx) {
            self.shared.stalled.fetch_add(1, Relaxed);
            self.fail("it stands still");
            return Poll::Ready(true);
        }
        if self.is_idle(cx) {
            self.fail("it is idle");
            return Poll::Ready(true);
        }
        self.wake_for_whole_fragment();
        Poll::Pending
    }

    /// Being woken for each segment of a large record costs more than copying it. The bytes of a
    /// slow client are still taken as they come, or the watchdog would not see them.
    fn wake_for_whole_fragment(&mut self) {
        let is_brisk = !self.watchdog.has_seen_pause();
        let bytes = self.records.large_rest().filter(|_| is_brisk).unwrap_or(1);
        if let Some(stream) = &self.stream
            && std::mem::replace(&mut self.wakes_for, bytes) != bytes
        {
            wake_for(stream.into(), bytes);
        }
    }

    /// Returns whether more may come.
    fn collect_mail(&mut self, cx: &mut Context<'_>) -> bool {
        loop {
            match self.mail.poll_recv(cx) {
                Poll::Pending => return true,
                Poll::Ready(None) => return false,
                Poll::Ready(Some(Mail::Forwarded(reply))) => self.send(reply, 0),
                Poll::Ready(Some(Mail::Finished(started, reply))) => self.end(&started, reply),
            }
        }
    }

    fn poll_resumed(&mut self, cx: &mut Context<'_>) {
        while let Some((started, reply)) = self.resumed.next_ended(cx) {
            self.end(&started, reply);
        }
    }

    fn end(&mut self, started: &Started, reply: Reply) {
        self.running -= 1;
        self.running_bytes -= started.message_len + started.reply_len;
        self.answer(started, reply);
    }

    /// Starts calls, reading at most once.
    fn take_in(&mut self, cx: &mut Context<'_>) -> Pause {
        let (mut has_read, held) = (false, self.outbox.held());
        while self.calls() < self.shared.config.tcp_connection_calls {
            let step = if self.outbox.held() >= held + ROUND_BYTES {
                Err(Pause::Yielded)
            } else if let Some(call) = self.next.take() {
                self.start_if_room(call)
            } else if self.records.front().is_some() {
                self.admit()
            } else if std::mem::replace(&mut has_read, true) {
                Err(Pause::Yielded)
            } else {
                self.read(cx)
            };
            if let Err(pause) = step {
                return pause;
            }
        }
        Pause::Blocked
    }

    fn read(&mut self, cx: &mut Context<'_>) -> Result<(), Pause> {
        if !self.reading {
            return Err(Pause::Blocked);
        }
        let held = self.held() + self.records.room_needed();
        self.find_room(|account, only| account.try_hold_incomplete(held, only))?;
        self.records.make_room();
        let Some(stream) = &mut self.stream else { return Err(Pause::Blocked) };
        let short = self.records.is_after_large() || self.shared.pool.is_scarce();
        let max = if short { SHORT_READ } else { LONG_READ };
        match poll_records(stream, &mut self.records, max, cx) {
            Poll::Pending => return Err(Pause::Blocked),
            Poll::Ready(Ok(0)) => self.stop_reading(),
            Poll::Ready(Ok(len)) => self.watchdog.note_bytes(len),
            Poll::Ready(Err(error)) => self.fail(error),
        }
        Ok(())
    }

    fn admit(&mut self) -> Result<(), Pause> {
        let (Some(message), Some(mailbox)) = (self.records.front(), &self.mailbox) else {
            return Err(Pause::Blocked);
        };
        let Shared { dispatcher, redirects, .. } = &*self.shared;
        match dispatcher.admit(self.peer, message) {
            Admission::Run(call) => self.next = Some(call),
            Admission::Answer(reply) | Admission::Replay(reply) => self.send(reply, 0),
            Admission::Merged(call) => {
                redirects.request(call, self.id, mailbox);
                if !dispatcher.is_running(call) {
                    // It ended too soon to see the request, so the next round admits this again.
                    redirects.withdraw(call, self.id);
                    return Err(Pause::Yielded);
                }
            }
            Admission::Later => {
                self.retry_after = SLOWEST_RETRY.min(self.retry_after * 5 / 4);
                return Err(Pause::Starved);
            }
            Admission::Ignore => self.fail(BadRecord::NotACall),
        }
        self.records.pop();
        self.retry_after = RETRY;
        self.idle.note_call();
        self.watchdog.note_progress();
        Ok(())
    }

    fn start_if_room(&mut self, call: Call) -> Result<(), Pause> {
        let held = self.held() + call.message_len() + call.reply_len();
        let room = self.find_room(|account, only| account.try_hold(held, only));
        if room.is_ok() {
            self.start(call)
        } else {
            self.next = Some(call)
        }
        room
    }

    fn find_room(&mut self, ask: impl FnOnce(&mut Account, bool) -> bool) -> Result<(), Pause> {
        let only = self.calls() == 0;
        match ask(&mut self.account, only) {
            true => Ok(()),
            false if only => Err(Pause::Starved),
            false => Err(Pause::Blocked),
        }
    }

    fn start(&mut self, call: Call) {
        if call.is_from_allowed_client() {
            self.standing.vet();
        }
        let (message_len, reply_len) = (call.message_len(), call.reply_len());
        let started = Started { call: call.fingerprint(), message_len, reply_len };
        let unfinished = match self.shared.gate.try_run(call) {
            Ok(reply) => return self.answer(&started, reply),
            Err(unfinished) => unfinished,
        };
        self.running += 1;
        self.running_bytes += message_len + reply_len;
        if let Unfinished::Running(class, running) = unfinished {
            let rest = self.shared.gate.resume(class, running);
            return self.resumed.push(async move { (started, rest.await) });
        }
        let mailbox = self.mailbox.clone().expect("it outlives the last call's start");
        self.shared.gate.finish(unfinished, self.peer.remote, move |reply| {
            // It fails only when the server has been dropped.
            mailbox.send(Mail::Finished(started, reply)).ok();
        });
    }

    fn answer(&mut self, started: &Started, reply: Reply) {
        self.shared.redirects.forward(started.call, self.id, &reply);
        self.send(reply, started.reply_len);
    }

    fn send(&mut self, reply: Reply, estimate: usize) {
        if self.stream.is_some() {
            self.outbox.push(reply, estimate);
        }
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while let Some(stream) = &mut self.stream
            && let unsent @ 1.. = self.outbox.replies()
        {
            let written = Pin::new(stream).poll_write_vectored(cx, &self.outbox.slices())?;
            let Poll::Ready(len) = written else { break };
            self.outbox.advance(len);
            self.watchdog.note_bytes(len);
            if self.outbox.replies() < unsent {
                self.watchdog.note_progress();
            }
        }
        Ok(())
    }

    fn is_readable(&self, cx: &mut Context<'_>) -> bool {
        self.reading && self.stream.as_ref().is_some_and(|s| s.poll_read_ready(cx).is_ready())
    }

    fn has_stalled(&mut self, pause: Pause, cx: &mut Context<'_>) -> bool {
        let waits = self.outbox.replies() > 0
            || self.records.is_mid_record()
            || pause == Pause::Starved
            || self.stopping;
        // While its calls run, the wait may be the store's fault.
        if !waits || self.running > 0 || self.stream.is_none() {
            return false;
        }
        let timeout = self.shared.config.tcp_stall_timeout;
        let patience = if self.stopping { timeout.min(SHORT_PATIENCE) } else { timeout };
        self.watchdog.barks(patience, self.account.rivals(), cx)
    }

    fn is_idle(&mut self, cx: &mut Context<'_>) -> bool {
        if !self.reading || self.calls() > 0 || self.held() > 0 {
            self.idle.note_call();
            return false;
        }
        self.idle.has_run_out(self.shared.config.tcp_idle_timeout, cx)
    }

    fn stop_reading(&mut self) {
        self.reading = false;
        self.records.abandon_partial();
    }

    fn fail(&mut self, cause: impl Display) {
        tracing::debug!(client = %self.peer.remote, "closing a connection: {cause}");
        (self.stream, self.reading) = (None, false);
        (self.records, self.outbox) = Default::default();
        self.shared.redirects.withdraw_all(self.id);
        // A resend on a newer connection may already be merged with it.
        if let Some(call) = self.next.take() {
            self.start(call);
        }
    }

    fn calls(&self) -> usize {
        self.running + self.outbox.replies()
    }

    fn held(&self) -> usize {
        let next = self.next.as_ref().map_or(0, Call::message_len);
        self.records.held() + next + self.running_bytes + self.outbox.held()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.redirects.withdraw_all(self.id);
    }
}

/// Reads once: the rest of a large fragment, or up to `max` bytes of whatever has come.
fn poll_records(
    stream: &mut TcpStream,
    records: &mut Records,
    max: usize,
    cx: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    let in_place = records.in_place().map(|mut rest| pin!(stream.read_buf(&mut rest)).poll(cx));
    if let Some(read) = in_place {
        let len = ready!(read)?;
        return Poll::Ready(records.filled(len).map(|()| len).map_err(io::Error::other));
    }
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.clear();
        let len = ready!(pin!(stream.read_buf(&mut (&mut *scratch).limit(max))).poll(cx))?;
        Poll::Ready(records.feed(scratch).map(|()| len).map_err(io::Error::other))
    })
}

/// Closing a socket with calls unread resets it, and loses the replies still on their way. So if
/// there are any, waits for the client to close first.
async fn linger(mut stream: TcpStream) -> io::Result<()> {
    wake_for((&stream).into(), 1);
    // Not through the runtime, which may not have been told of these bytes.
    if SockRef::from(&stream).recv(&mut [MaybeUninit::uninit()])? > 0 {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    }
    Ok(())
}
