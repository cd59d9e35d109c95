//! Gives each partition of a window a number, which is the index of its state.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion::common::{HashMap, Result};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

/// Dense numbering looks up an integer without this many of its low bits.
const LOW_BITS: u32 = 8;
/// A hash table of this many keys is small enough to be fast.
const FEW_KEYS: usize = 1024;

pub(super) struct Numbering {
    /// The columns of the keys.
    pub keys: Vec<usize>,
    method: Method,
    numbers: Vec<usize>,
}

enum Method {
    /// There is no `PARTITION BY`.
    Single,
    /// A hash table holds each key.
    Hashed(Box<dyn GroupValues>),
    /// A hash table holds each range of 256 integers that has a key, and all integers of that range
    /// get numbers. Keys that lie close together thus take no memory beside their states.
    Dense(Ranges),
}

/// Numbers ranges of keys. A direct-mapped cache spares the hashing of those that lie together.
struct Ranges {
    numbers: HashMap<i64, usize>,
    cache: Vec<(i64, usize)>,
}

impl Ranges {
    const CACHED: usize = 16 << 10;
    /// No key's range is as low as these.
    const NULLS: i64 = i64::MIN;
    const VACANT: i64 = i64::MIN + 1;

    fn new() -> Self {
        Self {
            numbers: HashMap::new(),
            cache: vec![(Self::VACANT, 0); Self::CACHED],
        }
    }

    #[inline]
    fn number_of(&mut self, range: i64) -> usize {
        let cached = &mut self.cache[range as usize % Self::CACHED];
        if cached.0 != range {
            let next = self.numbers.len();
            *cached = (range, *self.numbers.entry(range).or_insert(next));
        }
        cached.1
    }
}

impl Numbering {
    pub fn hashed(schema: &SchemaRef, keys: &[usize]) -> Result<Self> {
        let method = match keys {
            [] => Method::Single,
            _ => Method::Hashed(new_group_values(
                Arc::new(schema.project(keys)?),
                &GroupOrdering::None,
            )?),
        };
        Ok(Self::new(keys, method))
    }

    /// `None` unless there is one key, and it is a date or an integer that fits `Int64`.
    pub fn dense(schema: &SchemaRef, keys: &[usize]) -> Option<Self> {
        use DataType::*;
        let types: Vec<_> = keys
            .iter()
            .map(|&key| schema.field(key).data_type())
            .collect();
        let [Int32 | Int64 | UInt32 | Date32] = types[..] else {
            return None;
        };
        Some(Self::new(keys, Method::Dense(Ranges::new())))
    }

    fn new(keys: &[usize], method: Method) -> Self {
        Self {
            keys: keys.to_vec(),
            method,
            numbers: Vec::new(),
        }
    }

    pub fn is_dense(&self) -> bool {
        matches!(self.method, Method::Dense(_))
    }

    /// Whether the integer keys of `batch` are mostly distinct, and span less than `span`.
    pub fn finds_many_within(&self, batch: &RecordBatch, span: usize) -> Result<bool> {
        let keys = cast(batch.column(self.keys[0]), &DataType::Int64)?;
        let mut keys = Vec::from_iter(keys.as_primitive::<Int64Type>().iter().flatten());
        keys.sort_unstable();
        keys.dedup();
        Ok(keys.len() > FEW_KEYS.max(batch.num_rows() / 2)
            && keys[0].abs_diff(keys[keys.len() - 1]) < span as u64)
    }

    /// Finds or adds the partition of each row.
    pub fn look_up(&mut self, batch: &RecordBatch) -> Result<()> {
        let numbers = &mut self.numbers;
        match &mut self.method {
            Method::Single => numbers.resize(batch.num_rows(), 0),
            Method::Hashed(seen) => seen.intern(batch.project(&self.keys)?.columns(), numbers)?,
            Method::Dense(seen) => {
                let keys = cast(batch.column(self.keys[0]), &DataType::Int64)?;
                let keys = keys.as_primitive::<Int64Type>();
                let mut number = |key: Option<i64>| {
                    let range = seen.number_of(key.map_or(Ranges::NULLS, |key| key >> LOW_BITS));
                    range << LOW_BITS | usize::from(key.unwrap_or(0) as u8)
                };
                numbers.clear();
                match keys.nulls() {
                    None => numbers.extend(keys.values().iter().map(|&key| number(Some(key)))),
                    Some(_) => numbers.extend(keys.iter().map(number)),
                }
            }
        }
        Ok(())
    }

    /// The numbers of the rows that were last looked up.
    pub fn numbers(&self) -> &[usize] {
        &self.numbers
    }

    /// All numbers are below this.
    pub fn count(&self) -> usize {
        match &self.method {
            Method::Single => 1,
            Method::Hashed(seen) => seen.len(),
            Method::Dense(seen) => seen.numbers.len() << LOW_BITS,
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.method {
            Method::Single => 0,
            Method::Hashed(seen) => seen.size(),
            Method::Dense(seen) => seen.numbers.allocation_size(),
        }
    }
}
