//! The user's side of a run: a progress line on a terminal, and Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::error::{Doing, Error};
use super::load::Tally;
use super::table::grouped;
use crate::units::format_size;

#[derive(Clone)]
pub(super) struct Console {
    is_interrupted: Arc<AtomicBool>,
    /// Whether runs must record what a plot needs.
    pub(super) will_plot: bool,
}

impl Console {
    /// The first signal asks runs to stop and tidy up. A second ends the process at once.
    pub(super) fn install(will_plot: bool) -> Result<Self, Error> {
        let is_interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register_conditional_shutdown(signal, 1, is_interrupted.clone())
                .and_then(|_| signal_hook::flag::register(signal, is_interrupted.clone()))
                .doing("handle signals")?;
        }
        Ok(Self { is_interrupted, will_plot })
    }

    pub(super) fn check_interrupt(&self) -> Result<(), Error> {
        if self.is_interrupted.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }
}

/// One line on standard error, if that is a terminal. It is cleared when dropped.
pub(super) struct ProgressLine {
    bar: ProgressBar,
    time_limit: Option<Duration>,
}

impl ProgressLine {
    pub(super) fn new(label: &str, time_limit: Option<Duration>) -> Self {
        let style = ProgressStyle::with_template("{spinner} {prefix}: {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style).with_prefix(label.to_owned());
        Self { bar: bar.with_finish(ProgressFinish::AndClear), time_limit }
    }

    pub(super) fn show(&self, elapsed: Duration, load: &Tally) {
        if self.bar.is_hidden() {
            return;
        }
        let seconds = elapsed.as_secs_f64();
        let limit = self.time_limit.map(|limit| format!(" of {:.1}", limit.as_secs_f64()));
        self.bar.set_message(format!(
            "{seconds:.1}{} s, {} calls/s, {}, {} resends, {} errors",
            limit.unwrap_or_default(),
            grouped(load.calls() as f64 / seconds),
            format_size(load.bytes),
            load.resends(),
            load.errors(),
        ));
        self.bar.tick();
    }
}
