//! Ends the process when stopping takes too long, or at a second signal.
//!
//! It has a thread of its own and leaves through `_exit`, so it needs nothing that may be stuck: no
//! worker of the runtime, no destructor, and not even a reader of the log.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use pacenfs::Progress;
use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::units::format_duration;

/// `timeout` and others signal both a process and its group. So close together, that is one request.
const ECHO: Duration = Duration::from_millis(50);
/// How long a start may go on after a signal, and a stop before it says what it waits for.
const GRACE: Duration = Duration::from_secs(1);

/// SIGTERM and SIGINT, each as a byte in a socket.
pub(super) struct Signals {
    received: UnixStream,
    sender: UnixStream,
    is_unwatched: Arc<AtomicBool>,
}

impl Signals {
    /// Starts no thread. Until they are watched, a signal ends the process, even if that has id 1.
    pub fn catch() -> io::Result<Self> {
        let ((received, sender), is_unwatched) =
            (UnixStream::pair()?, Arc::new(AtomicBool::new(true)));
        for signal in [SIGTERM, SIGINT] {
            flag::register_conditional_shutdown(signal, 1, Arc::clone(&is_unwatched))?;
            low_level::pipe::register(signal, sender.try_clone()?)?;
        }
        Ok(Self { received, sender, is_unwatched })
    }

    pub fn watch(self, timeout: Duration) -> io::Result<Arc<Watchdog>> {
        let (stopping, server) = Default::default();
        let watchdog = Arc::new(Watchdog { sender: self.sender, stopping, server });
        let watching = Arc::clone(&watchdog);
        thread::Builder::new().name("pacenfs-signals".into()).spawn(move || {
            let cause = watching.wait_to_give_up(&self.received, timeout);
            let (said, wait) = mpsc::channel::<()>();
            watching.aside(move |watchdog| {
                Failure::new(format!("{cause}; {}", watchdog.backlog())).report();
                drop(said);
            });
            let _ = wait.recv_timeout(GRACE);
            low_level::exit(1);
        })?;
        self.is_unwatched.store(false, SeqCst);
        Ok(watchdog)
    }
}

pub(super) struct Watchdog {
    sender: UnixStream,
    stopping: CancellationToken,
    server: Mutex<Option<Arc<Progress>>>,
}

impl Watchdog {
    pub fn has_started(&self, server: Progress) {
        *self.server.lock() = Some(server.into());
    }

    pub async fn stop_is_asked(&self) {
        self.stopping.cancelled().await;
    }

    /// Starts the deadline, for a stop that no signal has asked for.
    pub fn begin_stopping(&self) {
        if !self.stopping.is_cancelled() {
            // If it is full, a signal has come.
            let _ = (&self.sender).write(&[0]);
        }
    }

    fn wait_to_give_up(self: &Arc<Self>, signals: &UnixStream, timeout: Duration) -> String {
        const SECOND_SIGNAL: &str = "stopped at once on a second signal";
        while !next_signal(signals, Duration::MAX) {}
        let asked = Instant::now();
        let comes_by = |time: Duration| next_signal(signals, time.saturating_sub(asked.elapsed()));
        self.stopping.cancel();
        while comes_by(ECHO) {}
        if comes_by(GRACE.min(timeout)) {
            return SECOND_SIGNAL.into();
        }
        if self.server.lock().is_none() {
            return "stopped before the start had finished".into();
        }
        let limit = format_duration(timeout);
        if timeout > GRACE {
            let limit = limit.clone();
            self.aside(move |watchdog| {
                let backlog = watchdog.backlog();
                tracing::warn!("stopping within {limit}, or at once on a second signal; {backlog}");
            });
        }
        if comes_by(timeout) {
            SECOND_SIGNAL.into()
        } else {
            format!("gave up stopping after {limit}")
        }
    }

    /// Writing to standard error blocks if no one reads it.
    fn aside(self: &Arc<Self>, say: impl FnOnce(&Self) + Send + 'static) {
        let this = Arc::clone(self);
        drop(thread::Builder::new().spawn(move || say(&this)));
    }

    fn backlog(&self) -> String {
        let server = self.server.lock().clone();
        server.map_or("it was not serving yet".into(), |it| it.backlog().to_string())
    }
}

/// Whether one comes within `time`.
fn next_signal(mut signals: &UnixStream, time: Duration) -> bool {
    const LONGEST_READ: Duration = Duration::from_secs(86_400);
    let began = Instant::now();
    loop {
        let left = time.saturating_sub(began.elapsed());
        if left.is_zero() {
            return false;
        }
        let read = signals.set_read_timeout(Some(left.min(LONGEST_READ)));
        match read.and_then(|()| signals.read(&mut [0])) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => return true,
        }
    }
}
