//! Reconciles the column types of files with those of a table or an output.
//!
//! `unite` finds one schema for many files, `convert` brings a file's arrays to that schema, and
//! `flatbuffer` reads a stored Arrow schema that may hold types unknown to this version of Arrow.

mod convert;
mod flatbuffer;
mod types;
mod unite;

pub use convert::convert;
pub use flatbuffer::stored_columns;
pub(crate) use types::{INTERVAL_BYTES, leaf_types, widen};
pub use types::{map_leaves, plain};
pub use unite::{Caveat, CaveatKind, SchemaUnion, StoredColumn};
