//! `pmuscope top`. `watch` reads the application, `sheet` turns an interval into cells, `keys` acts on the user's
//! keys, and `draw` puts it all on the screen.

mod draw;
mod keys;
mod sheet;
mod watch;

use std::io::{self, IsTerminal};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use pmuscope_events::Problem;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};

use self::keys::Prompt;
use self::sheet::Sheet;
use self::watch::Watch;
use crate::find::find;
use crate::interrupt;
use crate::options::milliseconds;

/// How soon a signal is noticed, and how long the first interval is.
const GLANCE: Duration = Duration::from_millis(200);

/// How long a message covers the notes.
const MESSAGE_TIME: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The application's name, pid or session [default: the first that is running].
    app: Option<String>,
    /// The time from one update to the next.
    #[arg(short = 'I', long, value_name = "MS", default_value = "1000", value_parser = milliseconds)]
    interval: Duration,
    /// Start with a line for each node of each thread, instead of their sums.
    #[arg(long)]
    per_thread: bool,
}

#[derive(Default)]
struct Top {
    /// `None` until there is an application.
    watch: Option<Watch>,
    sheet: Sheet,
    prompt: Option<Prompt>,
    /// Bundles that have been typed and taken, to offer again.
    own_bundles: Vec<String>,
    /// What came of the last key or reading, and when.
    message: Option<(String, Instant)>,
    shows_notes: bool,
    /// When to read next. `None` is at once.
    due: Option<Instant>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let watch = args
        .app
        .as_deref()
        .map(|name| find(name).and_then(|app| Watch::new(app.description.app == name, app)))
        .transpose()?;
    if !io::stdout().is_terminal() {
        return Err(Problem::new("top needs a terminal").fix("use `pmuscope show` or `pmuscope record`").into());
    }
    let mut top = Top { watch, sheet: Sheet::new(args.per_thread), ..Top::default() };
    let result = top.run(&mut ratatui::try_init()?, args.interval);
    let _ = ratatui::try_restore();
    result
}

impl Top {
    fn run(&mut self, terminal: &mut DefaultTerminal, interval: Duration) -> Result<()> {
        let is_interrupted = interrupt::flag()?;
        while !is_interrupted.load(Relaxed) {
            if self.due.is_none_or(|due| due <= Instant::now()) {
                let is_first = self.due.is_none();
                self.update();
                self.due = Some(Instant::now() + if is_first { interval.min(GLANCE) } else { interval });
            }
            terminal.draw(|frame| self.draw(frame))?;
            let wait = self.due.map_or(GLANCE, |due| due.saturating_duration_since(Instant::now()).min(GLANCE));
            if event::poll(wait)?
                && let Event::Key(key) = event::read()?
                && self.press(key).is_break()
            {
                break;
            }
        }
        Ok(())
    }

    fn update(&mut self) {
        let updated = match &mut self.watch {
            Some(watch) => watch.update(),
            None => Watch::after(None).map(|first| self.watch = first).map(|()| None),
        };
        updated.unwrap_or_else(|problem| Some(problem.to_string())).into_iter().for_each(|message| self.say(message));
        match &self.watch {
            Some(watch) if watch.is_moving() => self.sheet.advance(&watch.interval),
            Some(watch) => self.sheet.show(&watch.interval),
            None => {}
        }
    }

    fn say(&mut self, message: impl ToString) {
        self.message = Some((message.to_string(), Instant::now()));
    }

    fn message(&self) -> Option<&str> {
        self.message.as_ref().filter(|(_, said)| said.elapsed() < MESSAGE_TIME).map(|(message, _)| message.as_str())
    }
}
