//! One client: follows its script as far as its slots, its window and its socket allow.

use std::time::Duration;

use pacenfs_client::{Calls, Error, Interest, Link, Reply, Route, Timer, Transport};
use pacenfs_os::datagram::{BATCH, Inbox};

use crate::checker::Checker;
use crate::plan::{Profile, Reading, Script, Step};
use crate::request::{Folder, Request};
use crate::tally::{Share, Tally};

/// How much lateness a paced script makes up, so that a timer's jitter does not lower its rate.
const SCRIPT_SLACK: Duration = Duration::from_millis(2);
/// The same for a slow link: less than a datagram's time, or it would pass bursts.
const LINK_SLACK: Duration = Duration::from_micros(500);
/// Room for a slot's reply in a UDP buffer, before the kernel doubles it.
const BUFFER_PER_SLOT: usize = 64 << 10;

/// What the engine lends to the client that it is serving.
pub(crate) struct Context<'a> {
    pub(crate) folder: &'a mut Folder,
    pub(crate) inbox: Inbox,
    pub(crate) tallies: Vec<Tally>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Scripted,
    Draining,
    Committing,
    Done,
}

pub(crate) struct Client {
    pub(crate) link: Link,
    pub(crate) group: usize,
    pub(crate) share: Share,
    pub(crate) reading: Reading,
    gives_up: bool,
    timeout: Duration,
    calls: Calls<Request>,
    checker: Checker,
    stage: Stage,
    script: Script,
    /// A step that was taken from the script and could not be finished.
    held: Option<Step>,
    follow_ups: Vec<Request>,
    is_cut_short: bool,
    paced_until: Duration,
    next_read: Duration,
    /// The last reply, or the last time that none was due.
    last_reply: Duration,
}

impl Client {
    pub(crate) fn connect(
        route: Route,
        profile: Profile,
        script: Script,
        group: usize,
    ) -> Result<Self, Error> {
        let link = Link::open(&Route { transport: profile.transport, ..route })?;
        let is_udp = profile.transport == Transport::Udp;
        match profile.reading {
            Reading::Slow { buffer, .. } => link.set_receive_buffer(buffer)?,
            Reading::Prompt if is_udp => {
                link.set_receive_buffer((profile.depth + 1) * BUFFER_PER_SLOT)?
            }
            _ => {}
        }
        Ok(Self {
            link,
            group,
            share: Share::default(),
            reading: profile.reading,
            gives_up: profile.gives_up,
            timeout: route.timeout.saturating_add(profile.extra_timeout),
            calls: Calls::new(profile.depth, is_udp.then_some(profile.retry)),
            checker: Checker::default(),
            stage: Stage::Scripted,
            script,
            held: None,
            follow_ups: Vec::new(),
            is_cut_short: false,
            paced_until: Duration::ZERO,
            next_read: if profile.reading == Reading::Never {
                Duration::MAX
            } else {
                Duration::ZERO
            },
            last_reply: Duration::ZERO,
        })
    }

    pub(crate) fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    /// Fails once it has had calls out and no reply for too long.
    pub(crate) fn check_silence(&self, now: Duration) -> Result<(), Error> {
        if self.calls.in_flight() > 0 && now.saturating_sub(self.last_reply) > self.timeout {
            return Err(Error::Silent(self.timeout));
        }
        Ok(())
    }

    pub(crate) fn interest(&self, now: Duration) -> Interest {
        Interest { read: now >= self.next_read, write: self.link.is_blocked() }
    }

    /// When it next has something to do, if its socket stays quiet.
    pub(crate) fn next_deadline(&self, now: Duration) -> Duration {
        let ahead = [self.paced_until, self.next_read].into_iter().filter(|&at| at > now);
        ahead.fold(self.calls.next_timeout(), Duration::min)
    }

    /// Time is up.
    pub(crate) fn cut_short(&mut self) {
        if self.gives_up && self.stage != Stage::Committing {
            self.calls.abandon();
        }
        self.is_cut_short = true;
        self.wind_down();
    }

    /// Drops the rest of the script.
    fn wind_down(&mut self) {
        if self.stage == Stage::Scripted {
            (self.stage, self.held, self.paced_until) =
                (Stage::Draining, Some(Step::Drain), Duration::ZERO);
            self.script = Box::new(std::iter::empty());
        }
    }

    /// Takes the replies that have come. They are timed by `clock`, read after the first arrives.
    pub(crate) fn receive(
        &mut self,
        context: &mut Context<'_>,
        clock: impl Fn() -> Duration,
    ) -> Result<(), Error> {
        let limit = match self.reading {
            Reading::Slow { .. } if clock() < self.next_read => return Ok(()),
            Reading::Never => return Ok(()),
            Reading::Slow { .. } => 1,
            Reading::Prompt => BATCH,
        };
        let (tally, mut arrival) = (&mut context.tallies[self.group], None);
        self.link.receive(&mut context.inbox, limit, |message| {
            let now = *arrival.get_or_insert_with(&clock);
            if let Reading::Slow { bytes_per_second, .. } = self.reading {
                let on_the_link = message.len() as f64 / bytes_per_second as f64;
                let start = self.next_read.max(now.saturating_sub(LINK_SLACK));
                self.next_read = start + Duration::from_secs_f64(on_the_link);
            }
            let Some(reply) = Reply::new(message) else { return Ok(()) };
            let Some(call) = self.calls.finish(reply.xid, now) else { return Ok(()) };
            self.last_reply = now;
            let procedure = call.request.procedure();
            match self.checker.judge(call.request, reply, context.folder)? {
                Ok(progress) => {
                    tally.count_reply(procedure, call.started, now, &progress);
                    self.share.calls += 1;
                    self.share.bytes += u64::from(progress.bytes);
                    self.follow_ups.extend(progress.follow_up);
                }
                Err(fault) => tally.count_fault(procedure, fault),
            }
            Ok(())
        })
    }

    /// Sends all that may go now: resends, then new calls.
    pub(crate) fn send(&mut self, context: &mut Context<'_>, now: Duration) -> Result<(), Error> {
        if self.calls.in_flight() == 0 {
            self.last_reply = now;
        }
        while let Some(call) = self.calls.next_resend(now) {
            context.tallies[self.group].count_resend(call.request.procedure(), call.started, now);
            self.link.queue(|out| call.request.encode(call.xid, context.folder, out));
        }
        if self.link.is_blocked() {
            self.link.flush()?;
        }
        while self.calls.has_room() && (!self.link.is_blocked() || self.stage != Stage::Scripted) {
            let Some(request) = self.next_request(now) else { break };
            self.start(request, context, now);
        }
        Ok(self.link.flush()?)
    }

    fn start(&mut self, request: Request, context: &mut Context<'_>, now: Duration) {
        let xid = match self.reading {
            Reading::Never => self.calls.fresh_xid(),
            _ => self.calls.start(request, Timer::of(request.procedure()), now),
        };
        if let Request::Create(file) = request {
            context.folder.names_used = context.folder.names_used.max(file.0.saturating_add(1));
        }
        self.checker.note_sent(request);
        context.tallies[self.group].sent += 1;
        self.link.queue(|out| request.encode(xid, context.folder, out));
    }

    fn next_request(&mut self, now: Duration) -> Option<Request> {
        // Some servers take minutes over the rest of a long listing.
        self.follow_ups
            .retain(|follow_up| !(self.is_cut_short && matches!(follow_up, Request::List(_))));
        if let Some(follow_up) = self.follow_ups.pop() {
            return Some(follow_up);
        }
        while now >= self.paced_until {
            match self.held.take().or_else(|| self.script.next()) {
                Some(Step::Call(request)) => return Some(request),
                Some(Step::Pace(interval)) => {
                    self.paced_until =
                        self.paced_until.max(now.saturating_sub(SCRIPT_SLACK)) + interval;
                }
                Some(Step::Drain) if self.calls.in_flight() == 0 => {}
                Some(Step::Drain) => {
                    self.held = Some(Step::Drain);
                    break;
                }
                None if self.is_done() => break,
                None => self.next_stage(),
            }
        }
        None
    }

    fn next_stage(&mut self) {
        match self.stage {
            Stage::Scripted => self.wind_down(),
            Stage::Draining => {
                let commits = self.checker.take_uncommitted().into_iter().map(Request::commit_all);
                self.script = Box::new(commits.map(Step::Call).chain([Step::Drain]));
                self.stage = Stage::Committing;
            }
            Stage::Committing | Stage::Done => self.stage = Stage::Done,
        }
    }
}
