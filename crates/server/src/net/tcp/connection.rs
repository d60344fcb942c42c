//! One connection, over any [`Stream`]. Each round collects the replies of [`InFlight`], starts the
//! calls that [`Reader`] has, and writes what [`Outbox`] holds.
//!
//! The memory of all three is charged to one [`Account`]. A connection that has reached its bound
//! on calls, or waits for memory, is not read.

use std::fmt::Display;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tokio::io::AsyncWriteExt;

use super::in_flight::{Answer, InFlight};
use super::ledger::{Export, Refusal};
use super::memory::{ALLOWANCE, Account, Need, Rivals};
use super::newcomers::Control;
use super::outbox::Outbox;
use super::pace::Pace;
use super::reader::Reader;
use super::records::BadRecord;
use super::redirects::ConnectionId;
use super::services::Services;
use super::stream::Stream;
use super::timers::{SHORT_TIMEOUT, Timers, Wait};
use super::unconfirmed::{Parked, Screened, Unconfirmed};
use crate::rpc::{Admission, Call, Peer, Unsealing};

/// A round ends when its replies reach this size: they are still in the CPU's cache, and other
/// connections get their turn.
const ROUND_BYTES: usize = 256 << 10;

/// No reply from the duplicate request cache is longer, nor any refusal.
const SHORT_REPLY: usize = 512;

/// Why a round took in no more calls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    /// The client has sent no more.
    Drained,
    /// Only a reply, the client or an opened message can change that, and each wakes the task.
    Blocked,
    /// It waits its turn for memory.
    Queued,
    /// Others must free something, and do not say when.
    Starved,
    /// It has had its turn.
    Yielded,
}

impl Pause {
    /// Whether the next bytes would be read as soon as they came.
    fn is_reading(self) -> bool {
        matches!(self, Self::Drained | Self::Yielded)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    Found,
    /// The export is stuck.
    Never,
}

pub(super) struct Connection<S> {
    services: Arc<Services>,
    control: Arc<Control>,
    /// Dropped before the stream.
    unconfirmed: Unconfirmed,
    /// Gone once it has failed. The calls already started still run, and still count.
    stream: Option<S>,
    reader: Reader,
    parked: Parked,
    unsealing: Unsealing,
    /// An admitted call that waits for memory.
    next: Option<Box<Call>>,
    /// What was found for the record that is arriving, until its call starts.
    room: Option<Room>,
    in_flight: InFlight,
    outbox: Outbox,
    account: Account,
    timers: Timers,
    is_stopping: bool,
}

impl<S: Stream> Connection<S> {
    pub fn new(
        stream: S,
        peer: Peer,
        id: ConnectionId,
        control: Arc<Control>,
        services: Arc<Services>,
    ) -> Self {
        Self {
            unconfirmed: Unconfirmed::new(
                services.unconfirmed.clone(),
                peer.remote,
                id,
                stream.probe(),
            ),
            stream: Some(stream),
            parked: Parked::default(),
            unsealing: Unsealing::default(),
            next: None,
            room: None,
            in_flight: InFlight::new(services.clone(), id),
            outbox: Outbox::default(),
            account: Account::new(services.pool.clone(), peer.remote.ip()),
            reader: Reader::new(peer),
            timers: Timers::default(),
            is_stopping: false,
            control,
            services,
        }
    }

    /// For a stream whose first bytes have been read already.
    pub fn after(mut self, start: &[u8]) -> Self {
        if let Err(error) = self.reader.records.feed(start) {
            self.fail(error);
        }
        self
    }

    pub async fn serve(mut self) {
        let mut stop = pin!(self.control.stop.clone().cancelled_owned());
        while poll_fn(|cx| {
            if !self.is_stopping && stop.as_mut().poll(cx).is_ready() {
                self.stop();
            }
            self.poll_round(cx)
        })
        .await
        {
            // Unlike a plain wake-up, this lets the runtime look for other ready sockets first.
            tokio::task::yield_now().await;
        }
        if !self.is_stopping {
            self.unconfirmed.linger().await;
        }
        self.unconfirmed.close();
        if let Some(stream) = self.stream.take().filter(|_| self.is_stopping) {
            tokio::time::timeout(SHORT_TIMEOUT, linger(stream)).await.ok();
        }
    }

    /// Ready with whether to go round again.
    fn poll_round(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.collect_resumed(cx);
        let (expects_delivery, resumed) = (self.collect_delivered(cx), self.in_flight.resumed());
        let pause = self.take_in(cx);
        if self.in_flight.resumed() > resumed {
            self.collect_resumed(cx);
        }
        let (unsent, unsent_bytes) = (self.outbox.replies(), self.outbox.held());
        match self.stream.as_mut().map_or(Ok(0), |stream| self.outbox.flush(stream, cx)) {
            Ok(delivered) => self.timers.stall.note_delivered(delivered),
            Err(error) => {
                self.fail(error);
                // That may have started a call, which is yet to be polled.
                return Poll::Ready(true);
            }
        }
        if self.outbox.is_delivered() && !self.reader.records.is_mid_record() {
            self.timers.stall.meter.note_rest();
        }
        self.account.settle(self.held(), self.in_flight.held(), self.pace());

        if !self.reader.is_open() && !self.has_input() && self.in_flight.close() {
            return Poll::Ready(true);
        }
        // The kernel goes on sending after a shutdown. Until then, its memory is answered for.
        let is_sent = self.outbox.is_delivered() || self.is_stopping && self.outbox.is_written();
        if !expects_delivery && self.in_flight.running() == 0 && is_sent {
            return Poll::Ready(false);
        }
        let made_room = self.outbox.replies() < unsent || self.outbox.held() < unsent_bytes;
        if (made_room || pause == Pause::Yielded) && (self.has_input() || self.is_readable(cx)) {
            return Poll::Ready(true);
        }
        self.poll_timers(pause, cx).map(|()| true)
    }

    fn collect_resumed(&mut self, cx: &mut Context<'_>) {
        while let Some(answer) = self.in_flight.next_resumed(cx) {
            self.send(answer);
        }
    }

    /// Returns whether more may come.
    fn collect_delivered(&mut self, cx: &mut Context<'_>) -> bool {
        while let Poll::Ready(delivered) = self.in_flight.poll_delivered(cx) {
            let Some(answer) = delivered else { return false };
            self.send(answer);
        }
        true
    }

    /// Starts calls, reading at most once.
    fn take_in(&mut self, cx: &mut Context<'_>) -> Pause {
        let (mut has_read, held) = (false, self.outbox.held());
        while self.calls() < self.services.config.tcp_connection_calls {
            let step = if self.outbox.held() >= held + ROUND_BYTES {
                Err(Pause::Yielded)
            } else if let Some(call) = self.next.take() {
                self.start_if_room(call, cx)
            } else if self.parked.is_due(cx) && self.room.is_none() && self.reader.is_open() {
                self.parked.release().for_each(|message| self.reader.records.put_back(message));
                Ok(())
            } else if self.reader.records.front().is_some() {
                self.admit(cx)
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
        if !self.reader.is_open() {
            return Err(Pause::Blocked);
        }
        self.reader.records.is_memory_scarce = self.services.pool.is_scarce_for(self.pace());
        self.find_room_for_record(cx)?;
        let stream = self.stream.as_mut().ok_or(Pause::Blocked)?;
        match self.reader.poll_read(stream, cx) {
            Poll::Pending => return Err(Pause::Drained),
            Poll::Ready(Ok(0)) => self.reader.close(),
            Poll::Ready(Ok(len)) => self.timers.stall.note_received(len),
            Poll::Ready(Err(error)) => self.fail(error),
        }
        Ok(())
    }

    /// After a pause, the record is still there, and a later round admits it again.
    fn admit(&mut self, cx: &mut Context<'_>) -> Result<(), Pause> {
        // It may be answered from here. While few replies wait, the allowance covers that.
        if self.outbox.held() > ALLOWANCE
            && self.find_room(self.account.export(), SHORT_REPLY, cx)? == Room::Never
        {
            return Err(Pause::Blocked);
        }
        let message = self.reader.records.front().ok_or(Pause::Blocked)?;
        let dispatcher = &self.services.dispatcher;
        let admission = dispatcher.poll_admit(&self.reader.peer, message, &mut self.unsealing, cx);
        let Poll::Ready(admission) = admission else { return Err(Pause::Blocked) };
        match admission {
            Admission::Run(mut call) => match self.unconfirmed.screen(&mut call, dispatcher) {
                Screened::New => self.next = Some(call),
                Screened::Resend(reply) => self.send(Answer { reply, estimate: 0 }),
                Screened::Undecided => {
                    let max_bytes = self.services.config.tcp_connection_bytes / 2;
                    if self.room == Some(Room::Never)
                        || !self.parked.push(call.fingerprint(), message, max_bytes)
                    {
                        self.send(self.in_flight.put_off(call));
                    }
                }
                Screened::Outdated => self.fail("its client has moved to a newer one"),
            },
            Admission::Answer(reply) | Admission::Replay(reply) => {
                self.send(Answer { reply, estimate: 0 })
            }
            Admission::Merged(call) if self.in_flight.follow(call) => {}
            Admission::Merged(_) => {
                dispatcher.undo_merge(message);
                return Err(Pause::Yielded);
            }
            Admission::Later => {
                self.timers.back_off();
                return Err(Pause::Starved);
            }
            Admission::Ignore => self.fail(BadRecord::NotACall),
        }
        self.room = self.room.filter(|_| self.next.is_some());
        self.reader.records.pop();
        self.timers.note_call();
        Ok(())
    }

    fn find_room_for_record(&mut self, cx: &Context<'_>) -> Result<(), Pause> {
        let bytes @ 1.. = self.reader.records.room_needed() else { return Ok(()) };
        let export = match self.reader.records.head() {
            _ if self.room == Some(Room::Never) => None,
            Some(head) => self.services.dispatcher.export_of(&self.reader.peer, head),
            None => return self.find_room(None, bytes, cx).map(drop),
        };
        if self.find_room(export, bytes, cx)? == Room::Never {
            // It is read only to be put off, since the calls behind it may be for other exports.
            self.room = Some(Room::Never);
            self.find_room(None, bytes, cx)?;
        }
        self.room.get_or_insert(Room::Found);
        Ok(())
    }

    fn start_if_room(&mut self, call: Box<Call>, cx: &Context<'_>) -> Result<(), Pause> {
        let room = match self.room.take() {
            // Its record is charged to no export, so it asks its own for as much again.
            _ if call.hid_export() => {
                self.find_room(call.export(), 2 * call.message_len() + call.reply_len(), cx)
            }
            // Only by ending can it give back the memory that it has.
            Some(room) if call.reply_len() <= SHORT_REPLY => Ok(room),
            _ => self.find_room(call.export(), call.message_len() + call.reply_len(), cx),
        };
        match room {
            Ok(Room::Found) => self.start(call),
            Ok(Room::Never) => self.send(self.in_flight.put_off(call)),
            Err(_) => self.next.insert(call).note_waiting(),
        }
        room.map(drop)
    }

    fn find_room(&mut self, export: Export, bytes: usize, cx: &Context<'_>) -> Result<Room, Pause> {
        let held = self.held();
        let outside_kernel = held + bytes - self.outbox.in_kernel();
        if outside_kernel > self.services.config.tcp_connection_bytes && self.calls() > 0 {
            return Err(Pause::Blocked);
        }
        let own = self.outbox.held() + self.in_flight.held().of(export);
        let need = Need { export, bytes, held, own, pace: self.pace() };
        match self.account.try_hold(need, cx.waker()) {
            Ok(()) => Ok(Room::Found),
            Err(Refusal::Stuck) => Ok(Room::Never),
            Err(Refusal::Wait) => Err(Pause::Queued),
        }
    }

    fn start(&mut self, call: Box<Call>) {
        if call.is_from_allowed_client() {
            self.control.note_allowed_call();
        }
        if let Some(answer) = self.in_flight.start(call) {
            self.send(answer);
        }
    }

    fn send(&mut self, answer: Answer) {
        if answer.reply.is_silent() {
            self.unconfirmed.note_end(&answer.reply);
        } else if self.stream.is_some() {
            self.timers.silence.note_reply();
            self.unconfirmed.note_reply(&answer.reply, !self.reader.is_open());
            self.outbox.push(answer.reply, answer.estimate);
        }
    }

    /// Ends a round that has nothing left to do. Ready if a timer calls for another.
    fn poll_timers(&mut self, pause: Pause, cx: &mut Context<'_>) -> Poll<()> {
        // The kernel does not say when it has delivered what it holds.
        let awaits_delivery = self.outbox.in_kernel() > 0
            && self.pace() > Pace::Slow
            && (self.account.is_in_ledger() || !self.reader.is_open());
        if (pause == Pause::Starved || awaits_delivery) && self.timers.is_retry_due(cx) {
            return Poll::Ready(());
        }
        if let Some(cause) = self.stall(pause, cx) {
            self.services.stalled.fetch_add(1, Relaxed);
            self.fail(cause);
        } else if self.is_idle(cx) {
            self.fail("it is idle");
        } else if self.has_been_left(cx) && self.in_flight.drop_queued() {
            self.fail("its client has gone");
        } else {
            if let Some(stream) = &self.stream {
                self.reader.wake_for_whole_fragment(stream, self.timers.stall.has_seen_pause());
            }
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    fn waits_for(&self, pause: Pause) -> Option<Wait> {
        if !self.outbox.is_delivered() {
            Some(Wait::ClientToRead)
        } else if self.reader.records.is_mid_record() && pause.is_reading() {
            Some(Wait::ClientToSend)
        } else {
            let waits = matches!(pause, Pause::Queued | Pause::Starved) || self.is_stopping;
            (waits && self.stream.is_some()).then_some(Wait::Server)
        }
    }

    /// Why it must be closed, if it must.
    fn stall(&mut self, pause: Pause, cx: &mut Context<'_>) -> Option<&'static str> {
        let Some(wait) = self.waits_for(pause) else {
            self.timers.stall.reset();
            return None;
        };
        if !self.timers.stall.look(wait, self.is_stopping, cx) {
            return None;
        }
        self.account.change_pace(self.held(), self.in_flight.held(), self.pace());
        let (stall, rivals) = (&mut self.timers.stall, self.account.rivals());
        if wait != Wait::Server && stall.meter.is_overdue() && rivals == Rivals::Entitled {
            return Some("it is slow, and others need its memory");
        }
        // A client that cannot send may not read either, and then the wait is the store's fault.
        // A stop also waits for the calls that were set aside, until its own deadline.
        let owes_reply =
            self.in_flight.running() > 0 || self.is_stopping && !self.in_flight.is_empty();
        if owes_reply && !pause.is_reading() {
            stall.reset();
        }
        let timeout = self.services.config.tcp_stall_timeout;
        stall.has_expired(timeout, self.is_stopping, rivals).then_some("it stands still")
    }

    /// Whether the client has hung up on calls that may be queued. If it is not being read, no read
    /// will say so.
    fn has_been_left(&mut self, cx: &mut Context<'_>) -> bool {
        let is_in_doubt =
            self.in_flight.may_have_queued() && self.stream.is_some() && !self.is_stopping;
        if !is_in_doubt || self.reader.is_open() && !self.is_readable(cx) {
            self.timers.silence.reset();
            return false;
        }
        self.timers.silence.has_expired(cx) && self.stream.as_ref().is_some_and(S::has_hung_up)
    }

    fn is_idle(&mut self, cx: &mut Context<'_>) -> bool {
        if !self.reader.is_open()
            || self.calls() > 0
            || self.held() > 0
            || !self.in_flight.is_empty()
        {
            self.timers.idle.reset();
            return false;
        }
        self.timers.idle.has_expired(self.services.config.tcp_idle_timeout, cx)
    }

    fn stop(&mut self) {
        self.is_stopping = true;
        self.reader.close();
        if self.control.is_displaced() {
            self.fail("a newer one takes its place, or its client was kicked");
        }
    }

    fn fail(&mut self, cause: impl Display) {
        tracing::debug!(client = %self.reader.peer.remote, "closing a connection: {cause}");
        self.unconfirmed.abandon();
        if let Some(stream) = self.stream.take().filter(|_| !self.outbox.is_delivered()) {
            stream.abandon();
        }
        self.reader.close();
        (self.reader.records, self.parked, self.unsealing, self.outbox) = Default::default();
        self.in_flight.unfollow_all();
        self.in_flight.drop_queued();
        if let Some(call) = self.next.take() {
            self.in_flight.start_if_resent(call);
        }
    }

    fn has_input(&self) -> bool {
        self.next.is_some() || self.reader.records.front().is_some()
    }

    fn is_readable(&self, cx: &mut Context<'_>) -> bool {
        self.reader.is_open() && self.stream.as_ref().is_some_and(|s| s.may_be_readable(cx))
    }

    fn pace(&self) -> Pace {
        self.timers.stall.meter.pace()
    }

    fn calls(&self) -> usize {
        self.in_flight.running() + self.outbox.replies()
    }

    fn held(&self) -> usize {
        let next = self.next.as_deref().map_or(0, Call::message_len);
        let input = self.reader.records.held() + self.parked.held() + next;
        input + self.in_flight.held().sum() + self.outbox.held()
    }
}

/// Closing a socket with calls unread resets it, and loses the replies still on their way. So if
/// there are any, waits for the client to close first.
async fn linger(mut stream: impl Stream) -> io::Result<()> {
    stream.set_low_watermark(1);
    if stream.may_have_unread() {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    }
    Ok(())
}
