//! The rows to compute over: made up, or read from a Parquet file.

use std::error::Error;
use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

pub type Batches = Box<dyn Iterator<Item = spillring_operators::Result<RecordBatch>> + Send>;

pub struct Input {
    pub schema: SchemaRef,
    pub rows: usize,
    pub bytes: usize,
    /// Parts that can be read side by side.
    pub parts: Vec<Batches>,
}

const SAMPLE_BATCHES: usize = 1500;
const SAMPLE_BATCH_ROWS: usize = 8192;
const SAMPLE_ROW_BYTES: usize = 56;

/// Trades with a time, a price, an id and a reference, in no order.
pub fn sample(parts: usize) -> Input {
    let part = |first| {
        Box::new(
            (first..SAMPLE_BATCHES)
                .step_by(parts)
                .map(|n| Ok(trades(n))),
        ) as _
    };
    let rows = SAMPLE_BATCHES * SAMPLE_BATCH_ROWS;
    let parts = (0..parts).map(part).collect();
    Input {
        schema: trades(0).schema(),
        rows,
        bytes: rows * SAMPLE_ROW_BYTES,
        parts,
    }
}

fn trades(batch: usize) -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(batch as u64);
    let ids = (0..SAMPLE_BATCH_ROWS).map(|row| (batch * SAMPLE_BATCH_ROWS + row) as i64);
    let times: Int64Array = ids.clone().map(|_| rng.i64(0..86_400_000_000)).collect();
    let prices: Float64Array = ids.clone().map(|_| 100.0 + rng.f64()).collect();
    let references =
        StringArray::from_iter_values(ids.clone().map(|_| format!("{:032x}", rng.u128(..))));
    let columns: [(&str, ArrayRef); 4] = [
        ("time", Arc::new(times)),
        ("price", Arc::new(prices)),
        ("id", Arc::new(ids.collect::<Int64Array>())),
        ("reference", Arc::new(references)),
    ];
    RecordBatch::try_from_iter(columns).expect("the columns are of one length")
}

pub fn parquet(path: &str, parts: usize) -> Result<Input, Box<dyn Error>> {
    let open = || -> Result<_, Box<dyn Error>> {
        Ok(ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?)
    };
    let file = open()?;
    let groups = file.metadata().row_groups();
    let rows: usize = groups.iter().map(|group| group.num_rows() as usize).sum();
    let bytes: usize = groups
        .iter()
        .map(|group| group.total_byte_size() as usize)
        .sum();
    let batch_rows = ((256 << 10) * rows / bytes.max(1)).clamp(1, 8192);
    let part = |first| -> Result<Batches, Box<dyn Error>> {
        let own_groups = (first..groups.len()).step_by(parts).collect();
        let reader = open()?
            .with_row_groups(own_groups)
            .with_batch_size(batch_rows)
            .build()?;
        Ok(Box::new(reader.map(|batch| Ok(batch?))))
    };
    let parts = (0..parts).map(part).collect::<Result<_, _>>()?;
    Ok(Input {
        schema: file.schema().clone(),
        rows,
        bytes,
        parts,
    })
}
