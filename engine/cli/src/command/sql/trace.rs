//! `--trace`: the runtime's spans as a timeline in Chrome's trace format, written as they close.
//!
//! Each kind of work is a group of tracks. A span takes the first track of its group that is free, so
//! spans never overlap on a track, and the tracks in use at a moment show the depth of that work.

use std::fmt::Debug;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer};

use super::warnings::Warnings;
use crate::output::PendingFile;
use crate::{Error, Result};

/// Each group's name, after the word that puts a span in it. The first group takes the rest.
const GROUPS: [(&str, &str); 6] = [
    ("compute", "computation"),
    ("spill", "spill writes"),
    ("prefetch", "prefetches"),
    ("demand", "demand reads"),
    ("motion", "migration"),
    ("wait", "waits"),
];

pub(super) struct Trace {
    file: PendingFile,
    timeline: Arc<Mutex<Timeline>>,
}

/// Shows warnings, and starts the timeline if a path is given and the log if `SPILLRING_LOG` is set.
pub(super) fn subscribe(path: Option<&Path>) -> Result<Option<Trace>> {
    let trace = path.map(Trace::create).transpose()?;
    let log = EnvFilter::try_from_env("SPILLRING_LOG").ok();

    let is_timed = filter_fn(|what| {
        what.is_span() && *what.level() <= Level::DEBUG && what.target().starts_with("spillring")
    })
    .with_max_level_hint(Level::DEBUG);
    let subscriber = tracing_subscriber::registry()
        .with(Warnings::default().with_filter(Targets::new().with_target("spillring", Level::WARN)))
        .with(
            trace
                .as_ref()
                .map(|trace| Recorder(trace.timeline.clone()).with_filter(is_timed)),
        )
        .with(log.map(|log| {
            tracing_subscriber::fmt::layer()
                .with_writer(io::stderr)
                .with_filter(log)
        }));
    tracing::subscriber::set_global_default(subscriber).map_err(Error::failed)?;
    Ok(trace)
}

impl Trace {
    fn create(path: &Path) -> Result<Self> {
        let file = PendingFile::create(path)?;
        let stream = file.handle().and_then(|handle| {
            let mut stream = BufWriter::new(handle);
            stream.write_all(b"{\"traceEvents\":[").map(|()| stream)
        });
        let mut timeline = Timeline {
            stream,
            separator: "\n",
            start: Instant::now(),
            busy: Default::default(),
        };
        for (group, (_, name)) in GROUPS.iter().enumerate() {
            let pid = group + 1;
            timeline.write(
                json!({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}),
            );
        }
        Ok(Self {
            file,
            timeline: Arc::new(Mutex::new(timeline)),
        })
    }

    pub(super) fn finish(self) -> Result<()> {
        let closed = Err(io::Error::other("the trace is finished"));
        let stream = std::mem::replace(&mut self.timeline.lock().stream, closed);
        let ended =
            stream.and_then(|mut stream| stream.write_all(b"\n]}\n").and_then(|()| stream.flush()));
        ended.map_err(|cause| Error::writing(self.file.path(), cause))?;
        self.file.commit_report()
    }
}

struct Timeline {
    /// The file, or why nothing more is written to it.
    stream: io::Result<BufWriter<File>>,
    separator: &'static str,
    start: Instant,
    /// For each group, whether each of its tracks holds an open span.
    busy: [Vec<bool>; GROUPS.len()],
}

impl Timeline {
    fn write(&mut self, event: Value) {
        let separator = std::mem::replace(&mut self.separator, ",\n");
        if let Ok(stream) = &mut self.stream
            && let Err(cause) = write!(stream, "{separator}{event}")
        {
            self.stream = Err(cause);
        }
    }

    fn take_track(&mut self, group: usize) -> usize {
        let track = self.busy[group]
            .iter()
            .position(|busy| !busy)
            .unwrap_or_else(|| {
                let track = self.busy[group].len();
                let (pid, tid) = ids(group, track);
                let args = json!({"name": GROUPS[group].1});
                self.write(
                    json!({"ph": "M", "pid": pid, "tid": tid, "name": "thread_name", "args": args}),
                );
                self.busy[group].push(false);
                track
            });
        self.busy[group][track] = true;
        track
    }

    fn now_micros(&self) -> u64 {
        self.start.elapsed().as_micros() as u64
    }
}

/// The process and the thread that stand for a track. Viewers want each thread's number unique.
fn ids(group: usize, track: usize) -> (usize, usize) {
    (group + 1, (group + 1) * 10_000 + track)
}

struct Recorder(Arc<Mutex<Timeline>>);

struct OpenSpan {
    group: usize,
    track: usize,
    start_micros: u64,
    fields: Fields,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        let group = GROUPS
            .iter()
            .rposition(|(word, _)| span.name().contains(word))
            .unwrap_or(0);
        let mut timeline = self.0.lock();
        let (track, start_micros) = (timeline.take_track(group), timeline.now_micros());
        span.extensions_mut().insert(OpenSpan {
            group,
            track,
            start_micros,
            fields,
        });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id) else {
            return;
        };
        let Some(open) = span.extensions_mut().remove::<OpenSpan>() else {
            return;
        };
        let (pid, tid) = ids(open.group, open.track);
        let mut timeline = self.0.lock();
        timeline.busy[open.group][open.track] = false;
        let (start, duration) = (open.start_micros, timeline.now_micros() - open.start_micros);
        timeline.write(json!({
            "ph": "X", "name": span.name(), "pid": pid, "tid": tid,
            "ts": start, "dur": duration, "args": open.fields.0,
        }));
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
