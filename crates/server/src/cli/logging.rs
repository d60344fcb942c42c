//! Logs on standard error.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

/// Each kind of message may appear this often in each window, so that no client can fill a disk.
const LINES_PER_WINDOW: u32 = 20;
const WINDOW: Duration = Duration::from_secs(60);

pub(super) fn install() {
    let lines = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    // It fails only if logging is set up already.
    let _ = tracing::subscriber::set_global_default(
        lines.with_max_level(Level::INFO).finish().with(RateLimit::default()),
    );
}

#[derive(Default)]
struct RateLimit(Mutex<HashMap<Identifier, Allowance>>);

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        // No client can cause these, and a file's twenty-first mistake matters as much as its first.
        if event.metadata().target().starts_with("pacenfs::cli::serve") {
            return true;
        }
        let now = Instant::now();
        self.0.lock().entry(event.metadata().callsite()).or_insert(Allowance::new(now)).take(now)
    }
}

struct Allowance {
    since: Instant,
    used: u32,
}

impl Allowance {
    fn new(now: Instant) -> Self {
        Self { since: now, used: 0 }
    }

    fn take(&mut self, now: Instant) -> bool {
        if now.duration_since(self.since) >= WINDOW {
            *self = Self::new(now);
        }
        self.used = self.used.saturating_add(1);
        self.used <= LINES_PER_WINDOW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_message_is_cut_off_until_the_next_window() {
        let start = Instant::now();
        let mut allowance = Allowance::new(start);
        assert_eq!((0..1000).filter(|_| allowance.take(start + WINDOW / 2)).count(), 20);
        assert!(allowance.take(start + WINDOW));
    }
}
