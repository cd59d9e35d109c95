//! Messages to the user. Standard error is shared with the progress bar.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use indicatif::ProgressBar;
use parking_lot::Mutex;

use crate::{Error, Result};

static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Writes to standard output. Unlike `print!`, it does not panic when that is closed.
pub(crate) fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    let written = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
    written.map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Error::ClosedPipe,
        _ => Error::Failed(format!("cannot write to standard output: {cause}")),
    })
}

/// Tells the user why a statement or the command has failed.
pub(crate) fn report(error: &Error) {
    clear_bar();
    if !matches!(error, Error::ClosedPipe) {
        say(format_args!("error: {error}"));
    }
}

/// Tells the user something that does not stop the command.
pub(crate) fn note(message: impl Display) {
    say(format_args!("note: {message}"));
}

/// Prints a message. It may quote a file, so its control characters are escaped.
pub(crate) fn say(message: impl Display) {
    let message = message.to_string();
    let print = || {
        for line in message.lines() {
            // Nobody is left to tell when standard error is closed.
            let _ = writeln!(io::stderr(), "{}", escape(line));
        }
    };
    match &*BAR.lock() {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}

pub(crate) fn show_bar(bar: ProgressBar) {
    *BAR.lock() = Some(bar);
}

/// Draws the bar, unless it has been cleared for good.
pub(crate) fn update_bar(bar: &ProgressBar, position: u64, message: String) {
    let _shown = BAR.lock();
    if !bar.is_finished() {
        bar.set_message(message);
        bar.set_position(position);
    }
}

pub(crate) fn clear_bar() {
    if let Some(bar) = BAR.lock().take() {
        bar.finish_and_clear();
    }
}

/// Spells out the characters that would move the cursor, or reverse the text around them.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if acts(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// The start of a value, in quotes, for a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("\"{}…\"", escape(&text[..end])),
        None => format!("\"{}\"", escape(text)),
    }
}
