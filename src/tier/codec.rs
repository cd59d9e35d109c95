//! The form of a block on disk.
//!
//! A compressed block is a sequence of chunks that are packed one by one, then padding, then each
//! chunk's packed length. No chunk is packed longer than it was. So the block can be read into the
//! front of its own frame and unpacked there from the last chunk to the first, and a read needs no
//! memory but the frame and a copy of one packed chunk.

use spillring_io::AlignedBuf;

use crate::pages::padded;

const CHUNK_BYTES: usize = 256 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();
const ZSTD_LEVEL: i32 = 1;

/// A compression format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Lz4,
    Zstd,
}

/// CRC-32C, which the processor computes at the speed of memory.
pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Packs blocks, keeping its buffers from one to the next.
#[derive(Default)]
pub(super) struct Packer {
    /// Only ever grows, so that it is not zeroed again for each block.
    scratch: Vec<u8>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Packer {
    /// The block as whole pages, if they come to at most `limit_bytes`.
    pub(super) fn pack(
        &mut self,
        codec: Codec,
        block: &[u8],
        limit_bytes: usize,
    ) -> Option<AlignedBuf> {
        let mut lengths = Vec::new();
        let mut end = 0;
        for chunk in block.chunks(CHUNK_BYTES) {
            let len = self.pack_chunk(codec, chunk, end);
            lengths.extend((len as u32).to_le_bytes());
            end += len;
            if padded(end + lengths.len()) > limit_bytes {
                return None;
            }
        }
        let mut packed = AlignedBuf::zeroed(padded(end + lengths.len()));
        packed[..end].copy_from_slice(&self.scratch[..end]);
        let trailer = packed.len() - lengths.len();
        packed[trailer..].copy_from_slice(&lengths);
        Some(packed)
    }

    /// Puts the chunk in the scratch buffer at `start`, and returns its length there.
    fn pack_chunk(&mut self, codec: Codec, chunk: &[u8], start: usize) -> usize {
        let end = start + lz4_flex::block::get_maximum_output_size(chunk.len());
        if self.scratch.len() < end {
            self.scratch.resize(end, 0);
        }
        let output = &mut self.scratch[start..end];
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
            let packed = packer.pack(codec, &block, block.len() - 4096);
            assert_eq!(packed.is_none(), dense_chunks == 7);
            if let Some(packed) = packed {
                let mut frame = vec![0xEE; block.len()];
                frame[..packed.len()].copy_from_slice(&packed);
                codec.unpack_in_place(&mut frame, packed.len()).unwrap();
                assert!(frame == block, "{codec:?}, dense chunks {dense_chunks:03b}");
            }
        }
    }
}
