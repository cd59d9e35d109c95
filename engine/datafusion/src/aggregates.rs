//! Declares the aggregates that we add to DataFusion's. Only our operators compute them.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    MinBy,
    MaxBy,
    Mode,
    PercentileDisc,
    CountIf,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Added {
    kind: Kind,
    name: &'static str,
    aliases: Vec<String>,
    signature: Signature,
}

pub(crate) fn added() -> Vec<Arc<AggregateUDF>> {
    let declare = |(kind, name, aliases): (Kind, &'static str, &[&str])| {
        Arc::new(AggregateUDF::from(Added {
            kind,
            name,
            aliases: aliases.iter().map(ToString::to_string).collect(),
            signature: Signature::user_defined(Volatility::Immutable),
        }))
    };
    let all: [(_, _, &[&str]); _] = [
        (Kind::MinBy, "min_by", &["arg_min", "argmin"]),
        (Kind::MaxBy, "max_by", &["arg_max", "argmax"]),
        (Kind::Mode, "mode", &[]),
        (Kind::PercentileDisc, "percentile_disc", &["quantile_disc"]),
        (Kind::CountIf, "count_if", &["countif"]),
    ];
    all.map(declare).into()
}

impl AggregateUDFImpl for Added {
    fn name(&self) -> &str {
        self.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let plain = |data_type: &DataType| match data_type {
            DataType::Dictionary(_, values) => (**values).clone(),
            other => other.clone(),
        };
        match (self.kind, arguments) {
            (Kind::MinBy | Kind::MaxBy, [_, _]) | (Kind::Mode, [_]) => {
                Ok(arguments.iter().map(plain).collect())
            }
            (Kind::PercentileDisc, [value, fraction]) if fraction.is_numeric() => {
                Ok(vec![plain(value), DataType::Float64])
            }
            (Kind::CountIf, [DataType::Boolean | DataType::Null]) => Ok(vec![DataType::Boolean]),
            (kind, _) => {
                let expected = match kind {
                    Kind::MinBy | Kind::MaxBy => "a value and a key",
                    Kind::Mode => "one value",
                    Kind::PercentileDisc => "a value and a fraction",
                    Kind::CountIf => "one condition",
                };
                plan_err!("{} takes {expected}", self.name)
            }
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self.kind {
            Kind::CountIf => DataType::Int64,
            _ => arguments[0].clone(),
        })
    }

    fn is_nullable(&self) -> bool {
        self.kind != Kind::CountIf
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        match self.kind {
            Kind::CountIf => Ok(0_i64.into()),
            _ => data_type.try_into(),
        }
    }

    fn supports_within_group_clause(&self) -> bool {
        matches!(self.kind, Kind::Mode | Kind::PercentileDisc)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.kind {
            Kind::PercentileDisc => plan_err!("the fraction of a percentile must be a constant"),
            _ => not_impl_err!("{} cannot be computed in this form", self.name),
        }
    }
}
