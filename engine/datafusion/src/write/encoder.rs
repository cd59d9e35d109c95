//! What the writers of all formats share: their interface, and the stream that they write to.

use std::error::Error;
use std::io::{self, BufWriter, Write};

use bzip2::write::BzEncoder;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::parsers::CompressionTypeVariant as Codec;
use flate2::write::GzEncoder;

const BUFFER_BYTES: usize = 64 << 10;

/// Takes the bytes of one file.
pub type Sink = Box<dyn Write + Send>;

/// The outcome of encoding, whose errors come from several libraries.
pub type Written<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// Writes one result in one format. Its calls block.
pub trait Encoder {
    /// Appends rows.
    fn write(&mut self, batch: &RecordBatch) -> Written;

    /// Ends the result and flushes it.
    fn finish(self: Box<Self>) -> Written;
}

/// The message of `error`, without the libraries' wrappings if the system caused it.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let root = causes.find(|cause| cause.is::<io::Error>());
    root.unwrap_or(error).to_string()
}

/// Buffers bytes, and may compress them, on their way to a sink.
pub(super) struct Stream(BufWriter<Box<dyn Compressor>>);

trait Compressor: Write + Send {
    fn end(self: Box<Self>) -> io::Result<Sink>;
}

impl Compressor for Sink {
    fn end(self: Box<Self>) -> io::Result<Sink> {
        Ok(*self)
    }
}

impl Compressor for GzEncoder<Sink> {
    fn end(self: Box<Self>) -> io::Result<Sink> {
        self.finish()
    }
}

impl Compressor for BzEncoder<Sink> {
    fn end(self: Box<Self>) -> io::Result<Sink> {
        self.finish()
    }
}

impl Compressor for zstd::Encoder<'static, Sink> {
    fn end(self: Box<Self>) -> io::Result<Sink> {
        self.finish()
    }
}

impl Stream {
    pub fn plain(sink: Sink) -> Self {
        Self(BufWriter::with_capacity(BUFFER_BYTES, Box::new(sink)))
    }

    pub fn compressed(sink: Sink, codec: Codec, level: Option<u32>) -> Written<Self> {
        let within = |default, most| match level.unwrap_or(default) {
            level if (1..=most).contains(&level) => Ok(level),
            _ => Err(format!("the level of compression is from 1 to {most}")),
        };
        let compressor: Box<dyn Compressor> = match codec {
            Codec::UNCOMPRESSED => Box::new(sink),
            Codec::GZIP => Box::new(GzEncoder::new(
                sink,
                flate2::Compression::new(within(6, 9)?),
            )),
            Codec::BZIP2 => Box::new(BzEncoder::new(sink, bzip2::Compression::new(within(6, 9)?))),
            Codec::ZSTD => {
                // Higher levels take tens of MiB.
                let mut encoder = zstd::Encoder::new(sink, within(3, 9)? as i32)?;
                encoder.include_checksum(true)?;
                Box::new(encoder)
            }
            Codec::XZ => return Err("xz is not supported: use gzip, zstd or bzip2".into()),
        };
        Ok(Self(BufWriter::with_capacity(BUFFER_BYTES, compressor)))
    }

    pub fn finish(self) -> Written {
        let compressor = self.0.into_inner().map_err(|failed| failed.into_error())?;
        Ok(compressor.end()?.flush()?)
    }
}

impl Write for Stream {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
