//! The arithmetic of RANGE offsets: from a row's key to the least key at or past its edge.
//!
//! It is exact, and cannot overflow, because keys are held in integers wider than their type.

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit, i256};

use super::calendar::{Calendar, NANOS_PER_DAY};
use super::edge::{Direction, Side};
use crate::ordinal::{self, Ordinal, Wide, decimal_digits};
use crate::window::frame::Offset;
use crate::{Error, Result};

/// Keys here are ordinals, negated if the order descends, so they always ascend.
pub(super) trait Shift<K>: Send + 'static {
    fn target(&mut self, key: K) -> K;

    /// How far below one key's target a greater key's can be, if it can be below at all.
    fn slack(&self) -> Option<K> {
        None
    }
}

#[derive(Clone, Debug)]
pub(super) enum ShiftPlan {
    Linear(i128),
    WideLinear(i256),
    Float(FloatShift),
    Calendar(Calendar),
}

impl ShiftPlan {
    pub fn new(
        side: Side,
        direction: Direction,
        offset: Offset,
        key: &DataType,
        descending: bool,
    ) -> Result<Self> {
        let sign = if direction == Direction::Following {
            1
        } else {
            -1
        };
        let linear = |distance: Distance| Self::linear(distance.signed(direction, side), key);
        let mismatch = || {
            Error::Invalid(format!(
                "a RANGE frame over a key of type {key} cannot have the offset {}",
                offset.in_words()
            ))
        };
        Ok(match (key, offset) {
            (DataType::Null, _) => Self::Linear(0),
            (DataType::Interval(_), Offset::Interval(interval)) => {
                let packed = interval_ordinal(interval).widen();
                linear(Distance {
                    whole: packed,
                    has_fraction: false,
                })
            }
            (_, Offset::Interval(interval)) => {
                let tick_nanos = tick_nanos(key).ok_or_else(mismatch)?;
                let ticks =
                    |nanos| Distance::ratio(i256::from_i128(nanos), i256::from_i128(tick_nanos));
                let rest = ticks(interval.nanoseconds.into())
                    .signed(direction, side)
                    .as_i128();
                match Calendar::new(key, interval, sign, descending, tick_nanos, rest)? {
                    Some(calendar) => Self::Calendar(calendar),
                    None => linear(ticks(nominal_nanos(interval))),
                }
            }
            (DataType::Date32, _) => linear(offset.in_units(0)),
            (DataType::Date64, _) => linear(offset.in_units(0).times(86_400_000)),
            _ if key.is_floating() => Self::Float(FloatShift {
                distance: offset.to_float() * f64::from(sign),
                descending,
                side,
            }),
            _ if key.is_numeric() => {
                linear(offset.in_units(decimal_digits(key).map_or(0, |(_, scale)| scale)))
            }
            _ => return Err(mismatch()),
        })
    }

    /// [`Shift::target`], for an offset that changes too often to choose the shift's type once.
    pub fn target<K: Ordinal>(&mut self, key: K) -> K {
        match self {
            Self::Linear(distance) => key.plus(K::from_i128(*distance)),
            Self::WideLinear(distance) => key.plus(K::narrow(*distance)),
            Self::Float(shift) => K::from_i128(shift.target(key.to_i128())),
            Self::Calendar(shift) => K::from_i128(shift.target(key.to_i128())),
        }
    }

    fn linear(distance: i256, key: &DataType) -> Self {
        // A 38-digit key plus this still fits an i128.
        let reach = i256::from_i128(1 << 125);
        let within_reach = distance.clamp(-reach, reach);
        match key {
            DataType::Decimal256(..) | DataType::Interval(_) => Self::WideLinear(distance),
            DataType::Decimal128(..) if within_reach != distance => Self::WideLinear(distance),
            _ => Self::Linear(within_reach.as_i128()),
        }
    }
}

impl Shift<i128> for Calendar {
    fn target(&mut self, key: i128) -> i128 {
        self.shifted(key)
    }

    fn slack(&self) -> Option<i128> {
        Some(self.most_ticks_back())
    }
}

pub(super) struct Linear<K>(pub K);

impl<K: Ordinal> Shift<K> for Linear<K> {
    #[inline]
    fn target(&mut self, key: K) -> K {
        key.plus(self.0)
    }
}

#[derive(Clone, Debug)]
pub(super) struct FloatShift {
    /// Negative towards the start of the partition.
    distance: f64,
    descending: bool,
    side: Side,
}

impl Shift<i128> for FloatShift {
    #[inline]
    fn target(&mut self, key: i128) -> i128 {
        let sign = if self.descending { -1 } else { 1 };
        let value = ordinal::to_float(key as i64 * sign);
        let mut bound = value + self.distance * sign as f64;
        if bound.is_nan() && !value.is_nan() {
            // Infinity less infinity: such a bound admits every number.
            let reaches_up = (self.side == Side::End) != self.descending;
            bound = if reaches_up {
                f64::INFINITY
            } else {
                f64::NEG_INFINITY
            };
        }
        // Adding zero turns -0.0 into 0.0, as in the keys.
        i128::from(ordinal::from_float(bound + 0.0) * sign) + i128::from(self.side == Side::End)
    }
}

/// An offset in units of the key, rounded down.
struct Distance {
    whole: i256,
    has_fraction: bool,
}

impl Distance {
    /// Wider than the range of 76-digit keys, and narrow enough to add to one.
    const FARTHEST: i256 = i256::from_parts(0, 1 << 126);

    fn ratio(dividend: i256, divisor: i256) -> Self {
        let remainder = dividend % divisor;
        Self {
            whole: dividend / divisor - i256::from(i32::from(remainder.is_negative())),
            has_fraction: remainder != i256::ZERO,
        }
    }

    /// `digits` × 10^`exponent`.
    fn scaled(digits: i256, exponent: i32) -> Self {
        let power = i256::from(10).checked_pow(exponent.unsigned_abs());
        match power {
            Some(power) if exponent < 0 => Self::ratio(digits, power),
            _ if exponent < 0 || digits == i256::ZERO => Self::ratio(digits, i256::MAX),
            _ => Self {
                whole: power
                    .and_then(|power| digits.checked_mul(power))
                    .unwrap_or(i256::MAX),
                has_fraction: false,
            },
        }
    }

    /// In units that divide the present one, for keys that are whole in the present one.
    fn times(self, factor: i32) -> Self {
        let whole = self.whole.checked_mul(factor.into()).unwrap_or(i256::MAX);
        Self { whole, ..self }
    }

    /// What to add to a key to get the least key that is not before the edge.
    fn signed(self, direction: Direction, side: Side) -> i256 {
        let floor = self.whole.min(Self::FARTHEST);
        let ceiling = floor + i256::from(i32::from(self.has_fraction));
        match (direction, side) {
            (Direction::Preceding, Side::Start) => -floor,
            (Direction::Preceding, Side::End) => i256::ONE - ceiling,
            (Direction::Following, Side::Start) => ceiling,
            (Direction::Following, Side::End) => floor + i256::ONE,
        }
    }
}

impl Offset {
    pub(super) fn check_sign(&self) -> Result<()> {
        let valid = match *self {
            Self::Integer(value) => value >= 0,
            Self::Float(value) => value >= 0.0,
            Self::Decimal { value, .. } => !value.is_negative(),
            Self::Interval(interval) => nominal_nanos(interval) >= 0,
            Self::Column(_) => true,
        };
        valid.then_some(()).ok_or_else(|| {
            Error::Invalid(format!(
                "a frame's offset must not be negative or NaN, but is {}",
                self.in_words()
            ))
        })
    }

    /// The offset as an error message shows it.
    pub(super) fn in_words(self) -> String {
        match self {
            Self::Interval(IntervalMonthDayNano {
                months,
                days,
                nanoseconds,
            }) => {
                format!(
                    "{months} months {days} days {} seconds",
                    nanoseconds as f64 / 1e9
                )
            }
            number => number.to_float().to_string(),
        }
    }

    /// A number, in units of 10^−`key_scale`.
    fn in_units(self, key_scale: i8) -> Distance {
        let (digits, exponent) = match self {
            Self::Integer(value) => (i256::from_i128(value), 0),
            Self::Decimal { value, scale } => (value, -i32::from(scale)),
            // The shortest decimal that gives the float, so that 0.3 reaches a decimal 0.3.
            _ => decimal_of(self.to_float()).unwrap_or((i256::ONE, 1000)),
        };
        Distance::scaled(digits, exponent + i32::from(key_scale))
    }

    fn to_float(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
            Self::Decimal { value, scale } => format!("{value}e{}", -i32::from(scale))
                .parse()
                .unwrap_or(f64::INFINITY),
            Self::Interval(interval) => nominal_nanos(interval) as f64,
            Self::Column(_) => unreachable!("a column's values are read before they are applied"),
        }
    }
}

/// The digits and exponent of a finite float.
fn decimal_of(value: f64) -> Option<(i256, i32)> {
    let text = format!("{:e}", value.abs());
    let (mantissa, exponent) = text.split_once('e')?;
    let digits = mantissa.replace('.', "");
    let places = digits.len() as i32 - 1;
    Some((
        i256::from_i128(digits.parse().ok()?),
        exponent.parse::<i32>().ok()? - places,
    ))
}

/// An interval's length where no calendar applies: with months of 30 days, and days of 24 hours.
fn nominal_nanos(interval: IntervalMonthDayNano) -> i128 {
    let days = i128::from(interval.months) * 30 + i128::from(interval.days);
    days * NANOS_PER_DAY + i128::from(interval.nanoseconds)
}

/// Arrow orders intervals field by field. The fields are far enough apart here to add likewise.
pub(super) fn interval_ordinal(interval: IntervalMonthDayNano) -> Wide {
    let (months, days) = (i256::from(interval.months), i256::from(interval.days));
    Wide::narrow((months << 160) + (days << 96) + i256::from(interval.nanoseconds))
}

fn tick_nanos(key: &DataType) -> Option<i128> {
    let unit = match key {
        DataType::Date32 => return Some(NANOS_PER_DAY),
        DataType::Date64 => &TimeUnit::Millisecond,
        DataType::Timestamp(unit, _)
        | DataType::Time32(unit)
        | DataType::Time64(unit)
        | DataType::Duration(unit) => unit,
        _ => return None,
    };
    Some(match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    })
}
