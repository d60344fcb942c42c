//! One client: follows its script as far as its slots, its window and its socket allow.

use std::time::Duration;

use pacenfs_client::{Calls, Error, Link, Reply, Route, Timer, Transport};
use pacenfs_os::connected_udp::{BATCH, DatagramBatch};
use pacenfs_os::readiness::Interest;

use super::checker::Checker;
use super::plan::{Hearing, Profile, Script, Step};
use super::request::{Folder, Request};
use super::tally::{Share, Tally};

/// How much lateness a paced script makes up, so that a timer's jitter does not lower its rate.
const SCRIPT_SLACK: Duration = Duration::from_millis(2);
/// The same for a slow link: less than a datagram's time, or it would pass bursts.
const LINK_SLACK: Duration = Duration::from_micros(500);
/// Room for a slot's reply in a UDP buffer, before the kernel doubles it.
const BUFFER_PER_SLOT: usize = 64 << 10;

/// What clients use in turn.
pub(super) struct Shared<'a> {
    pub(super) folder: &'a mut Folder,
    pub(super) batch: DatagramBatch,
    pub(super) tallies: Vec<Tally>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Scripted,
    Draining,
    Committing,
    Done,
}

pub(super) struct Client {
    pub(super) link: Link,
    pub(super) group: usize,
    pub(super) share: Share,
    hearing: Hearing,
    gives_up: bool,
    calls: Calls<Request>,
    checker: Checker,
    stage: Stage,
    script: Script,
    /// A step that was taken from the script and could not be finished.
    held: Option<Step>,
    sequels: Vec<Request>,
    is_cut_short: bool,
    paced_until: Duration,
    deaf_until: Duration,
    /// The last reply, or the last time that none was due.
    last_heard: Duration,
}

impl Client {
    pub(super) fn connect(
        route: Route,
        profile: Profile,
        script: Script,
        group: usize,
    ) -> Result<Self, Error> {
        let link = Link::open(Route { transport: profile.transport, ..route })?;
        let is_udp = profile.transport == Transport::Udp;
        match profile.hearing {
            Hearing::Slow { buffer, .. } => link.set_receive_buffer(buffer)?,
            Hearing::Prompt if is_udp => {
                link.set_receive_buffer((profile.depth + 1) * BUFFER_PER_SLOT)?
            }
            _ => {}
        }
        Ok(Self {
            link,
            group,
            share: Share::default(),
            hearing: profile.hearing,
            gives_up: profile.gives_up,
            calls: Calls::new(profile.depth, is_udp.then_some(profile.retry)),
            checker: Checker::default(),
            stage: Stage::Scripted,
            script,
            held: None,
            sequels: Vec::new(),
            is_cut_short: false,
            paced_until: Duration::ZERO,
            deaf_until: if profile.hearing == Hearing::Deaf {
                Duration::MAX
            } else {
                Duration::ZERO
            },
            last_heard: Duration::ZERO,
        })
    }

    pub(super) fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    /// For how long it has had calls out and no reply.
    pub(super) fn silence(&self, now: Duration) -> Duration {
        if self.calls.in_flight() == 0 {
            Duration::ZERO
        } else {
            now.saturating_sub(self.last_heard)
        }
    }

    pub(super) fn interest(&self, now: Duration) -> Interest {
        Interest { read: now >= self.deaf_until, write: self.link.is_blocked() }
    }

    /// When it next has something to do, if its socket stays quiet.
    pub(super) fn next_alarm(&self, now: Duration) -> Duration {
        let ahead = [self.paced_until, self.deaf_until].into_iter().filter(|&at| at > now);
        ahead.fold(self.calls.next_timeout(), Duration::min)
    }

    /// Time is up.
    pub(super) fn cut_short(&mut self) {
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
    pub(super) fn receive(
        &mut self,
        shared: &mut Shared<'_>,
        clock: impl Fn() -> Duration,
    ) -> Result<(), Error> {
        let limit = match self.hearing {
            Hearing::Slow { .. } if clock() < self.deaf_until => return Ok(()),
            Hearing::Deaf => return Ok(()),
            Hearing::Slow { .. } => 1,
            Hearing::Prompt => BATCH,
        };
        let (tally, mut arrival) = (&mut shared.tallies[self.group], None);
        self.link.receive(&mut shared.batch, limit, |message| {
            let now = *arrival.get_or_insert_with(&clock);
            if let Hearing::Slow { bytes_per_second, .. } = self.hearing {
                let on_the_link = message.len() as f64 / bytes_per_second as f64;
                let start = self.deaf_until.max(now.saturating_sub(LINK_SLACK));
                self.deaf_until = start + Duration::from_secs_f64(on_the_link);
            }
            let Some(reply) = Reply::new(message) else { return Ok(()) };
            let Some(call) = self.calls.finish(reply.xid, now) else { return Ok(()) };
            self.last_heard = now;
            let procedure = call.request.procedure();
            match self.checker.judge(call.request, reply, shared.folder)? {
                Ok(progress) => {
                    tally.count_reply(procedure, call.started, now, &progress);
                    self.share.calls += 1;
                    self.share.bytes += u64::from(progress.bytes);
                    self.sequels.extend(progress.sequel);
                }
                Err(fault) => tally.count_fault(procedure, fault),
            }
            Ok(())
        })
    }

    /// Sends all that may go now: resends, then new calls.
    pub(super) fn send(&mut self, shared: &mut Shared<'_>, now: Duration) -> Result<(), Error> {
        if self.calls.in_flight() == 0 {
            self.last_heard = now;
        }
        while let Some(call) = self.calls.next_resend(now) {
            shared.tallies[self.group].count_resend(call.request.procedure(), call.started, now);
            self.link.queue(|out| call.request.encode(call.xid, shared.folder, out));
        }
        if self.link.is_blocked() {
            self.link.flush(&mut shared.batch)?;
        }
        while self.calls.has_room() && (!self.link.is_blocked() || self.stage != Stage::Scripted) {
            let Some(request) = self.next_request(now) else { break };
            self.start(request, shared, now);
        }
        Ok(self.link.flush(&mut shared.batch)?)
    }

    fn start(&mut self, request: Request, shared: &mut Shared<'_>, now: Duration) {
        let xid = match self.hearing {
            Hearing::Deaf => self.calls.fresh_xid(),
            _ => self.calls.start(request, Timer::of(request.procedure()), now),
        };
        if let Request::Create(file) = request {
            shared.folder.names_used = shared.folder.names_used.max(file.0.saturating_add(1));
        }
        self.checker.note_sent(request);
        shared.tallies[self.group].sent += 1;
        self.link.queue(|out| request.encode(xid, shared.folder, out));
    }

    fn next_request(&mut self, now: Duration) -> Option<Request> {
        // Some servers take minutes over the rest of a long listing.
        self.sequels.retain(|sequel| !(self.is_cut_short && matches!(sequel, Request::List(_))));
        if let Some(sequel) = self.sequels.pop() {
            return Some(sequel);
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
