//! The options that row containers and byte streams share.

use crate::argument;
use crate::block::{Need, read_need};
use crate::status::Result;

/// The settings of a row container or a byte stream.
#[repr(C)]
pub struct ContainerOptions {
    /// The sizeof this struct.
    pub struct_size: usize,
    /// The size of its blocks. The default is 256 KiB, which is also the most for a stream. Smaller
    /// blocks suit scattered reads.
    pub block_bytes: usize,
    /// When its contents will be read. The default is no hint.
    pub need: Need,
}

/// The size of a block and the hint, where they are given.
///
/// # Safety
///
/// `host` must be NULL or point to options.
pub(crate) unsafe fn read_options(
    host: *const ContainerOptions,
) -> Result<(Option<usize>, Option<spillring::Need>)> {
    // SAFETY: the caller's contract.
    let options = unsafe { argument::options(host) }?;
    let block_bytes = Some(options.block_bytes).filter(|&bytes| bytes > 0);
    let need = Some(options.need).filter(|&need| need > 0);
    Ok((block_bytes, need.map(read_need).transpose()?))
}
