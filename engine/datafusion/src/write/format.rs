//! The formats that can be written, their options, and the names of their files.

use std::path::Path;

use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::ipc::CompressionType;
use datafusion::common::parsers::CompressionTypeVariant as Codec;
use datafusion::config::{CsvOptions, JsonOptions, TableParquetOptions};

use super::columns::{Converting, for_file, text_type, unshared_type};
use super::csv::Csv;
use super::encoder::{Encoder, Sink, Stream, Written};
use super::ipc::Ipc;
use super::json::JsonLines;
use super::parquet::{self, Parquet};

/// The codecs of CSV and JSON, by their extensions.
const CODECS: [(&str, Codec); 3] = [
    ("gz", Codec::GZIP),
    ("zst", Codec::ZSTD),
    ("bz2", Codec::BZIP2),
];

/// A file format with its options, which are DataFusion's.
#[derive(Clone, Debug)]
pub enum Format {
    /// CSV, with any delimiter.
    Csv {
        /// The dialect and the codec.
        options: Box<CsvOptions>,
        /// Whether to put `'` before text that a spreadsheet would run as a formula.
        escape_formulas: bool,
    },
    /// JSON Lines.
    Json(JsonOptions),
    /// Arrow IPC.
    Arrow {
        /// Whether to write the stream format, and not the file format.
        is_stream: bool,
        /// The codec of each buffer.
        codec: Option<CompressionType>,
    },
    /// Parquet.
    Parquet(Box<TableParquetOptions>),
}

impl Format {
    /// The format that an extension such as `csv` stands for, with its default options.
    pub fn of_extension(extension: &str) -> Option<Self> {
        let csv = |delimiter| Self::Csv {
            options: Box::new(CsvOptions::default().with_delimiter(delimiter)),
            escape_formulas: false,
        };
        Some(match extension {
            "csv" => csv(b','),
            "tsv" => csv(b'\t'),
            "jsonl" | "ndjson" | "json" => Self::Json(JsonOptions::default()),
            "arrow" | "arrows" | "feather" | "ipc" => Self::Arrow {
                is_stream: extension == "arrows",
                codec: None,
            },
            "parquet" | "pq" => {
                let mut options = TableParquetOptions::default();
                options.global.compression = Some("snappy".to_owned());
                Self::Parquet(Box::new(options))
            }
            _ => return None,
        })
    }

    /// The extension of a name in lower case, and the codec that a further extension stands for:
    /// `a.CSV.gz` gives `csv` and `gzip`.
    pub fn split_name(name: &Path) -> (String, Option<&'static str>) {
        let extension = |name: &Path| {
            let extension = name.extension().unwrap_or_default();
            extension.to_string_lossy().to_lowercase()
        };
        let codec = match extension(name).as_str() {
            "gz" => "gzip",
            "zst" => "zstd",
            "bz2" => "bzip2",
            "xz" => "xz",
            other => return (other.to_owned(), None),
        };
        (extension(&name.with_extension("")), Some(codec))
    }

    /// Chooses the codec by its name. A Parquet codec may have a level, as in `zstd(9)`.
    pub fn set_codec(&mut self, name: &str) -> Result<(), String> {
        let lower = name.to_lowercase();
        let name = match lower.as_str() {
            "none" => "uncompressed",
            other => other,
        };
        let unknown = |choices| format!("the codec {name} is not for this format: use {choices}");
        let of_text = || match name.parse() {
            Ok(Codec::XZ) | Err(_) => Err(unknown("gzip, zstd, bzip2 or none")),
            Ok(codec) => Ok(codec),
        };
        match self {
            Self::Csv { options, .. } => options.compression = of_text()?,
            Self::Json(options) => options.compression = of_text()?,
            Self::Arrow { codec, .. } => {
                *codec = match name {
                    "lz4" => Some(CompressionType::LZ4_FRAME),
                    "zstd" => Some(CompressionType::ZSTD),
                    "uncompressed" => None,
                    _ => return Err(unknown("lz4, zstd or none")),
                }
            }
            Self::Parquet(options) => {
                let codec = parquet::codec_with_level(name);
                let choices = "snappy, zstd, gzip, brotli, lz4 or none";
                options.global.compression = Some(codec.ok_or_else(|| unknown(choices))?);
            }
        }
        Ok(())
    }

    /// Whether the codec applies to the file as a whole, which its name then shows.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Csv { .. } | Self::Json(_))
    }

    /// The end of the name of a file in a folder, such as `csv.gz`.
    pub(super) fn extension(&self) -> String {
        let (format, codec) = match self {
            Self::Csv { options, .. } => ("csv", options.compression),
            Self::Json(options) => ("json", options.compression),
            Self::Arrow { .. } => ("arrow", Codec::UNCOMPRESSED),
            Self::Parquet(_) => ("parquet", Codec::UNCOMPRESSED),
        };
        match CODECS.iter().find(|(_, known)| *known == codec) {
            Some((suffix, _)) => format!("{format}.{suffix}"),
            None => format.to_owned(),
        }
    }

    /// Starts a file. Parquet keeps its open row group in a nameless file in `scratch`.
    pub fn open(&self, sink: Sink, schema: &Schema, scratch: &Path) -> Written<Box<dyn Encoder>> {
        let schema = match self {
            Self::Csv { .. } | Self::Json(_) => for_file(schema, text_type),
            Self::Arrow { .. } => for_file(schema, unshared_type),
            Self::Parquet(_) => for_file(schema, parquet::logical_type),
        };
        let (encoder, schema): (Box<dyn Encoder>, _) = match self {
            Self::Csv {
                options,
                escape_formulas,
            } => {
                let (codec, level) = (options.compression, options.compression_level);
                let stream = Stream::compressed(sink, codec, level)?;
                let csv = Csv::new(stream, &schema, options, *escape_formulas)?;
                (Box::new(csv), schema)
            }
            Self::Json(options) => {
                let (codec, level) = (options.compression, options.compression_level);
                let stream = Stream::compressed(sink, codec, level)?;
                (Box::new(JsonLines::new(stream)), schema)
            }
            Self::Arrow { is_stream, codec } => {
                let ipc = Ipc::new(Stream::plain(sink), &schema, *is_stream, *codec)?;
                (Box::new(ipc), schema)
            }
            Self::Parquet(options) => {
                let parquet = Parquet::new(Stream::plain(sink), &schema, options, scratch)?;
                (Box::new(parquet), for_file(&schema, parquet::stored_type))
            }
        };
        Ok(Box::new(Converting { encoder, schema }))
    }
}
