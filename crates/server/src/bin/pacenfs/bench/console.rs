//! The user's side of a run: a progress line on a terminal, and Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pacenfs_load::{Console, Doing, Error, ProgressLine};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::table::grouped;
use crate::units::format_size;

pub(super) struct Terminal {
    is_interrupted: Arc<AtomicBool>,
    will_plot: bool,
}

impl Terminal {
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
}

impl Console for Terminal {
    fn check_interrupt(&self) -> Result<(), Error> {
        if self.is_interrupted.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn wants_timeline(&self) -> bool {
        self.will_plot
    }

    /// One line on standard error, if that is a terminal. It is cleared when dropped.
    fn progress_line(&self, label: &str, time_limit: Option<Duration>) -> ProgressLine {
        let style = ProgressStyle::with_template("{spinner} {prefix}: {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style).with_prefix(label.to_owned());
        let bar = bar.with_finish(ProgressFinish::AndClear);
        let limit = time_limit.map(|limit| format!(" of {:.1}", limit.as_secs_f64()));
        Box::new(move |elapsed, load| {
            let seconds = elapsed.as_secs_f64();
            bar.set_message(format!(
                "{seconds:.1}{} s, {} calls/s, {}, {} resends, {} errors",
                limit.as_deref().unwrap_or_default(),
                grouped(load.calls() as f64 / seconds),
                format_size(load.bytes),
                load.resends(),
                load.errors(),
            ));
            bar.tick();
        })
    }
}
