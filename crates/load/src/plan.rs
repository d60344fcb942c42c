//! What a run is to do: groups of clients, each client with a script.

use std::time::Duration;

use pacenfs_client::{RetryPolicy, Transport};

use crate::request::Request;

/// One line of a client's script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Sends this as soon as there is room.
    Call(Request),
    /// Waits for every reply.
    Drain,
    /// Waits until this long after the last such wait ended. Time lost to the server is not made up.
    Pace(Duration),
}

/// When it ends, or time is up, the client commits what it has written and is done.
pub type Script = Box<dyn Iterator<Item = Step>>;

/// How a client sends and receives.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    pub transport: Transport,
    /// The most calls in flight.
    pub depth: usize,
    /// For UDP.
    pub retry: RetryPolicy,
    pub reading: Reading,
    /// Whether it abandons its unanswered calls when time is up. Against a server that has
    /// collapsed, waiting for them can take minutes.
    pub gives_up: bool,
    /// On IPv4 loopback, whether it calls from an address of its own, as a separate machine would.
    pub has_own_address: bool,
    /// How much longer than the route's timeout it may go without a reply.
    pub extra_timeout: Duration,
}

/// How a client reads its replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Reads replies as they come.
    Prompt,
    /// Has a small UDP buffer, and empties it no faster than a slow link would.
    Slow { buffer: usize, bytes_per_second: u64 },
    /// Never reads or awaits a reply, so only its script's pace limits it. It stops when time is up.
    Never,
}

impl Profile {
    /// On UDP, Linux's behaviour.
    pub fn new(transport: Transport, depth: usize) -> Self {
        Self {
            transport,
            depth,
            retry: RetryPolicy::default(),
            reading: Reading::Prompt,
            gives_up: false,
            has_own_address: true,
            extra_timeout: Duration::ZERO,
        }
    }

    /// UDP without congestion control.
    pub fn windowless(depth: usize, floor: Duration) -> Self {
        let retry = RetryPolicy { floor, has_window: false, ..RetryPolicy::default() };
        Self { retry, ..Self::new(Transport::Udp, depth) }
    }
}

/// Clients whose figures are reported together.
pub struct Group {
    pub name: &'static str,
    /// Whether these only run beside the others, and stop when those are done.
    pub is_bystander: bool,
    pub clients: Vec<(Profile, Script)>,
}

impl Group {
    /// The clients that a run is about.
    pub fn load(profile: Profile, scripts: impl IntoIterator<Item = Script>) -> Self {
        Self::unequal_load(scripts.into_iter().map(|script| (profile, script)))
    }

    pub fn unequal_load(clients: impl Iterator<Item = (Profile, Script)>) -> Self {
        Self { name: "load", is_bystander: false, clients: clients.collect() }
    }

    pub fn bystander(name: &'static str, profile: Profile, script: Script) -> Self {
        Self { name, is_bystander: true, clients: vec![(profile, script)] }
    }
}

pub struct Plan {
    pub groups: Vec<Group>,
    /// When to cut the scripts short.
    pub time_limit: Option<Duration>,
}
