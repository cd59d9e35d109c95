//! Puts fragments on the wire, and leaves every other node to the codec that was there before.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::DefaultLogicalExtensionCodec;
use datafusion_proto::logical_plan::from_proto::{parse_exprs, parse_sorts};
use datafusion_proto::logical_plan::to_proto::{serialize_exprs, serialize_sorts};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf;
use prost::Message;

use crate::attempt;
use crate::exec::{FragmentExec, Plan};
use crate::fragment::Fragment;
use crate::runner::FragmentRunner;

/// No protocol buffer starts with a zero byte.
const MAGIC: &[u8] = b"\0spillring";

/// A window if it has calls, and otherwise a sort.
#[derive(Message)]
struct Wire {
    #[prost(message, required, tag = "1")]
    schema: protobuf::Schema,
    #[prost(message, repeated, tag = "2")]
    calls: Vec<protobuf::LogicalExprNode>,
    #[prost(message, repeated, tag = "3")]
    keys: Vec<protobuf::SortExprNode>,
    #[prost(uint64, optional, tag = "4")]
    fetch: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Codec {
    inner: Arc<dyn PhysicalExtensionCodec>,
    runner: Option<Arc<FragmentRunner>>,
}

impl Codec {
    pub fn install(
        slot: &mut Option<Arc<dyn PhysicalExtensionCodec>>,
        runner: Option<Arc<FragmentRunner>>,
    ) {
        let inner = slot
            .take()
            .unwrap_or_else(|| Arc::new(BallistaPhysicalExtensionCodec::default()));
        *slot = Some(Arc::new(Self { inner, runner }));
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        buf: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(exec) = node.downcast_ref::<FragmentExec>() else {
            return self.inner.try_encode(node, buf, converter);
        };
        let mut wire = Wire {
            schema: exec.schema().as_ref().try_into()?,
            ..Wire::default()
        };
        match &exec.fragment {
            Fragment::Window { calls } => {
                wire.calls = serialize_exprs(calls, &DefaultLogicalExtensionCodec {})?
            }
            Fragment::Sort { keys, fetch } => {
                wire.keys = serialize_sorts(keys, &DefaultLogicalExtensionCodec {})?;
                wire.fetch = fetch.map(|rows| rows as u64);
            }
        }
        buf.extend([MAGIC, &wire.encode_to_vec()].concat());
        Ok(())
    }

    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let (Some(bytes), [input]) = (buf.strip_prefix(MAGIC), inputs) else {
            let plan = self.inner.try_decode(buf, inputs, context, converter)?;
            return Ok(if self.runner.is_some() {
                attempt::guard(plan)
            } else {
                plan
            });
        };
        let wire = Wire::decode(bytes)
            .map_err(|cause| internal_datafusion_err!("a fragment is damaged: {cause}"))?;
        let fragment = if wire.calls.is_empty() {
            let keys = parse_sorts(&wire.keys, context, &DefaultLogicalExtensionCodec {})?;
            Fragment::Sort {
                keys,
                fetch: wire.fetch.map(|rows| rows as usize),
            }
        } else {
            Fragment::Window {
                calls: parse_exprs(&wire.calls, context, &DefaultLogicalExtensionCodec {})?,
            }
        };
        let schema = Arc::new(Schema::try_from(&wire.schema)?);
        Ok(Arc::new(
            FragmentExec::new(fragment, input.clone(), schema).on(self.runner.clone()),
        ))
    }

    fn try_encode_udf(&self, function: &ScalarUDF, buf: &mut Vec<u8>) -> Result<()> {
        self.inner.try_encode_udf(function, buf)
    }

    fn try_decode_udf(&self, name: &str, buf: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.inner.try_decode_udf(name, buf)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, buf: &mut Vec<u8>) -> Result<()> {
        self.inner.try_encode_udaf(function, buf)
    }

    fn try_decode_udaf(&self, name: &str, buf: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.inner.try_decode_udaf(name, buf)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, buf: &mut Vec<u8>) -> Result<()> {
        self.inner.try_encode_udwf(function, buf)
    }

    fn try_decode_udwf(&self, name: &str, buf: &[u8]) -> Result<Arc<WindowUDF>> {
        self.inner.try_decode_udwf(name, buf)
    }
}
