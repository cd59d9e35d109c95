//! The memory and the spill files of one partition of a piecewise operator.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::pieces::{Batches, Division, Input, Piece, Size};
use crate::host::memory::FLOOR_BYTES;
use crate::host::{Plan, batch_size, derive, limit_bytes};

const FEWEST_PIECES: usize = 16;
const MOST_PIECES: usize = 64;
/// Each piece being written should have this much memory, or its last block is evicted unfilled.
const WRITER_BYTES: usize = 128 << 10;

pub(super) struct Workspace {
    name: String,
    context: Arc<TaskContext>,
    spills: SpillMetrics,
}

/// The memory that the pool gave for a hash table, and whether the table will fit in it.
pub(super) struct Grant {
    reservation: MemoryReservation,
    pub suffices: bool,
}

impl Workspace {
    pub fn new(name: &str, context: Arc<TaskContext>, spills: SpillMetrics) -> Self {
        Self {
            name: name.to_owned(),
            context,
            spills,
        }
    }

    /// Holds as much of the input as there is memory to make a table of.
    pub async fn hold(&self, input: &mut Input, table_bytes: fn(Size) -> usize) -> Result<Grant> {
        let consumer = MemoryConsumer::new(&self.name).with_can_spill(true);
        let reservation = consumer.register(self.context.memory_pool());
        let suffices = input
            .hold(|size| reservation.try_resize(table_bytes(size)).is_ok())
            .await?;
        Ok(Grant {
            reservation,
            suffices,
        })
    }

    /// Plans pieces that should each fit in a grant like this one, which did not suffice.
    pub fn division(&self, grant: &Grant, table_bytes: Option<usize>, level: u32) -> Division {
        let granted = grant.reservation.size().max(FLOOR_BYTES);
        let affordable = (granted / WRITER_BYTES).clamp(FEWEST_PIECES, MOST_PIECES);
        let needed = table_bytes.map(|bytes| (bytes + bytes / 2).div_ceil(granted).max(2));
        Division {
            count: affordable.min(needed.unwrap_or(MOST_PIECES)),
            level,
            batch_bytes: self.batch().bytes,
        }
    }

    pub async fn divide(
        &self,
        input: Input,
        keys: &[Arc<dyn PhysicalExpr>],
        division: Division,
    ) -> Result<Vec<Piece>> {
        let schema = Arc::clone(&input.schema);
        let spills = SpillManager::new(self.context.runtime_env(), self.spills.clone(), schema);
        input.divide(keys, division, spills).await
    }

    /// The size in which to read pieces.
    pub fn batch(&self) -> Size {
        Size {
            rows: self.context.session_config().batch_size(),
            bytes: batch_size::bytes(limit_bytes(&self.context.runtime_env())),
        }
    }

    /// Runs a stock operator over [`source`]s. It is refused no memory, so it neither spills nor
    /// fails, and what it takes beyond the grant is a debt.
    pub fn run(&self, operator: &Plan, grant: Grant) -> Result<Batches> {
        let mut env = self.context.runtime_env();
        Arc::make_mut(&mut env).memory_pool = Arc::new(Granted {
            granted_bytes: grant.reservation.size(),
            used_bytes: AtomicUsize::new(0),
            reservation: Mutex::new(grant.reservation),
        });
        let context = Arc::new(derive(
            &self.context,
            self.context.session_config().clone(),
            env,
        ));
        let batches = operator.execute(0, Arc::clone(&context))?;
        // The grant lasts as long as the stream, whatever the operator keeps.
        Ok(batches.inspect(move |_| _ = &context).boxed())
    }
}

#[derive(Debug)]
struct Granted {
    granted_bytes: usize,
    used_bytes: AtomicUsize,
    reservation: Mutex<MemoryReservation>,
}

impl Granted {
    fn settle(&self) {
        let reservation = self.reservation.lock();
        reservation.resize(self.reserved().max(self.granted_bytes));
    }
}

impl MemoryPool for Granted {
    fn name(&self) -> &str {
        "granted"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.used_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.settle();
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.used_bytes.fetch_sub(bytes, Ordering::Relaxed);
        self.settle();
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.grow(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.used_bytes.load(Ordering::Relaxed)
    }
}

impl fmt::Display for Granted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A plan that yields the input, once.
pub(super) fn source(input: Input) -> Result<Plan> {
    let schema = Arc::clone(&input.schema);
    let once = Arc::new(Once {
        schema: Arc::clone(&schema),
        batches: Mutex::new(Some(input.into_batches())),
    });
    Ok(Arc::new(StreamingTableExec::try_new(
        schema,
        vec![once],
        None,
        [],
        false,
        None,
    )?))
}

struct Once {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter(self.batches.lock().take()).flatten();
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches,
        ))
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").finish_non_exhaustive()
    }
}
