//! The form of a block on disk.
//!
//! A compressed block is a sequence of chunks that are packed one by one, then padding, then each
//! chunk's packed length. No chunk is packed longer than it was. So the block can be read into the
//! front of its own frame and unpacked there from the last chunk to the first, and a read needs no
//! memory but the frame and a copy of one packed chunk.

use crate::pages::padded;

const CHUNK_BYTES: usize = 64 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();
const ZSTD_LEVEL: i32 = 1;

/// A compression format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Lz4,
    Zstd,
}

/// What a Zstandard context takes at this level and chunk size, rounded up.
pub(crate) const ZSTD_CONTEXT_BYTES: usize = 320 << 10;

/// The output buffer that packing needs beyond what it has filled, for a block of `len` bytes.
pub(crate) fn workspace_bytes(len: usize) -> usize {
    padded(lz4_flex::block::get_maximum_output_size(
        len.min(CHUNK_BYTES),
    ))
}

/// Packs blocks straight into the caller's buffer.
#[derive(Default)]
pub(super) struct Packer {
    pub(super) zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Packer {
    /// Packs the block into the front of `output`, and returns the length in whole pages. Returns
    /// `None` if that saves no page, or `output` runs out.
    pub(super) fn pack(&mut self, codec: Codec, block: &[u8], output: &mut [u8]) -> Option<usize> {
        let mut lengths = Vec::new();
        let mut end = 0;
        for chunk in block.chunks(CHUNK_BYTES) {
            let room = lz4_flex::block::get_maximum_output_size(chunk.len());
            let len = self.pack_chunk(codec, chunk, output.get_mut(end..end + room)?);
            lengths.extend((len as u32).to_le_bytes());
            end += len;
        }
        let packed_bytes = Some(padded(end + lengths.len())).filter(|&len| len < block.len())?;
        let rest = output.get_mut(end..packed_bytes)?;
        let (padding, trailer) = rest.split_at_mut(rest.len() - lengths.len());
        padding.fill(0);
        trailer.copy_from_slice(&lengths);
        Some(packed_bytes)
    }

    /// Puts the chunk at the front of `output`, and returns its length there.
    fn pack_chunk(&mut self, codec: Codec, chunk: &[u8], output: &mut [u8]) -> usize {
        let len = match codec {
            Codec::Lz4 => lz4_flex::block::compress_into(chunk, output).ok(),
            Codec::Zstd => {
                if self.zstd.is_none() {
                    self.zstd = zstd::bulk::Compressor::new(ZSTD_LEVEL).ok();
                }
                self.zstd
                    .as_mut()
                    .and_then(|zstd| zstd.compress_to_buffer(chunk, output).ok())
            }
        };
        len.filter(|&len| len < chunk.len()).unwrap_or_else(|| {
            output[..chunk.len()].copy_from_slice(chunk);
            chunk.len()
        })
    }
}

impl Codec {
    /// Unpacks the first `packed_bytes` of `frame` over all of it. `None` if they are malformed.
    pub(crate) fn unpack_in_place(self, frame: &mut [u8], packed_bytes: usize) -> Option<()> {
        let trailer = packed_bytes.checked_sub(frame.len().div_ceil(CHUNK_BYTES) * LENGTH_BYTES)?;
        let (lengths, _) = frame
            .get(trailer..packed_bytes)?
            .as_chunks::<LENGTH_BYTES>();
        let lengths: Vec<usize> = lengths
            .iter()
            .map(|&len| u32::from_le_bytes(len) as usize)
            .collect();
        let mut end: usize = lengths.iter().sum();
        for (index, len) in lengths.into_iter().enumerate().rev() {
            let packed = frame.get(end - len..end)?.to_vec();
            let chunk = frame.chunks_mut(CHUNK_BYTES).nth(index)?;
            (self.unpack_chunk(&packed, chunk)? == chunk.len()).then_some(())?;
            end -= len;
        }
        Some(())
    }

    fn unpack_chunk(self, packed: &[u8], chunk: &mut [u8]) -> Option<usize> {
        if packed.len() == chunk.len() {
            chunk.copy_from_slice(packed);
            return Some(chunk.len());
        }
        match self {
            Self::Lz4 => lz4_flex::block::decompress_into(packed, chunk).ok(),
            Self::Zstd => zstd::bulk::decompress_to_buffer(packed, chunk).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mix_of_dense_and_sparse_chunks_unpacks_in_place() {
        let seed = 11;
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut packer = Packer::default();
        for (codec, dense_chunks) in [Codec::Lz4, Codec::Zstd]
            .into_iter()
            .flat_map(|codec| (0..8).map(move |mask| (codec, mask)))
        {
            let mut block = vec![3; 2 * CHUNK_BYTES + (40 << 10)];
            for (index, chunk) in block.chunks_mut(CHUNK_BYTES).enumerate() {
                if dense_chunks >> index & 1 == 1 {
                    random.fill(chunk);
                }
            }
            let mut frame = vec![0xEE; 2 * block.len()];
            let packed = packer.pack(codec, &block, &mut frame);
            assert_eq!(packed.is_none(), dense_chunks == 7);
            if let Some(packed_bytes) = packed {
                frame.truncate(block.len());
                codec.unpack_in_place(&mut frame, packed_bytes).unwrap();
                assert!(frame == block, "{codec:?}, dense chunks {dense_chunks:03b}");
            }
        }
    }

    #[test]
    fn a_zstd_context_takes_no_more_than_is_counted_for_it() {
        let mut packer = Packer::default();
        packer.pack(Codec::Zstd, &[7; CHUNK_BYTES], &mut [0; 2 * CHUNK_BYTES]);
        let bytes = packer.zstd.unwrap().context_mut().sizeof();
        assert!(bytes <= ZSTD_CONTEXT_BYTES, "{bytes}");
    }
}
