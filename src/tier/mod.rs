//! Where a block lives on disk, and in what form.

mod codec;
mod compress;
mod extent;
mod files;
mod placement;
mod reuse;
mod seal;
mod settings;
mod space;
mod storage;

pub(crate) use codec::{Codec, ZSTD_CONTEXT_BYTES, workspace_bytes};
pub(crate) use compress::{Backoff, Compressor};
pub(crate) use extent::{Extent, Stored};
pub(crate) use files::temporary_folder;
pub(crate) use placement::{MAX_FOLDERS, TierId};
pub(crate) use seal::{Digest, Seal};
pub use settings::{Compression, Tier};
pub(crate) use storage::Storage;
