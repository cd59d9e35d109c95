//! Puts fragments on the wire, and leaves every other node to the codec that was there before.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use crate::exec::{FragmentExec, Plan};
use crate::runner::FragmentRunner;
use crate::shuffle::{self, Address};
use crate::{scan, wire};

/// No protocol buffer starts with a zero byte.
const MAGIC: &[u8] = b"\0spillring";

/// What the plans that an executor decodes run on.
#[derive(Debug)]
pub(crate) struct Executor {
    pub runner: Arc<FragmentRunner>,
    pub address: Address,
}

#[derive(Debug)]
pub(crate) struct Codec {
    inner: Arc<dyn PhysicalExtensionCodec>,
    /// `None` in the scheduler.
    executor: Option<Executor>,
}

impl Codec {
    pub fn install(slot: &mut Option<Arc<dyn PhysicalExtensionCodec>>, executor: Option<Executor>) {
        let inner = slot
            .take()
            .unwrap_or_else(|| Arc::new(BallistaPhysicalExtensionCodec::default()));
        *slot = Some(Arc::new(Self { inner, executor }));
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
        buf.extend([MAGIC, &wire::encode(exec)?].concat());
        Ok(())
    }

    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        // Every stage ends in a shuffle's writer, so every scan passes through here.
        let inputs = inputs.iter().cloned().map(|input| match self.executor {
            Some(_) => scan::adopt(input),
            None => Ok(input),
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let Some(bytes) = buf.strip_prefix(MAGIC) else {
            let plan = self.inner.try_decode(buf, &inputs, context, converter)?;
            return match &self.executor {
                Some(executor) => shuffle::adopt(plan, &executor.address),
                None => Ok(plan),
            };
        };
        let runner = self.executor.as_ref().map(|own| own.runner.clone());
        Ok(Arc::new(wire::decode(bytes, &inputs, context)?.on(runner)))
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
