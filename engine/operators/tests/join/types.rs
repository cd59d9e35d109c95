//! Keys of every type, and descriptions that make no sense.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int32Array, ListArray, RecordBatch, StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int32Type, TimeUnit};
use spillring_operators::join::{Inequality, Join, JoinColumn, JoinKind, JoinPool, Side};

use crate::{MIB, runtime};

/// The positions of the pairs that `condition` matches, in tables of a position and these columns.
fn pairs(sides: [Vec<ArrayRef>; 2], condition: impl Fn(Join) -> Join) -> Vec<(i32, i32)> {
    let [left, right] = sides.map(|columns| {
        let positions: ArrayRef =
            Arc::new(Int32Array::from_iter_values(0..columns[0].len() as i32));
        let columns = [positions].into_iter().chain(columns);
        RecordBatch::try_from_iter(columns.map(|column| ("c", column))).unwrap()
    });
    let width = left.num_columns();
    let join = condition(Join::new(JoinKind::Inner, left.schema(), right.schema()));
    let runtime = runtime(16 * MIB);
    let [pool] = runtime.admit_blocking([join.share()]).unwrap();
    let input = |batch| vec![std::iter::once(Ok(batch))];
    let mut found = Vec::new();
    for batch in join
        .run(&JoinPool::new(&pool), input(left), input(right))
        .unwrap()
        .output()
    {
        let batch = batch.unwrap();
        assert_eq!(batch.schema(), join.schema().unwrap());
        let [a, b] = [0, width].map(|at| batch.column(at).as_primitive::<Int32Type>().values());
        found.extend(a.iter().copied().zip(b.iter().copied()));
    }
    found.sort_unstable();
    found
}

#[test]
fn keys_of_every_type_match_by_value() {
    use DataType::*;
    let numbers = [
        vec![Some(1), None, Some(0), Some(7)],
        vec![Some(0), Some(1), None, Some(1)],
    ];
    let numbers = numbers.map(|values| Arc::new(Int32Array::from(values)) as ArrayRef);
    let dictionary = |values| Dictionary(Box::new(Int8), Box::new(values));
    let types = [
        Int8,
        UInt16,
        Int32,
        UInt64,
        Float32,
        Date32,
        Decimal128(9, 2),
        Decimal256(50, 0),
        Timestamp(TimeUnit::Second, None),
        LargeUtf8,
        dictionary(Int64),
        dictionary(Utf8),
    ];
    let of_type = |to| numbers.each_ref().map(|values| cast(values, to).unwrap());
    let mut cases: Vec<_> = types.iter().map(of_type).collect();
    let [left, right] = of_type(&Utf8);
    cases.push([
        cast(&left, &Utf8View).unwrap(),
        cast(&right, &dictionary(Utf8)).unwrap(),
    ]);
    cases.push(numbers.each_ref().map(|values| {
        let lists = values.as_primitive::<Int32Type>().iter();
        let lists = lists.map(|value| value.map(|value| [None, Some(value)]));
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)) as _
    }));
    cases.push(numbers.each_ref().map(|values| {
        let fields = vec![Field::new("n", Int32, true)].into();
        Arc::new(StructArray::new(
            fields,
            vec![values.clone()],
            values.nulls().cloned(),
        )) as _
    }));

    for columns in cases {
        println!("{}", columns[0].data_type());
        let sides = || columns.clone().map(|column| vec![column]);
        assert_eq!(
            pairs(sides(), |join| join.with_key(1, 1)),
            [(0, 1), (0, 3), (2, 0)]
        );
        let null_safe = pairs(sides(), |join| join.with_null_safe_key(1, 1));
        assert_eq!(null_safe, [(0, 1), (0, 3), (1, 2), (2, 0)]);
        let greater = pairs(sides(), |join| {
            join.with_inequality(1, Inequality::Greater, 1)
        });
        assert_eq!(greater, [(0, 0), (3, 0), (3, 1), (3, 3)]);
    }
}

#[test]
fn narrow_keys_that_share_a_word_do_not_run_into_each_other() {
    let column = |values: [i32; 3]| Arc::new(Int32Array::from(values.to_vec())) as ArrayRef;
    let left = vec![column([-1, 0, i32::MIN]), column([-1, -1, i32::MAX])];
    let right = vec![column([0, i32::MIN, -1]), column([-1, i32::MAX, 0])];
    assert_eq!(
        pairs([left, right], |join| join.with_key(1, 1).with_key(2, 2)),
        [(1, 0), (2, 1)]
    );
}

#[test]
fn zeros_are_equal_and_so_are_nans() {
    let column = |values: [f64; 3]| vec![Arc::new(Float64Array::from(values.to_vec())) as ArrayRef];
    let sides = || {
        [
            column([0.0, f64::NAN, f64::INFINITY]),
            column([-f64::NAN, -0.0, 1.0]),
        ]
    };
    assert_eq!(pairs(sides(), |join| join.with_key(1, 1)), [(0, 1), (1, 0)]);
    let less = pairs(sides(), |join| join.with_inequality(1, Inequality::Less, 1));
    assert_eq!(less, [(0, 0), (0, 2), (2, 0)]);
}

#[test]
fn a_wrong_description_is_refused_with_its_cause() {
    let fields =
        [DataType::Int32, DataType::Utf8].map(|data_type| Field::new("c", data_type, true));
    let schema = Arc::new(arrow::datatypes::Schema::new(fields.to_vec()));
    let join = |kind| Join::new(kind, schema.clone(), schema.clone());
    let wrong = [
        (
            join(JoinKind::Inner).with_key(0, 1),
            "cannot compare Int32 with Utf8",
        ),
        (join(JoinKind::Inner).with_key(0, 2), "no such column"),
        (
            join(JoinKind::Full).with_output(vec![JoinColumn::Mark]),
            "cannot yield Mark",
        ),
        (join(JoinKind::NotIn(Side::Left)), "takes one key"),
        (
            join(JoinKind::AsOf(Side::Left)).with_key(0, 0),
            "takes one inequality",
        ),
    ];
    for (join, cause) in wrong {
        let message = join.schema().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
