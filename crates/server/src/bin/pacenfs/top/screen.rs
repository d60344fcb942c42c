//! The live view: the terminal, its keys, and a thread that fetches.

use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::style::{PrintStyledContent, Stylize};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::fetch::Source;
use super::report::Report;
use super::view::{self, Line, Tone};
use crate::metrics::snapshot::Snapshot;

/// How soon a new report or a signal is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A report, or the words to show instead.
type Update = Result<Report, String>;

pub(super) fn run(source: Source, first: Snapshot, interval: Duration) -> io::Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let name = source.name().to_owned();
    let (sender, updates) = mpsc::sync_channel(1);
    // Apart, so that keys work while a server is slow to answer.
    thread::Builder::new().spawn(move || follow(&source, first, interval, &sender))?;

    let _screen = Screen::enter()?;
    let (mut shown, mut is_stale) = (Err(format!("Watching {name}...")), true);
    while !stop.load(Relaxed) {
        if let Ok(update) = updates.try_recv() {
            (shown, is_stale) = (update, true);
        }
        if std::mem::take(&mut is_stale) {
            draw(&shown, &name)?;
        }
        if event::poll(POLL_INTERVAL)? {
            match event::read()? {
                Event::Key(key) if quits(key) => break,
                _ => is_stale = true,
            }
        }
    }
    Ok(())
}

fn follow(
    source: &Source,
    first: Snapshot,
    interval: Duration,
    updates: &mpsc::SyncSender<Update>,
) {
    let mut last = Some(first);
    loop {
        thread::sleep(interval);
        let earlier = last.take();
        let update = source.fetch().and_then(|now| {
            let now = last.insert(now);
            let report = earlier.and_then(|earlier| Report::between(&earlier, now));
            report.ok_or_else(|| "The server is back.".to_owned())
        });
        if updates.send(update).is_err() {
            return;
        }
    }
}

fn quits(key: KeyEvent) -> bool {
    matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
        || (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL)
}

fn draw(update: &Update, name: &str) -> io::Result<()> {
    let (width, height) = terminal::size().map(|(width, height)| (width.into(), height.into()))?;
    let lines = match update {
        Ok(report) => view::lines(report, name, width, height),
        Err(words) => view::wrapped(words, Tone::Plain, width),
    };
    let mut frame = Vec::new();
    for (row, Line { text, tone }) in (0..).zip(lines.into_iter().take(height)) {
        let text: String = text.chars().take(width).collect();
        let text = match tone {
            Tone::Plain => text.stylize(),
            Tone::Heading => text.bold(),
            Tone::Trouble => text.red().bold(),
        };
        queue!(
            frame,
            cursor::MoveTo(0, row),
            Clear(ClearType::CurrentLine),
            PrintStyledContent(text)
        )?;
    }
    queue!(frame, Clear(ClearType::FromCursorDown))?;
    let mut stdout = io::stdout();
    stdout.write_all(&frame).and_then(|()| stdout.flush())
}

/// Gives the terminal back as it was, when dropped.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide)?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        let _ = execute!(io::stdout(), cursor::Show, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
