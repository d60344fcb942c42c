//! Logs on standard error.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tokio::sync::Notify;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry, reload};

use crate::config::LogSettings;
use crate::systemd;

/// Each kind of message may appear this often in each window, so that no client can fill a disk.
const LINES_PER_CLIENT: u64 = 20;
/// The same for all clients together, since addresses can be forged.
const LINES_PER_WINDOW: u64 = 500;
const WINDOW: Duration = Duration::from_secs(60);

/// The process's log. Dropping it says how many lines were left out.
pub(super) struct Log {
    level: LevelFilter,
    filter: reload::Handle<LevelFilter, Registry>,
    limit: RateLimit,
}

impl Log {
    pub fn install(LogSettings { level, is_json }: LogSettings) -> Self {
        let is_journal = systemd::is_journal(io::stderr());
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(Stderr(is_journal.then_some(Level::INFO)))
            .with_target(false)
            .log_internal_errors(false);
        // The journal keeps the time and the level itself.
        let lines = match (is_json, is_journal) {
            (true, true) => lines.json().flatten_event(true).without_time().boxed(),
            (true, false) => lines.json().flatten_event(true).boxed(),
            (false, true) => lines.without_time().with_level(false).boxed(),
            (false, false) => lines.boxed(),
        };
        let ((layer, filter), limit) = (reload::Layer::new(level), RateLimit::default());
        // The libraries under the bucket store would drown the trace, and may quote requests.
        let own = filter_fn(|source| source.target().starts_with("pacenfs"));
        let subscriber = Registry::default().with(layer).with(limit.clone()).with(lines).with(own);
        // It fails only if logging is set up already.
        let _ = tracing::subscriber::set_global_default(subscriber);
        Self { level, filter, limit }
    }

    /// Turns the trace on or off at each `toggle`, and reports floods that have ended.
    pub async fn attend(&self, mut toggle: Signal) -> Infallible {
        loop {
            tokio::select! {
                Some(()) = toggle.recv() => self.toggle_trace(),
                () = self.limit.window_ends() => self.limit.close_windows(Instant::now()),
            }
        }
    }

    fn toggle_trace(&self) {
        let set = |level| self.filter.reload(level).ok();
        if LevelFilter::current() == LevelFilter::TRACE {
            set(if self.level == LevelFilter::TRACE { LevelFilter::INFO } else { self.level });
            tracing::info!("the trace of calls is off");
        } else {
            set(LevelFilter::TRACE);
            tracing::info!("the trace of calls is on until the next SIGUSR1");
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.limit.close_windows(Instant::now() + WINDOW);
    }
}

/// Standard error. If it leads to the journal, it has the level to put before each line.
#[derive(Clone, Copy)]
struct Stderr(Option<Level>);

impl MakeWriter<'_> for Stderr {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        *self
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self(self.0.map(|_| *event.level()))
    }
}

impl Write for Stderr {
    /// It is given each event whole.
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        let marked = self.0.map(|it| systemd::with_priority(it, &String::from_utf8_lossy(lines)));
        io::stderr().write_all(marked.as_ref().map_or(lines, String::as_bytes))?;
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A window for each line of code that has logged of late.
#[derive(Clone, Default)]
struct RateLimit {
    windows: Arc<Mutex<HashMap<Identifier, Window>>>,
    opened: Arc<Notify>,
}

struct Window {
    opened: Instant,
    lines: u64,
    /// Lines that name no client share one count.
    lines_by_client: HashMap<Option<IpAddr>, u64>,
    dropped: u64,
    first_dropped: Option<String>,
}

impl Window {
    fn new() -> Self {
        let (lines, lines_by_client, dropped, first_dropped) = Default::default();
        Self { opened: Instant::now(), lines, lines_by_client, dropped, first_dropped }
    }

    /// Counts a line about `client`, if there is room for it.
    fn admit(&mut self, client: Option<IpAddr>) -> bool {
        let of_client = self.lines_by_client.get(&client).copied().unwrap_or(0);
        let has_room = self.lines < LINES_PER_WINDOW && of_client < LINES_PER_CLIENT;
        if has_room {
            self.lines += 1;
            self.lines_by_client.insert(client, of_client + 1);
        }
        has_room
    }
}

impl RateLimit {
    /// With no window open it sets no timer, so that an idle server never wakes.
    async fn window_ends(&self) {
        loop {
            let first = self.windows.lock().values().map(|window| window.opened).min();
            match first {
                Some(opened) => return tokio::time::sleep_until((opened + WINDOW).into()).await,
                None => self.opened.notified().await,
            }
        }
    }

    fn close_windows(&self, now: Instant) {
        let is_over = |_: &_, window: &mut Window| now.duration_since(window.opened) >= WINDOW;
        let closed: Vec<_> = self.windows.lock().extract_if(is_over).collect();
        for (_, Window { dropped, first_dropped, .. }) in closed {
            if let Some(message) = first_dropped {
                tracing::warn!(dropped, "left out {dropped} more lines like this: {message}");
            }
        }
    }
}

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        let module = metadata.target().split("::").nth(1);
        let is_own = matches!(module, Some("serve" | "logging" | "systemd" | "admin"));
        // Whoever asks for details wants all of them. No client can cause the command's own lines,
        // and a file's twenty-first mistake matters as much as its first.
        if *metadata.level() > Level::INFO || is_own {
            return true;
        }
        let client = text_of(event, "client").and_then(|text| {
            text.parse().map(|it: SocketAddr| it.ip()).or_else(|_| text.parse()).ok()
        });
        let mut windows = self.windows.lock();
        let open = || {
            self.opened.notify_one();
            Window::new()
        };
        let window = windows.entry(metadata.callsite()).or_insert_with(open);
        let is_admitted = window.admit(client);
        if !is_admitted {
            window.dropped += 1;
            window.first_dropped =
                window.first_dropped.take().or_else(|| text_of(event, "message"));
        }
        is_admitted
    }
}

fn text_of(event: &Event<'_>, name: &str) -> Option<String> {
    let mut text = None;
    event.record(&mut |field: &Field, value: &dyn Debug| {
        if field.name() == name {
            text = Some(format!("{value:?}"));
        }
    });
    text
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    struct Count(Arc<AtomicU64>);

    impl<S: Subscriber> Layer<S> for Count {
        fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_timer_runs_only_once_something_is_logged() {
        let limit = RateLimit::default();
        let _default = tracing::subscriber::set_default(Registry::default().with(limit.clone()));
        let mut ends = std::pin::pin!(limit.window_ends());
        assert!(tokio::time::timeout(100 * WINDOW, &mut ends).await.is_err());
        tracing::warn!(target: "pacenfs::mount", "once");
        assert!(tokio::time::timeout(2 * WINDOW, ends).await.is_ok());
    }

    #[test]
    fn a_flood_is_cut_off_until_its_window_closes_with_one_more_line() {
        let (limit, lines) = (RateLimit::default(), Arc::new(AtomicU64::new(0)));
        let subscriber = Registry::default().with(limit.clone()).with(Count(lines.clone()));
        let _default = tracing::subscriber::set_default(subscriber);
        let flood = || (0..1000).for_each(|_| tracing::warn!(target: "pacenfs::mount", "again"));
        let start = Instant::now();
        flood();
        limit.close_windows(start + WINDOW / 2);
        flood();
        assert_eq!(lines.load(Relaxed), 20);
        limit.close_windows(Instant::now() + WINDOW);
        assert_eq!(lines.load(Relaxed), 21);
        flood();
        assert_eq!(lines.load(Relaxed), 41);
    }

    #[test]
    fn one_clients_flood_hides_no_other_and_all_together_are_bounded() {
        let lines = Arc::new(AtomicU64::new(0));
        let subscriber = Registry::default().with(RateLimit::default()).with(Count(lines.clone()));
        let _default = tracing::subscriber::set_default(subscriber);
        let log = |host: u32, port| {
            let client = SocketAddr::from((host.to_be_bytes(), port));
            tracing::info!(target: "pacenfs::mount", %client, "mounted");
        };
        (0..1000).for_each(|port| log(0, port));
        (1..=100).for_each(|host| log(host, 700));
        assert_eq!(lines.load(Relaxed), 120);
        (101..2000).for_each(|host| log(host, 700));
        assert_eq!(lines.load(Relaxed), 500);
    }
}
