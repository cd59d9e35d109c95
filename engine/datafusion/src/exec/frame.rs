//! DataFusion's window frames as the window operator's.

use datafusion::arrow::datatypes::{DataType, IntervalUnit, i256};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use spillring_operators::window::{Bound, Frame, Offset};

/// The frame's true units. `GROUPS` with an interval stands for `RANGE`: see `plan::frames`.
pub(crate) fn units(frame: &WindowFrame) -> WindowFrameUnits {
    let is_interval = |offset: &ScalarValue| matches!(offset.data_type(), DataType::Interval(_));
    match frame.units {
        WindowFrameUnits::Groups if offsets(frame).any(is_interval) => WindowFrameUnits::Range,
        units => units,
    }
}

/// The distances in the frame's bounds.
pub(crate) fn offsets(frame: &WindowFrame) -> impl Iterator<Item = &ScalarValue> {
    let bounds = [&frame.start_bound, &frame.end_bound].into_iter();
    bounds.filter_map(|bound| match bound {
        WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) => {
            Some(offset).filter(|offset| !offset.is_null())
        }
        WindowFrameBound::CurrentRow => None,
    })
}

/// `columns` has, for the start and the end, the operand that replaces its offset.
pub(super) fn lower(frame: &WindowFrame, columns: [Option<usize>; 2]) -> Result<Frame> {
    use WindowFrameBound::{CurrentRow, Following, Preceding};
    // As in PostgreSQL, offsets that merely cross each other make an empty frame.
    if let (start @ (Following(_) | CurrentRow), end @ Preceding(_))
    | (start @ Following(_), end @ CurrentRow) = (&frame.start_bound, &frame.end_bound)
    {
        return plan_err!(
            "Invalid window frame: start bound ({start}) cannot be larger than end bound ({end})"
        );
    }
    let (start, end) = (
        bound(&frame.start_bound, columns[0])?,
        bound(&frame.end_bound, columns[1])?,
    );
    Ok(match units(frame) {
        WindowFrameUnits::Rows => Frame::rows(start, end),
        WindowFrameUnits::Range => Frame::range(start, end),
        WindowFrameUnits::Groups => Frame::groups(start, end),
    })
}

fn bound(bound: &WindowFrameBound, column: Option<usize>) -> Result<Bound> {
    let offset =
        |distance| column.map_or_else(|| offset(distance), |column| Ok(Offset::Column(column)));
    Ok(match bound {
        bound if bound.is_unbounded() => Bound::Unbounded,
        WindowFrameBound::Preceding(distance) => Bound::Preceding(offset(distance)?),
        WindowFrameBound::CurrentRow => Bound::CurrentRow,
        WindowFrameBound::Following(distance) => Bound::Following(offset(distance)?),
    })
}

fn offset(distance: &ScalarValue) -> Result<Offset> {
    let widest = match distance.data_type() {
        whole if whole.is_integer() => DataType::Decimal128(38, 0),
        float if float.is_floating() => DataType::Float64,
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale) => DataType::Decimal256(76, scale),
        DataType::Interval(_) | DataType::Duration(_) => {
            DataType::Interval(IntervalUnit::MonthDayNano)
        }
        other => other,
    };
    let decimal = |value: i256, scale| Offset::Decimal { value, scale };
    Ok(match distance.cast_to(&widest)? {
        ScalarValue::Decimal128(Some(whole), ..) => Offset::Integer(whole),
        ScalarValue::Float64(Some(float)) => Offset::Float(float),
        ScalarValue::Decimal256(Some(value), _, scale) => decimal(value, scale),
        ScalarValue::IntervalMonthDayNano(Some(interval)) => Offset::Interval(interval),
        _ => {
            return plan_err!(
                "RANGE with the offset {distance} needs an ORDER BY key that is a number, a date \
                 or a time, not {widest}: use ROWS or GROUPS"
            );
        }
    })
}
