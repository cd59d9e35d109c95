//! Reads a file's footer, and checks what the rest of the scan relies on.

use parquet::errors::Result;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
};

use super::error::corrupt;
use super::source::Source;
use super::thrift::{Kind, Thrift};

/// How deeply a column's groups may nest. A struct is one group, and a list or a map is two.
const MAX_SCHEMA_DEPTH: usize = 64;

pub(super) fn read(source: &Source) -> Result<ParquetMetaData> {
    let file = source.open()?;
    let too_short = || corrupt("it is truncated, or no Parquet file");
    let end = file.len().checked_sub(FOOTER_SIZE as u64);
    let end = end.ok_or_else(too_short)?;
    let tail = file.slice(end, FOOTER_SIZE as u64)?.into_bytes()?;
    let tail = FooterTail::try_from(&tail[..]).map_err(|_| too_short())?;
    if tail.is_encrypted_footer() {
        return Err(corrupt("it is encrypted"));
    }
    let len = tail.metadata_length() as u64;
    let start = end.checked_sub(len).ok_or_else(too_short)?;
    let bytes = file.slice(start, len)?.into_bytes()?;
    check_depth(&bytes)?;
    let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
    let footer = ParquetMetaDataReader::decode_metadata_with_options(&bytes, Some(&options))?;
    check_extents(&footer, source.len())?;
    Ok(footer)
}

/// The schema is field 2 of the footer. It lists its tree in preorder, and field 5 of each node is
/// the number of its children.
fn check_depth(footer: &[u8]) -> Result<()> {
    let (mut thrift, mut previous) = (Thrift(footer), 0);
    loop {
        match thrift.field(previous)? {
            Some((2, Kind::LIST)) => break,
            Some((number, kind)) => (previous, ()) = (number, thrift.skip(kind)?),
            None => return Ok(()),
        }
    }
    // For each open group, how many of its children are still to come.
    let mut open: Vec<i32> = Vec::new();
    for _ in 0..thrift.list()?.0 {
        while open.pop_if(|left| *left == 0).is_some() {}
        if let Some(left) = open.last_mut() {
            *left -= 1;
        }
        thrift.fields(|thrift, number, kind| {
            let is_count = (number, kind) == (5, Kind::I32);
            if is_count {
                open.extend(Some(thrift.i32()?).filter(|children| *children > 0));
            }
            Ok(is_count)
        })?;
        if open.len() > 1 + MAX_SCHEMA_DEPTH {
            return Err(corrupt(format!(
                "a column is nested more deeply than the limit of {MAX_SCHEMA_DEPTH} levels"
            )));
        }
    }
    Ok(())
}

fn check_extents(footer: &ParquetMetaData, file_bytes: u64) -> Result<()> {
    let inside = |chunk: &ColumnChunkMetaData| {
        let start = chunk.dictionary_page_offset();
        let start = u64::try_from(start.unwrap_or(chunk.data_page_offset()));
        match (start, u64::try_from(chunk.compressed_size())) {
            (Ok(start), Ok(len)) => start + len <= file_bytes,
            _ => false,
        }
    };
    let mut rows = Some(0_i64);
    for (index, group) in footer.row_groups().iter().enumerate() {
        if group.num_rows() < 0 || !group.columns().iter().all(inside) {
            return Err(corrupt(format!("row group {index} lies outside the file")));
        }
        rows = rows.and_then(|rows| rows.checked_add(group.num_rows()));
    }
    rows.map(drop)
        .ok_or_else(|| corrupt("its row count is out of range"))
}
