//! Writes results to files in bounded memory, for `COPY` and for the command's `--output`.
//!
//! A [`Format`] opens an [`Encoder`], which turns batches into bytes. A [`Destination`] takes the
//! bytes of one file or of many, and shows them only when it is committed: `file` and `folder` on
//! a file system, `upload` in an object store. `copy` plans the statement, `sink` runs it, and
//! `hive` names the folders of `PARTITIONED BY`.

mod columns;
mod copy;
mod csv;
mod destination;
mod encoder;
mod extensions;
mod file;
mod folder;
mod format;
mod hive;
mod ipc;
mod json;
mod parquet;
mod sink;
mod upload;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;

pub use columns::with_uuids_as_text;
pub use destination::{Destination, remove_pending_files};
pub use encoder::{Encoder, Sink, Written, describe};
pub use file::{PendingFile, descriptor_path};
pub use format::Format;
pub use upload::PendingObjects;

/// Puts `COPY` on these writers, and lets it tell a format from every extension that they know.
pub(crate) fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let planner = builder.query_planner();
    *planner = planner
        .take()
        .map(|inner| Arc::new(copy::CopyPlanner(inner)) as _);
    extensions::register(builder.file_formats().get_or_insert_default());
    builder
}
