//! Blocks that do not compress, and a reader that checks them.

use spillring::{Block, Pool, Result};

const STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// A block whose first word is `index`.
pub fn noise_block(pool: &Pool, len: usize, index: usize) -> Result<Block> {
    let mut guard = pool.allocate_blocking(len)?;
    let mut word = index as u64;
    for cell in bytemuck::cast_slice_mut::<_, u64>(&mut guard) {
        *cell = word;
        word = word.wrapping_add(STEP);
    }
    Ok(guard.unpin())
}

/// Declares the order of the blocks, then reads every word of each and drops it.
pub fn read_back(blocks: Vec<Block>) -> Result<()> {
    blocks.iter().for_each(Block::prefetch);
    for (index, block) in blocks.into_iter().enumerate() {
        let guard = block.pin_blocking()?;
        let words: &[u64] = bytemuck::cast_slice(&guard);
        let count = words.len() as u64;
        let expected = (count * (count - 1) / 2)
            .wrapping_mul(STEP)
            .wrapping_add(count * index as u64);
        assert_eq!(
            words.iter().fold(0u64, |sum, &word| sum.wrapping_add(word)),
            expected
        );
    }
    Ok(())
}
