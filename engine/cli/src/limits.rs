//! The limits past which input is refused. `docs/command.md` states them.

/// The longest row of a CSV or JSON file, and so the longest value.
pub(crate) const ROW_BYTES: usize = 32 << 20;

/// The most columns of a table: as many as a spreadsheet has.
pub(crate) const COLUMNS: usize = 16_384;

/// The deepest nesting of arrays and objects in JSON.
pub(crate) const JSON_DEPTH: usize = 32;

/// The most keys of a JSON object that becomes a struct although each row has few of them.
pub(crate) const JSON_SPARSE_KEYS: usize = 1_000;

/// The longest script.
pub(crate) const SQL_BYTES: usize = 16 << 20;
