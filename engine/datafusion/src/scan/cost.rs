//! Estimates from a footer how much memory it takes to read a column chunk.

use parquet::basic::{Compression, PageType, Type};
use parquet::file::metadata::ColumnChunkMetaData;

/// The size at which nearly all writers end a page.
const USUAL_PAGE_BYTES: usize = 1 << 20;
/// A larger page is decompressed as a stream.
pub(super) const HUGE_PAGE_BYTES: usize = 2 * USUAL_PAGE_BYTES;
/// What a column's decoder holds beside its pages.
const DECODER_BYTES: usize = 4 << 10;
/// What a Zstandard stream holds at the usual levels.
const ZSTD_WINDOW_BYTES: usize = 2 << 20;

/// The size of a chunk's values as Arrow arrays. `width` is that of a flat column's values.
pub(super) fn decoded_bytes(chunk: &ColumnChunkMetaData, width: Option<usize>) -> usize {
    let values = size(chunk.num_values());
    let is_nested = chunk.column_path().parts().len() > 1;
    let overhead = if is_nested { 12 } else { 4 };
    match (width, chunk.column_type()) {
        (Some(width), _) => values * width,
        (None, Type::BYTE_ARRAY) => values * overhead + text_bytes(chunk),
        (None, Type::FIXED_LEN_BYTE_ARRAY) => {
            values.saturating_mul(size(chunk.column_descr().type_length().into()).max(16))
        }
        (None, _) => values * overhead,
    }
}

/// Older writers do not state the size of text that a dictionary has shrunk. Its least and
/// greatest values are then the only sample.
fn text_bytes(chunk: &ColumnChunkMetaData) -> usize {
    if let Some(stated) = chunk.unencoded_byte_array_data_bytes() {
        return size(stated);
    }
    let sample = chunk.statistics().and_then(|found| {
        let value_bytes = (found.min_bytes_opt()?.len() + found.max_bytes_opt()?.len()) / 2;
        Some(chunk.num_values().saturating_mul(value_bytes as i64))
    });
    size(chunk.uncompressed_size().max(sample.unwrap_or(0)))
}

/// What an open reader of a chunk holds: a page, the dictionary, the decoder and its read-ahead.
pub(super) fn open_bytes(chunk: &ColumnChunkMetaData, read_ahead_bytes: usize) -> usize {
    let data_bytes = size(chunk.uncompressed_size()) - dictionary_bytes(chunk);
    let page = match (average_page_bytes(chunk), chunk.compression()) {
        (Some(_), Compression::ZSTD(_)) if is_split(chunk) => ZSTD_WINDOW_BYTES,
        (Some(bytes), _) if !is_split(chunk) => bytes,
        _ => data_bytes.min(USUAL_PAGE_BYTES),
    };
    let ahead = read_ahead_bytes.min(size(chunk.compressed_size()));
    dictionary_bytes(chunk) + page + DECODER_BYTES + ahead
}

fn dictionary_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let total = size(chunk.uncompressed_size());
    let start = chunk.dictionary_page_offset();
    let stored = start.map_or(0, |start| {
        size(chunk.data_page_offset().saturating_sub(start))
    });
    let expansion = total as f64 / size(chunk.compressed_size()).max(1) as f64;
    total.min((stored as f64 * expansion) as usize)
}

/// Of the data pages, if the writer has counted them.
fn average_page_bytes(chunk: &ColumnChunkMetaData) -> Option<usize> {
    let counts = chunk.page_encoding_stats()?.iter();
    let data = counts.filter(|pages| pages.page_type != PageType::DICTIONARY_PAGE);
    let pages = data.map(|pages| size(pages.count.into())).sum();
    (size(chunk.uncompressed_size()) - dictionary_bytes(chunk)).checked_div(pages)
}

/// Whether the scan can decompress this codec a part of a page at a time.
pub(super) fn is_streamed_codec(codec: Compression) -> bool {
    use Compression::{SNAPPY, UNCOMPRESSED, ZSTD};
    matches!(codec, UNCOMPRESSED | SNAPPY | ZSTD(_))
}

/// Whether the chunk's pages may be huge, and are of a kind that can be read in parts.
pub(super) fn is_split(chunk: &ColumnChunkMetaData) -> bool {
    let column = chunk.column_descr();
    average_page_bytes(chunk).unwrap_or(size(chunk.uncompressed_size())) > HUGE_PAGE_BYTES
        && is_streamed_codec(chunk.compression())
        && column.max_rep_level() == 0
        && column.max_def_level() <= 1
        && column.physical_type() != Type::BOOLEAN
}

/// A size from the footer, held to a range in which sums of such sizes cannot overflow.
fn size(stated: i64) -> usize {
    stated.clamp(0, 1 << 36) as usize
}
