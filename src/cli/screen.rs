//! A display that is drawn again and again, and the way out of it.

use std::io::{self, Write};

use console::{Term, truncate_str};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The terminal's alternate screen. Dropping it brings back what was there before.
pub struct Screen(Term);

impl Screen {
    /// Whether standard output is a terminal that can move its cursor.
    pub fn is_available() -> bool {
        Term::stdout().is_term() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
    }

    pub fn open() -> io::Result<Self> {
        let terminal = Term::stdout();
        terminal.write_str(ENTER)?;
        Ok(Self(terminal))
    }

    /// `frame` is given the height and the width that there is room for. What does not fit is cut.
    pub fn draw(&self, frame: impl FnOnce(usize, usize) -> String) -> io::Result<()> {
        let (height, width) = self.0.size();
        // Erasing after a character in the last column would erase that too.
        let (height, width) = (usize::from(height), usize::from(width).max(2) - 1);
        let text = frame(height, width);
        let lines = text.lines().take(height).map(|line| truncate_str(line, width, "…") + END_LINE);
        self.0.write_str(&format!("{HOME}{}{END_SCREEN}", lines.collect::<Vec<_>>().join("\n")))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.0.write_str(LEAVE);
    }
}

/// While this exists, the signals that would kill the process let it clean up instead.
pub struct Interruption([Signal; 3]);

impl Interruption {
    pub fn catch() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    /// `None` if a signal came first, or if the reader of [`say`] had seen enough.
    pub async fn unless<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<Option<T>> {
        let [interrupt, terminate, hangup] = &mut self.0;
        let outcome = tokio::select! {
            outcome = work => outcome,
            _ = interrupt.recv() => return Ok(None),
            _ = terminate.recv() => return Ok(None),
            _ = hangup.recv() => return Ok(None),
        };
        match outcome {
            Err(error) if error.downcast_ref().is_some_and(is_unread) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

/// Prints a line for work under an [`Interruption`], which ends when nobody reads it.
pub fn say(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn is_unread(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

const ENTER: &str = "\x1b[?1049h\x1b[2J";
const LEAVE: &str = "\x1b[?1049l";
const HOME: &str = "\x1b[H";
const END_LINE: &str = "\x1b[K";
const END_SCREEN: &str = "\x1b[J";
