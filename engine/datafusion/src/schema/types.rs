//! Walks nested types, and finds a type that holds the values of two others.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit};
use datafusion::logical_expr::binary::binary_numeric_coercion;

/// Parquet stores an interval as months, days and milliseconds, in four bytes each.
pub(crate) const INTERVAL_BYTES: i32 = 12;

/// Replaces each field that is no list, struct or map, in the order of Parquet's columns.
pub fn map_leaves(field: &Field, replace: &mut impl FnMut(&Field) -> Field) -> Field {
    use DataType::*;
    let mut child = |child: &FieldRef| Arc::new(map_leaves(child, replace));
    let data_type = match field.data_type() {
        List(item) | ListView(item) => List(child(item)),
        LargeList(item) | LargeListView(item) => LargeList(child(item)),
        FixedSizeList(item, len) => FixedSizeList(child(item), *len),
        Map(entries, sorted) => Map(child(entries), *sorted),
        Struct(members) => Struct(members.iter().map(child).collect()),
        _ => return replace(field),
    };
    field.clone().with_data_type(data_type)
}

/// The types of the fields that [`map_leaves`] visits.
pub(crate) fn leaf_types(field: &Field) -> Vec<DataType> {
    let mut types = Vec::new();
    map_leaves(field, &mut |leaf| {
        types.push(leaf.data_type().clone());
        leaf.clone()
    });
    types
}

/// Replaces the layout that a writer happened to use (views, large offsets, a dictionary, runs)
/// with the plain one, whose batches share no buffers and so have a size of their own.
pub fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => plain(values),
        DataType::RunEndEncoded(_, values) => plain(values.data_type()),
        other => other.clone(),
    }
}

/// A type that holds the values of both, if they are of one kind.
pub(crate) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    if a == b {
        return Some(a.clone());
    }
    let (a, b) = (&plain(a), &plain(b));
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        // Older writers do not mark text as such.
        (Utf8, Binary) | (Binary, Utf8) => Utf8,
        (Binary | FixedSizeBinary(_), Binary | FixedSizeBinary(_)) => Binary,
        (Timestamp(a, zone), Timestamp(b, other_zone)) => {
            Timestamp(*a.max(b), common_zone(zone, other_zone)?)
        }
        (Date32 | Date64, Date32 | Date64) => Date64,
        (Date32 | Date64, Timestamp(_, zone)) | (Timestamp(_, zone), Date32 | Date64) => {
            common_zone(zone, &None)?;
            if matches!(a, Timestamp(..)) { a } else { b }.clone()
        }
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => Time64(TimeUnit::Nanosecond),
        (Duration(a), Duration(b)) => Duration(*a.max(b)),
        (Interval(_), Interval(_)) => Interval(IntervalUnit::MonthDayNano),
        _ if a.is_numeric() && b.is_numeric() => match a.is_floating() || b.is_floating() {
            true => Float64,
            false => binary_numeric_coercion(a, b)?,
        },
        (Struct(a), Struct(b)) => Struct(widen_members(a, b)?),
        (Map(a, _), Map(b, _)) => {
            // Writers differ in what they call a map's keys and values, which means nothing.
            let (Struct(parts), Struct(others)) = (a.data_type(), b.data_type()) else {
                return None;
            };
            let parts = parts.iter().zip(others).map(|(a, b)| widen_field(a, b));
            let entries = Struct(parts.collect::<Option<_>>()?);
            Map(Arc::new(Field::clone(a).with_data_type(entries)), false)
        }
        _ => List(widen_field(list_item(a)?, list_item(b)?)?),
    })
}

pub(super) fn list_item(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) => Some(item),
        ListView(item) | LargeListView(item) => Some(item),
        _ => None,
    }
}

fn widen_field(a: &FieldRef, b: &FieldRef) -> Option<FieldRef> {
    let data_type = widen(a.data_type(), b.data_type())?;
    let nullable = a.is_nullable() || b.is_nullable();
    Some(Arc::new(retyped(a, data_type).with_nullable(nullable)))
}

/// The field with another type. Its metadata may name an extension of the old type, so it goes.
pub(super) fn retyped(field: &Field, data_type: DataType) -> Field {
    match *field.data_type() == data_type {
        true => field.clone(),
        false => Field::new(field.name(), data_type, field.is_nullable()),
    }
}

/// Matches members by name. One that either struct lacks is NULL there.
fn widen_members(a: &Fields, b: &Fields) -> Option<Fields> {
    let nullable = |member: &FieldRef| Some(Arc::new(Field::clone(member).with_nullable(true)));
    let known = a.iter().map(|member| match b.find(member.name()) {
        Some((_, other)) => widen_field(member, other),
        None => nullable(member),
    });
    let added = b.iter().filter(|member| a.find(member.name()).is_none());
    known.chain(added.map(nullable)).collect()
}

type Zone = Option<Arc<str>>;

/// Times without a zone are in UTC by the convention of most writers. Beside times in another
/// zone they could be in either, so they have no common type.
fn common_zone(a: &Zone, b: &Zone) -> Option<Zone> {
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Some(zone), None) | (None, Some(zone)) => {
            matches!(&**zone, "UTC" | "Etc/UTC" | "+00:00").then(|| Some(zone.clone()))
        }
        _ => Some(Some("UTC".into())),
    }
}
