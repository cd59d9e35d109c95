//! Random tables, frames and batches, with blocks so small that every structure spans many.
//!
//! `SPILLRING_SEEDS=100..200` runs other cases than the usual ones.

use std::ops::Range;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use fastrand::Rng;
use spillring::{Runtime, Share};
use spillring_operators::SortKey;
use spillring_operators::window::{Call, Frame, Function, Window};

use crate::data::{
    self, BUCKETS, FLAG, KEY, OTHER, PARTITION, ROW, SHIFT, Table, Units, VALUE, all_types,
    integer_types, numeric_types, pick, temporal_types, varying_types,
};
use crate::harness::{Fingerprint, bytes_spilled, floats, joined, runtime, texts, texts_of};
use crate::naive::{Answer, Naive, Question};

/// What one test draws its cases from.
struct Cases {
    count: u64,
    sizes: &'static [usize],
    key_types: Vec<DataType>,
    value_types: Vec<DataType>,
    function: fn(&mut Rng, &DataType) -> Function,
    distinct: bool,
    threads: usize,
}

impl Cases {
    fn of(value_types: Vec<DataType>, function: fn(&mut Rng, &DataType) -> Function) -> Self {
        Self {
            count: 100,
            sizes: &[1, 9, 70, 200, 330],
            key_types: all_types(),
            value_types,
            function,
            distinct: false,
            threads: 1,
        }
    }

    fn seeds(&self) -> Range<u64> {
        let Ok(seeds) = std::env::var("SPILLRING_SEEDS") else {
            return 0..self.count;
        };
        let (first, end) = seeds.split_once("..").expect("SPILLRING_SEEDS is a range");
        first.parse().unwrap()..end.parse().unwrap()
    }

    fn check(self) {
        let runtime = runtime(if self.threads > 1 { 64 << 20 } else { 4 << 20 });
        for seed in self.seeds() {
            println!("seed {seed}");
            let salt = self.value_types.len() as u64 + self.count;
            self.check_one(&mut Rng::with_seed(seed << 16 | salt), &runtime);
        }
        assert!(bytes_spilled(&runtime) > 0);
    }

    fn question(&self, rng: &mut Rng, table: &Table) -> Question {
        use Function::*;
        let function = (self.function)(rng, table.rows.column(VALUE).data_type());
        let looks_up = matches!(
            function,
            Lag { .. } | Lead { .. } | FirstValue(_) | LastValue(_) | NthValue { .. }
        );
        let ranks = matches!(
            function,
            RowNumber | Rank | DenseRank | PercentRank | CumeDist | Ntile(_)
        );
        let takes_order = match function {
            ArrayAgg(_) | StringAgg { .. } | Foreign { .. } => !self.distinct,
            Mode(_) | PercentileDisc { .. } => true,
            _ => looks_up,
        };
        let order =
            (takes_order && rng.u8(..3) == 0).then(|| SortOptions::new(rng.bool(), rng.bool()));
        let offset_column = match function {
            Lag { .. } | Lead { .. } | NthValue { .. } => Some(SHIFT),
            Ntile(_) => Some(BUCKETS),
            _ => None,
        };
        let takes_ignore_nulls = match function {
            Lag { .. } | Lead { .. } => order.is_none(),
            _ => looks_up || matches!(function, ArrayAgg(_)),
        };
        Question {
            function,
            extent: table.extent(rng),
            filter: !looks_up && !ranks && rng.u8(..3) == 0,
            distinct: self.distinct,
            ignore_nulls: takes_ignore_nulls && rng.bool(),
            order,
            offset_column: offset_column.filter(|_| rng.u8(..3) == 0),
        }
    }

    fn check_one(&self, rng: &mut Rng, runtime: &Runtime) {
        let (key_type, value_type, len) = (
            pick(rng, &self.key_types),
            pick(rng, &self.value_types),
            pick(rng, self.sizes),
        );
        let table = Table::new(rng, len, &key_type, &value_type);
        let questions: Vec<_> = (0..rng.usize(1..=4))
            .map(|_| self.question(rng, &table))
            .collect();
        let partition_by = if table.is_partitioned {
            vec![PARTITION]
        } else {
            vec![]
        };
        let order_by = vec![SortKey::new(KEY, table.order)];
        let kept = pick(rng, &[vec![], vec![ROW], vec![VALUE, KEY, ROW]]);
        let window = Window::new(
            table.rows.schema(),
            partition_by,
            order_by,
            questions.iter().map(call).collect(),
        );
        let window = window.unwrap().with_kept_columns(kept.clone()).unwrap();
        let block_bytes = if self.threads > 1 {
            256
        } else {
            pick(rng, &[256, 256, 512, 4096])
        };
        let window = window
            .with_block_bytes(block_bytes)
            .with_threads(self.threads);

        // Another operator holds all the memory that the window was not promised.
        let share = if self.threads > 1 {
            window.share()
        } else {
            window.share().at_most(0)
        };
        let [pool] = runtime.admit_blocking([share]).unwrap();
        let rest = if self.threads > 1 {
            0
        } else {
            runtime.admissible_bytes() - pool.minimum_bytes()
        };
        let [rival] = runtime
            .admit_blocking([Share::named("rival").at_least(rest)])
            .unwrap();
        let _held = rival.reserve_blocking(rest).unwrap();

        // A few times in each case, every block goes to disk.
        let batches = table.batches(rng);
        let period = batches.len().div_ceil(4);
        let input = batches.into_iter().enumerate().map(|(index, batch)| {
            if index % period == period - 1 {
                runtime.reclaim_blocking(usize::MAX);
            }
            Ok(batch)
        });
        let mut output = window.run(&pool, input);
        if rng.bool() {
            output = output.with_row_count(len as u64);
        }
        let output: Vec<_> = output.map(Result::unwrap).collect();
        for (index, &column) in kept.iter().enumerate() {
            assert_eq!(texts(&output, index), texts_of(table.rows.column(column)));
        }
        let naive = Naive::new(&table);
        for (index, question) in (kept.len()..).zip(&questions) {
            let texts = texts(&output, index);
            assert_eq!(texts.len(), len);
            let mut numbers = None;
            for (row, text) in texts.iter().enumerate() {
                let answer = naive.answer(question, row);
                let agrees = match &answer {
                    Answer::Text(expected) => text == expected,
                    Answer::Number(expected) => {
                        let actual =
                            numbers.get_or_insert_with(|| floats(&joined(&output, index)))[row];
                        is_close(actual, *expected, output[0].column(index).data_type())
                    }
                };
                assert!(
                    agrees,
                    "row {row} is {text}, not {answer:?}, for {question:?} of {value_type} by {key_type} {}",
                    table.order
                );
            }
        }
    }
}

fn call(question: &Question) -> Call {
    let frame = match question.extent.units {
        Units::Rows => Frame::rows,
        Units::Range => Frame::range,
        Units::Groups => Frame::groups,
    };
    let mut call = Call::new("result", question.function.clone());
    call = call.with_frame(
        frame(question.extent.start, question.extent.end).excluding(question.extent.exclusion),
    );
    call = call.with_order(Vec::from_iter(
        question.order.map(|order| SortKey::new(OTHER, order)),
    ));
    call = question
        .offset_column
        .into_iter()
        .fold(call, Call::with_offset_column);
    if question.filter {
        call = call.with_filter(FLAG);
    }
    if question.distinct {
        call = call.distinct();
    }
    if question.ignore_nulls {
        call.ignore_nulls()
    } else {
        call
    }
}

fn is_close(actual: Option<f64>, expected: Option<f64>, data_type: &DataType) -> bool {
    let (Some(actual), Some(expected)) = (actual, expected) else {
        return actual.is_none() && expected.is_none();
    };
    let tolerance = match *data_type {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => 0.51 * 10_f64.powi((-scale).into()),
        DataType::Float32 => 1e-4,
        _ => 1e-9 * expected.abs().clamp(1.0, 1e6),
    };
    actual == expected
        || (actual.is_nan() && expected.is_nan())
        || (actual - expected).abs() <= tolerance
}

#[test]
fn frames_hold_exactly_the_rows_within_their_bounds() {
    let function =
        |rng: &mut Rng, _: &DataType| pick(rng, &[Function::CountRows, Function::Sum(VALUE)]);
    Cases {
        count: 300,
        ..Cases::of(vec![DataType::Int64], function)
    }
    .check();
}

#[test]
fn ranks_match_the_naive_evaluator() {
    use Function::*;
    Cases::of(varying_types(), |rng, _| {
        let buckets = pick(rng, &[1, 2, 7, 100, u64::MAX]);
        pick(
            rng,
            &[
                RowNumber,
                Rank,
                DenseRank,
                PercentRank,
                CumeDist,
                Ntile(buckets),
            ],
        )
    })
    .check();
}

fn lookup(rng: &mut Rng, data_type: &DataType) -> Function {
    let (column, offset) = (
        VALUE,
        pick(rng, &[0, 1, 1, 2, 9, 100, -1, -30, i64::MAX, i64::MIN]),
    );
    let default = rng.bool().then(|| data::values(rng, data_type, 1, false));
    match rng.u8(..6) {
        0 => Function::Lag {
            column,
            offset,
            default,
        },
        1 => Function::Lead {
            column,
            offset,
            default,
        },
        2 => Function::FirstValue(column),
        3 => Function::LastValue(column),
        _ => Function::NthValue {
            column,
            n: if offset == 0 { -3 } else { offset },
        },
    }
}

fn extreme(rng: &mut Rng, _: &DataType) -> Function {
    pick(rng, &[Function::Min(VALUE), Function::Max(VALUE)])
}

fn foreign(_: &mut Rng, _: &DataType) -> Function {
    Function::Foreign {
        aggregate: Arc::new(Fingerprint),
        arguments: vec![ROW],
    }
}

fn percentile(rng: &mut Rng, _: &DataType) -> Function {
    let fraction = pick(rng, &[0.0, 0.1, 0.25, 0.999, 1.0]);
    pick(
        rng,
        &[
            Function::Median(VALUE),
            Function::PercentileCont {
                column: VALUE,
                fraction,
            },
        ],
    )
}

#[test]
fn lookups_match_the_naive_evaluator() {
    Cases {
        count: 250,
        ..Cases::of(all_types(), lookup)
    }
    .check();
}

#[test]
fn extremes_of_every_type_match_the_naive_evaluator() {
    Cases {
        count: 150,
        ..Cases::of([all_types(), varying_types()].concat(), extreme)
    }
    .check();
}

#[test]
fn statistics_match_the_naive_evaluator() {
    use Function::*;
    Cases::of(numeric_types(), |rng, _| match rng.bool() {
        true => pick(
            rng,
            &[
                Count, Sum, Sum, Avg, Avg, VarSamp, VarPop, StddevSamp, StddevPop,
            ],
        )(VALUE),
        false => pick(
            rng,
            &[
                Sum(VALUE),
                Avg(VALUE),
                CovarSamp(VALUE, OTHER),
                CovarPop(VALUE, OTHER),
                Corr(VALUE, OTHER),
            ],
        ),
    })
    .check();
}

#[test]
fn bit_and_bool_aggregates_match_the_naive_evaluator() {
    use Function::*;
    let types = [integer_types(), vec![DataType::Boolean; 4]].concat();
    Cases::of(types, |rng, data_type| match data_type {
        DataType::Boolean => pick(rng, &[BoolAnd, BoolOr])(VALUE),
        _ => pick(rng, &[BitAnd, BitOr, BitXor])(VALUE),
    })
    .check();
}

#[test]
fn distinct_aggregates_match_the_naive_evaluator() {
    let function = |rng: &mut Rng, data_type: &DataType| match data_type.is_numeric() {
        true => pick(rng, &[Function::Count, Function::Sum, Function::Avg])(VALUE),
        false => Function::Count(VALUE),
    };
    Cases {
        distinct: true,
        ..Cases::of(all_types(), function)
    }
    .check();
}

#[test]
fn percentiles_match_the_naive_evaluator() {
    Cases {
        count: 70,
        sizes: &[1, 9, 200, 600],
        ..Cases::of(numeric_types(), percentile)
    }
    .check();
}

fn pick_by_order(rng: &mut Rng, _: &DataType) -> Function {
    let (column, fraction) = (VALUE, pick(rng, &[0.0, 0.25, 0.5, 1.0]));
    pick(
        rng,
        &[
            Function::Mode(VALUE),
            Function::PercentileDisc { column, fraction },
            Function::MinBy(VALUE, OTHER),
            Function::MaxBy(VALUE, OTHER),
        ],
    )
}

fn list(rng: &mut Rng, data_type: &DataType) -> Function {
    match data_type.is_string() && rng.bool() {
        true => Function::StringAgg {
            column: VALUE,
            delimiter: pick(rng, &["", "--"]).into(),
        },
        false => Function::ArrayAgg(VALUE),
    }
}

#[test]
fn modes_and_other_picks_by_order_match_the_naive_evaluator() {
    Cases {
        count: 80,
        sizes: &[1, 9, 200, 450],
        ..Cases::of(all_types(), pick_by_order)
    }
    .check();
}

#[test]
fn lists_match_the_naive_evaluator() {
    Cases {
        count: 80,
        sizes: &[1, 9, 70, 200],
        ..Cases::of([all_types(), varying_types()].concat(), list)
    }
    .check();
}

#[test]
fn distinct_applies_to_every_aggregate() {
    use Function::*;
    let function = |rng: &mut Rng, data_type: &DataType| match data_type {
        DataType::Utf8 => pick(rng, &[list, list, foreign])(rng, data_type),
        _ if rng.bool() => percentile(rng, data_type),
        DataType::Int32 => pick(
            rng,
            &[
                BitXor(VALUE),
                Mode(VALUE),
                PercentileDisc {
                    column: VALUE,
                    fraction: 0.5,
                },
            ],
        ),
        _ => pick(
            rng,
            &[VarSamp(VALUE), StddevPop(VALUE), CovarPop(VALUE, OTHER)],
        ),
    };
    let types = vec![DataType::Utf8, DataType::Int32, DataType::Float64];
    Cases {
        count: 70,
        distinct: true,
        ..Cases::of(types, function)
    }
    .check();
}

#[test]
fn threads_give_the_results_of_the_naive_evaluator() {
    let function = |rng: &mut Rng, data_type: &DataType| match (rng.u8(..4), data_type) {
        (0, _) => pick(
            rng,
            &[Function::CountRows, Function::Rank, Function::Count(VALUE)],
        ),
        (_, DataType::Utf8) => pick(rng, &[lookup, extreme, list, pick_by_order])(rng, data_type),
        _ => pick(rng, &[lookup, extreme, percentile])(rng, data_type),
    };
    let cases = Cases::of(vec![DataType::Utf8, DataType::Float64], function);
    Cases {
        count: 25,
        sizes: &[900],
        threads: 3,
        ..cases
    }
    .check();
}

#[test]
fn foreign_aggregates_see_each_frame_in_order() {
    Cases {
        count: 60,
        ..Cases::of(vec![DataType::Int64], foreign)
    }
    .check();
}

#[test]
fn every_strategy_follows_bounds_that_go_back() {
    let function = |rng: &mut Rng, data_type: &DataType| match data_type {
        DataType::Utf8 => pick(rng, &[lookup, extreme, foreign])(rng, data_type),
        _ => pick(rng, &[extreme, percentile])(rng, data_type),
    };
    let cases = Cases::of(vec![DataType::Utf8, DataType::Float64], function);
    Cases {
        sizes: &[330],
        key_types: temporal_types(),
        ..cases
    }
    .check();
}
