//! Lets any number of scans read a stream that can be read only once.
//!
//! The scan that is furthest ahead reads the stream, and appends each batch to a byte stream in the
//! Arrow IPC format. The others read that. The stream is read no further than some scan needs.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use spillring::collections::{ByteReader, ByteStream};
use spillring::{Need, Runtime, Share};
use spillring_cli::{Error, Result};

use super::import::ImportedStream;

/// Enough to write behind and to read ahead. More would be taken from the queries.
const SHARE_BYTES: usize = 4 << 20;

pub(super) struct Recording {
    bytes: ByteStream,
    recorder: Mutex<Recorder>,
}

struct Recorder {
    source: ImportedStream,
    writer: StreamWriter<ByteStream>,
    batches: usize,
    /// Given to every scan that gets this far, so that none takes a part of the table for all of it.
    failure: Option<Error>,
}

fn cannot_keep(cause: ArrowError) -> Error {
    let cause = match cause {
        ArrowError::IoError(message, _) => message,
        other => other.to_string(),
    };
    Error::Failed(format!("cannot keep the Arrow stream in blocks: {cause}"))
}

impl Recording {
    pub(super) fn new(source: ImportedStream, runtime: &Runtime) -> Result<Arc<Self>> {
        let share = Share::named("arrow stream").at_most(SHARE_BYTES);
        let pool = runtime
            .try_admit(&[share])
            .and_then(|mut pools| pools.pop());
        let pool = pool.ok_or_else(|| Error::failed("the runtime admits no more pools"))?;
        let bytes = ByteStream::new(&pool);
        bytes.hint(Need::Later);
        let writer = StreamWriter::try_new(bytes.clone(), &source.schema()).map_err(cannot_keep)?;
        let recorder = Mutex::new(Recorder {
            source,
            writer,
            batches: 0,
            failure: None,
        });
        Ok(Arc::new(Self { bytes, recorder }))
    }

    pub(super) fn scan(self: &Arc<Self>, columns: &[usize]) -> Scan {
        Scan {
            recording: self.clone(),
            columns: columns.to_vec(),
            position: 0,
            replay: None,
        }
    }
}

impl Recorder {
    fn record_next(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        // This stays if the source panics, which may have lost a batch.
        self.failure = Some(Error::failed("an earlier read of the Arrow stream failed"));
        let recorded = self.source.next().transpose().and_then(|batch| {
            if let Some(batch) = &batch {
                self.writer.write(batch).map_err(cannot_keep)?;
                self.batches += 1;
            }
            Ok(batch)
        });
        self.failure = recorded.as_ref().err().cloned();
        recorded
    }
}

pub(super) struct Scan {
    recording: Arc<Recording>,
    columns: Vec<usize>,
    /// The number of batches that this scan has returned.
    position: usize,
    /// Opened when another scan is first found to be ahead, and used for every batch from then on.
    replay: Option<StreamReader<ByteReader>>,
}

impl Scan {
    fn read(&mut self) -> Result<Option<RecordBatch>> {
        let mut recorder = self.recording.recorder.lock();
        let mut fresh = None;
        if self.position == recorder.batches {
            fresh = recorder.record_next()?;
            if fresh.is_none() {
                return Ok(None);
            }
        }
        drop(recorder);
        let batch = match fresh.filter(|_| self.replay.is_none()) {
            Some(batch) => batch.project(&self.columns),
            None => self.replay_next(),
        };
        self.position += 1;
        batch.map(Some).map_err(cannot_keep)
    }

    fn replay_next(&mut self) -> Result<RecordBatch, ArrowError> {
        let (replay, skipped) = match &mut self.replay {
            Some(replay) => (replay, 0),
            unopened => {
                let bytes = self.recording.bytes.reader();
                let replay = StreamReader::try_new(bytes, Some(self.columns.clone()))?;
                (unopened.insert(replay), self.position)
            }
        };
        let mut next = || {
            let missing = || ArrowError::IpcError("a recorded batch is missing".to_owned());
            replay.next().unwrap_or_else(|| Err(missing()))
        };
        for _ in 0..skipped {
            next()?;
        }
        // The columns that were read all point into one buffer, which holds the unread ones too.
        let batch = next()?;
        super::copy::copy(&batch, &batch.schema())
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
