//! `pmuscope top`. `watch` reads the application, `sheet` turns an interval into cells, `keys` acts on the user's
//! keys, and `draw` puts it all on the screen.

mod draw;
mod functions;
mod keys;
mod resources;
mod screen;
mod sheet;
mod watch;

use std::io::{self, IsTerminal};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use pmuscope_events::{Host, Problem};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};

use self::screen::Top;
use self::sheet::Sheet;
use self::watch::FollowedApp;
use crate::find::find;
use crate::interrupt;
use crate::options::milliseconds;
use crate::xdp::XdpFlags;

/// How soon a signal is noticed, and how long the first interval is.
const GLANCE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The application's name, pid or session [default: the first that is running].
    #[arg(conflicts_with = "xdp")]
    app: Option<String>,
    /// The time from one update to the next.
    #[arg(short = 'I', long, value_name = "MS", default_value = "1000", value_parser = milliseconds)]
    interval: Duration,
    /// Start with a line for each node of each thread, instead of their sums.
    #[arg(long)]
    per_thread: bool,
    #[command(flatten)]
    xdp: XdpFlags,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut watch = None;
    if let Some(name) = &args.app {
        let app = find(name)?;
        watch = Some(FollowedApp::new(app.description.app == *name, app)?);
    }
    if !io::stdout().is_terminal() {
        return Err(Problem::new("top needs a terminal").fix("use `pmuscope show` or `pmuscope record`").into());
    }
    let receive_path = args.xdp.start(&Host::live())?;
    let mut top = Top { watch, receive_path, sheet: Sheet::new(args.per_thread), ..Top::default() };
    let result = top.run(&mut ratatui::try_init()?, args.interval);
    let _ = ratatui::try_restore();
    result
}

impl Top {
    fn run(&mut self, terminal: &mut DefaultTerminal, interval: Duration) -> Result<()> {
        let is_interrupted = interrupt::flag()?;
        while !is_interrupted.load(Relaxed) {
            self.poll_samples();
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
}
