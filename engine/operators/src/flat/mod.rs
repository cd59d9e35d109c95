//! Flat columns: the form in which rows of any Arrow type lie in blocks.
//!
//! Every column is a sequence of byte strings with an optional validity byte each, so the code that
//! copies, gathers and orders rows is written once and not once a type.
//!
//! ```text
//! RecordBatch --Layout::flatten--> Columns --PageWriter--> pages (blocks)
//! RecordBatch <--Layout::restore-- Table <--append, Gather-- Columns (pinned pages)
//! ```

mod codec;
mod column;
mod gather;
mod layout;
mod merge;
mod page;
mod size;
mod table;
mod writer;

pub(crate) use codec::FlatBatch;
pub(crate) use column::{Column, Columns, Extents, View, warm};
pub(crate) use gather::{Gather, Lookup, Positions};
pub(crate) use layout::Layout;
pub(crate) use page::{PAGE_ROWS, Page, StoredPage};
pub(crate) use size::flat_bytes;
pub(crate) use table::Table;
pub(crate) use writer::PageWriter;
