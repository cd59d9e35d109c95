//! The protocol buffer of a fragment.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{NullEquality, Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion_proto::logical_plan::DefaultLogicalExtensionCodec;
use datafusion_proto::logical_plan::from_proto::{parse_exprs, parse_sorts};
use datafusion_proto::logical_plan::to_proto::{serialize_exprs, serialize_sorts};
use datafusion_proto::protobuf::{self, LogicalExprNode};
use prost::Message;

use crate::exec::{FragmentExec, Plan};
use crate::fragment::Fragment;

const CODEC: &DefaultLogicalExtensionCodec = &DefaultLogicalExtensionCodec {};

/// A join or an aggregate if it has that part, a window if it has calls, and otherwise a sort.
#[derive(Message)]
struct Wire {
    #[prost(message, required, tag = "1")]
    schema: protobuf::Schema,
    #[prost(message, repeated, tag = "2")]
    calls: Vec<LogicalExprNode>,
    #[prost(message, repeated, tag = "3")]
    keys: Vec<protobuf::SortExprNode>,
    #[prost(uint64, optional, tag = "4")]
    fetch: Option<u64>,
    #[prost(message, optional, tag = "5")]
    aggregate: Option<WireAggregate>,
    #[prost(message, optional, tag = "6")]
    join: Option<WireJoin>,
    #[prost(uint32, optional, tag = "7")]
    broadcast: Option<u32>,
}

#[derive(Message)]
struct WireAggregate {
    #[prost(message, repeated, tag = "1")]
    keys: Vec<LogicalExprNode>,
    #[prost(message, repeated, tag = "2")]
    outputs: Vec<LogicalExprNode>,
}

#[derive(Message)]
struct WireJoin {
    #[prost(enumeration = "protobuf::JoinType", tag = "1")]
    kind: i32,
    #[prost(message, repeated, tag = "2")]
    left_keys: Vec<LogicalExprNode>,
    #[prost(message, repeated, tag = "3")]
    right_keys: Vec<LogicalExprNode>,
    #[prost(message, optional, tag = "4")]
    filter: Option<LogicalExprNode>,
    #[prost(bool, tag = "5")]
    nulls_equal: bool,
    #[prost(bool, tag = "6")]
    null_aware: bool,
}

pub(crate) fn encode(exec: &FragmentExec) -> Result<Vec<u8>> {
    let mut wire = Wire {
        schema: exec.schema.as_ref().try_into()?,
        broadcast: exec.broadcast.map(|input| input as u32),
        ..Wire::default()
    };
    match &exec.fragment {
        Fragment::Window { calls } => wire.calls = serialize_exprs(calls, CODEC)?,
        Fragment::Sort { keys, fetch } => {
            wire.keys = serialize_sorts(keys, CODEC)?;
            wire.fetch = fetch.map(|rows| rows as u64);
        }
        Fragment::Aggregate {
            keys,
            calls,
            outputs,
        } => {
            wire.calls = serialize_exprs(calls, CODEC)?;
            wire.aggregate = Some(WireAggregate {
                keys: serialize_exprs(keys, CODEC)?,
                outputs: serialize_exprs(outputs, CODEC)?,
            });
        }
        Fragment::Join {
            kind,
            keys,
            filter,
            null_equality,
            null_aware,
        } => {
            wire.join = Some(WireJoin {
                kind: protobuf::JoinType::from(*kind).into(),
                left_keys: serialize_exprs(keys.iter().map(|key| &key.0), CODEC)?,
                right_keys: serialize_exprs(keys.iter().map(|key| &key.1), CODEC)?,
                filter: serialize_exprs(filter, CODEC)?.pop(),
                nulls_equal: *null_equality == NullEquality::NullEqualsNull,
                null_aware: *null_aware,
            });
        }
    }
    Ok(wire.encode_to_vec())
}

pub(crate) fn decode(bytes: &[u8], inputs: &[Plan], context: &TaskContext) -> Result<FragmentExec> {
    let wire = Wire::decode(bytes)
        .map_err(|cause| internal_datafusion_err!("a fragment is damaged: {cause}"))?;
    let parse = |nodes: &[LogicalExprNode]| -> Result<Vec<Expr>> {
        Ok(parse_exprs(nodes, context, CODEC)?)
    };
    let calls = parse(&wire.calls)?;
    let fragment = if let Some(join) = &wire.join {
        let (lefts, rights) = (parse(&join.left_keys)?, parse(&join.right_keys)?);
        Fragment::Join {
            kind: join.kind().into(),
            keys: lefts.into_iter().zip(rights).collect(),
            filter: parse(join.filter.as_slice())?.pop(),
            null_equality: match join.nulls_equal {
                true => NullEquality::NullEqualsNull,
                false => NullEquality::NullEqualsNothing,
            },
            null_aware: join.null_aware,
        }
    } else if let Some(aggregate) = &wire.aggregate {
        Fragment::Aggregate {
            keys: parse(&aggregate.keys)?,
            calls,
            outputs: parse(&aggregate.outputs)?,
        }
    } else if calls.is_empty() {
        Fragment::Sort {
            keys: parse_sorts(&wire.keys, context, CODEC)?,
            fetch: wire.fetch.map(|rows| rows as usize),
        }
    } else {
        Fragment::Window { calls }
    };
    let schema = Arc::new(Schema::try_from(&wire.schema)?);
    let broadcast = wire.broadcast.map(|input| input as usize);
    Ok(FragmentExec::new(
        fragment,
        inputs.to_vec(),
        broadcast,
        schema,
    ))
}
