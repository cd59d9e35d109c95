//! The order of a sequence of row groups.
//!
//! A file declares an order only within each row group. It holds across them if their statistics
//! show that the first key's ranges follow one another. It ends before the first floating-point
//! key, since writers agree neither on the place of NaN nor on that of -0.0.

use std::sync::Arc;

use datafusion::arrow::array::{Array, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Schema;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;

use super::file::RowGroup;
use super::statistics::{Bound, bounds, null_count};

#[derive(Clone, Copy, PartialEq)]
struct Key {
    column: usize,
    options: SortOptions,
}

/// The orderings that the rows have when the groups are read one after another.
pub(super) fn orderings(groups: &[RowGroup], schema: &Schema) -> Vec<Vec<PhysicalSortExpr>> {
    let declarations = groups.iter().map(|group| declared(group, schema));
    let mut keys = declarations
        .reduce(|common, keys| {
            let agreed = common.into_iter().zip(keys).take_while(|(a, b)| a == b);
            agreed.map(|(key, _)| key).collect()
        })
        .unwrap_or_default();
    if groups.len() > 1 {
        keys.truncate(proven_keys(groups, schema, &keys).unwrap_or(0));
    }
    if keys.is_empty() {
        return Vec::new();
    }

    // A key without NULLs suits a query that wants them at either end.
    let with_nulls = |first: fn(SortOptions) -> bool| {
        let sort_expr = |&Key {
                             column,
                             mut options,
                         }: &Key| {
            let name = schema.field(column).name();
            if groups
                .iter()
                .all(|group| null_count(group, name) == Some(0))
            {
                options.nulls_first = first(options);
            }
            PhysicalSortExpr::new(Arc::new(Column::new(name, column)), options)
        };
        keys.iter().map(sort_expr).collect::<Vec<_>>()
    };
    let mut orderings = vec![
        with_nulls(|options| options.descending),
        with_nulls(|options| !options.descending),
    ];
    orderings.dedup();
    orderings
}

/// The leading keys of a group's declaration that are usable columns of `schema`.
fn declared(group: &RowGroup, schema: &Schema) -> Vec<Key> {
    let file = &group.file;
    let declaration = group.metadata().sorting_columns().into_iter().flatten();
    let keys = declaration.map_while(|sorting| {
        let leaf = usize::try_from(sorting.column_idx).ok()?;
        let mut columns = file.layout.columns().iter();
        let stored = &columns
            .find(|column| column.flat_leaf() == Some(leaf))?
            .field;
        let (column, field) = schema.column_with_name(stored.name())?;
        let same_order = stored.data_type() == field.data_type()
            || (stored.data_type().is_integer() && field.data_type().is_integer());
        (same_order && !field.data_type().is_floating()).then_some(Key {
            column,
            options: SortOptions::new(sorting.descending, sorting.nulls_first),
        })
    });
    keys.collect()
}

/// How many of the keys order the rows across the groups too.
fn proven_keys(groups: &[RowGroup], schema: &Schema, keys: &[Key]) -> Option<usize> {
    let Key { column, options } = *keys.first()?;
    let field = schema.field(column);
    let may_hold_nulls = if options.nulls_first {
        0
    } else {
        groups.len() - 1
    };
    let mut others = groups
        .iter()
        .enumerate()
        .filter(|(at, _)| *at != may_hold_nulls);
    if others.any(|(_, group)| null_count(group, field.name()) != Some(0)) {
        return None;
    }

    let bounds = |bound| bounds(groups, field, bound).filter(|found| found.null_count() == 0);
    let (mut starts, mut ends) = (bounds(Bound::Lower)?, bounds(Bound::Upper)?);
    if options.descending {
        (starts, ends) = (ends, starts);
    }
    let compare = make_comparator(&ends, &starts, options).ok()?;
    let closest = (1..groups.len())
        .map(|next| compare(next - 1, next))
        .max()?;
    match closest {
        std::cmp::Ordering::Less => Some(keys.len()),
        // One value of the first key spans two groups, and nothing tells of the rest.
        std::cmp::Ordering::Equal => Some(1),
        std::cmp::Ordering::Greater => None,
    }
}
