//! Which ranks a percentile reads, and how it interpolates between their values.

use arrow::datatypes::{DataType, i256};

use crate::function::Function;
use crate::ordinal::{self, Ordinal, decimal_digits, value_type};
use crate::{Error, Result};

/// `median`, `percentile_cont` or `percentile_disc`.
#[derive(Clone, Debug)]
pub(crate) struct Percentile {
    /// Always one half where decimals are interpolated.
    fraction: f64,
    interpolates: bool,
    result_type: DataType,
}

impl Percentile {
    /// `None` if `function` is no percentile, or does not apply to `input`.
    pub fn new(function: &Function, input: &DataType) -> Result<Option<Self>> {
        let input = value_type(input);
        let float = match input {
            _ if input.is_floating() => Some(input.clone()),
            _ => (input.is_numeric() || input.is_null()).then_some(DataType::Float64),
        };
        let (fraction, interpolates, result_type) = match *function {
            Function::Median(_) if decimal_digits(input).is_some() => {
                (0.5, true, Some(input.clone()))
            }
            Function::Median(_) => (0.5, true, float),
            Function::PercentileCont { fraction, .. } => (fraction, true, float),
            Function::PercentileDisc { fraction, .. } => (fraction, false, Some(input.clone())),
            _ => return Ok(None),
        };
        if !(0.0..=1.0).contains(&fraction) {
            let message = format!("a percentile must be from 0 to 1, not {fraction}");
            return Err(Error::Invalid(message));
        }
        Ok(result_type.map(|result_type| Self {
            fraction,
            interpolates,
            result_type,
        }))
    }

    /// The type that values are cast to before they are ranked.
    pub fn result_type(&self) -> &DataType {
        &self.result_type
    }

    /// Whether a result can lie between two values.
    pub fn interpolates(&self) -> bool {
        self.interpolates
    }

    /// Among `count` values: the rank at or below the percentile, from 0, and how far it is from
    /// there to the next rank.
    pub fn position(&self, count: u64) -> (u64, f64) {
        if !self.interpolates {
            let rank = (self.fraction * count as f64).ceil() as u64;
            return (rank.saturating_sub(1), 0.0);
        }
        let position = self.fraction * count.saturating_sub(1) as f64;
        (position as u64, position.fract())
    }

    /// The value that lies `weight` of the way from `low` to `high`.
    pub fn between<K: Ordinal>(&self, low: K, high: K, weight: f64) -> K {
        if !self.result_type.is_floating() {
            return K::narrow((low.widen() + high.widen()) / i256::from(2));
        }
        let [low, high] = [low, high].map(|value| ordinal::to_float(value.to_i128() as i64));
        let value = match high - low {
            gap if gap.is_finite() => low + gap * weight,
            _ => low * (1.0 - weight) + high * weight,
        };
        K::from_i128(ordinal::from_float(value).into())
    }
}
