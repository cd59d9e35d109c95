//! Decodes one row group, page by page.
//!
//! `group` applies the scan's predicates, and asks each `column` for a `selection` of rows. Flat
//! columns in the usual encodings have the decoder in `flat`, which skips what is not selected and
//! can end a batch at any value. All others go through the `parquet` crate's, in `general`.

mod batch_size;
mod buffers;
mod chunks;
mod column;
mod dictionary;
mod fixed;
mod flat;
mod general;
mod group;
mod header;
mod levels;
mod pages;
mod rle;
mod selection;
mod snappy;
mod splitter;
mod text;
mod truth_table;

pub(super) use batch_size::BatchSize;
pub(super) use buffers::Buffers;
pub(super) use fixed::FixedWidth;
pub(super) use group::GroupDecoder;
