//! Shows the libraries' warnings as notes: a refused ring, buffered IO, a window that cannot spill.

use std::collections::HashSet;
use std::fmt::{Debug, Write};

use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use crate::terminal;

/// A failing disk could warn without end.
const MOST_NOTES: usize = 100;

/// Holds what has been said, so that each thing is said once.
#[derive(Default)]
pub(super) struct Warnings(Mutex<HashSet<String>>);

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _context: Context<'_, S>) {
        let mut text = Text::default();
        event.record(&mut text);
        let mut said = self.0.lock();
        if said.len() < MOST_NOTES && said.insert(text.0.clone()) {
            terminal::note(text.0);
        }
    }
}

/// An event's message, then the values of its other fields.
#[derive(Default)]
struct Text(String);

impl Visit for Text {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, _field: &Field, value: &dyn Debug) {
        let separator = if self.0.is_empty() { "" } else { ": " };
        let _ = write!(self.0, "{separator}{value:?}");
    }
}
