//! DataFusion's spill files, as blocks: they reach a tier only if memory runs short, are written
//! behind and read ahead, and count against the tiers' capacities.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, TryStreamExt};
use spillring::Pool;
use spillring::collections::ByteStream;

/// Small, since an operator may write a hundred files at once, and each has a block half full.
pub(super) const BLOCK_BYTES: usize = 64 << 10;

pub(super) struct SpillFiles(pub Pool);

impl TempFileFactory for SpillFiles {
    fn create_temp_file(&self, _description: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(BlockFile(ByteStream::with_block_bytes(
            &self.0,
            BLOCK_BYTES,
        ))))
    }
}

#[derive(Clone)]
struct BlockFile(ByteStream);

impl SpillFile for BlockFile {
    fn size(&self) -> Option<u64> {
        Some(self.0.len())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        Ok(Box::pin(self.0.reader().map_err(external)))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for BlockFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl SpillWriter for BlockFile {
    fn finish(&mut self) -> Result<()> {
        self.0.finish();
        Ok(())
    }
}

fn external(error: spillring::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
