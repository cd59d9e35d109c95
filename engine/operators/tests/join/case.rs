//! A join of two tables of plain rows, run both by the operator and by a nested loop.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use spillring::Runtime;
use spillring_operators::Result;
use spillring_operators::join::{
    Inequality, Join, JoinColumn, JoinKind, JoinPool, RunningJoin, Side,
};

pub const SIDES: [Side; 2] = [Side::Left, Side::Right];

/// The columns of a table. `TEXT` spells `KEY` out, and `PAYLOAD` spells `ID` out.
const ID: usize = 0;
pub const KEY: usize = 1;
pub const LOW: usize = 2;
pub const HIGH: usize = 3;
pub const TEXT: usize = 4;
const PAYLOAD: usize = 5;

/// `KEY`, `LOW` and `HIGH`. A row's id is its position.
pub type Row = [Option<i64>; 3];
/// The ids of a left and a right row, and the mark.
pub type Outcome = (Option<i64>, Option<i64>, Option<bool>);

pub fn kinds() -> Vec<JoinKind> {
    use JoinKind::*;
    let sided = SIDES
        .into_iter()
        .flat_map(|side| [Outer(side), Semi(side), Anti(side), Mark(side)]);
    sided.chain([Inner, Full]).collect()
}

#[derive(Clone, Debug)]
pub struct Case {
    pub kind: JoinKind,
    /// Each a column of both sides, and whether its NULLs are equal.
    pub keys: Vec<(usize, bool)>,
    pub inequalities: Vec<(usize, Inequality, usize)>,
    /// The filter passes pairs whose ids add up to a multiple of this. It is NULL if `LOW` is.
    pub filter: Option<i64>,
    pub smaller: Side,
    pub threads: usize,
    pub payload_bytes: usize,
}

impl Case {
    pub fn new(kind: JoinKind) -> Self {
        Self {
            kind,
            keys: Vec::new(),
            inequalities: Vec::new(),
            filter: None,
            smaller: Side::Right,
            threads: 1,
            payload_bytes: 8,
        }
    }

    pub fn on_key(kind: JoinKind) -> Self {
        let keys = vec![(KEY, false)];
        Self {
            keys,
            ..Self::new(kind)
        }
    }

    fn payload(&self, id: i64) -> String {
        id.to_string() + &"x".repeat(self.payload_bytes + id as usize % 5)
    }

    pub fn batch(&self, rows: &[Row], first_id: usize) -> RecordBatch {
        let ids = (first_id..first_id + rows.len()).map(|id| id as i64);
        let numbers = |at: usize| Arc::new(rows.iter().map(|row| row[at]).collect::<Int64Array>());
        let text: StringArray = rows
            .iter()
            .map(|row| row[0].map(|key| format!("key {key}")))
            .collect();
        let payload = StringArray::from_iter_values(ids.clone().map(|id| self.payload(id)));
        let columns: [ArrayRef; 6] = [
            Arc::new(Int64Array::from_iter_values(ids)),
            numbers(0),
            numbers(1),
            numbers(2),
            Arc::new(text),
            Arc::new(payload),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("c", column, true))).unwrap()
    }

    fn yields(&self, side: Side) -> bool {
        use JoinKind::*;
        !matches!(self.kind, Semi(of) | Anti(of) | Mark(of) | NotIn(of) if of != side)
    }

    pub fn join(&self) -> Join {
        let schema = self.batch(&[], 0).schema();
        let sides = SIDES.into_iter().filter(|&side| self.yields(side));
        let columns = sides.flat_map(|side| [ID, PAYLOAD].map(|at| JoinColumn::Of(side, at)));
        let mark = matches!(self.kind, JoinKind::Mark(_)).then_some(JoinColumn::Mark);
        let mut join = Join::new(self.kind, schema.clone(), schema)
            .with_output(columns.chain(mark).collect())
            .with_smaller_side(self.smaller)
            .with_threads(self.threads);
        for &(key, nulls_equal) in &self.keys {
            join = match nulls_equal {
                true => join.with_null_safe_key(key, key),
                false => join.with_key(key, key),
            };
        }
        for &(left, inequality, right) in &self.inequalities {
            join = join.with_inequality(left, inequality, right);
        }
        let Some(divisor) = self.filter else {
            return join;
        };
        let read = [(Side::Right, ID), (Side::Left, LOW), (Side::Left, ID)];
        join.with_filter(
            read.map(|(side, at)| JoinColumn::Of(side, at)).into(),
            move |pairs| {
                let [a, low, b] = [0, 1, 2].map(|at| pairs.column(at).as_primitive::<Int64Type>());
                let sums = a.values().iter().zip(b.values()).map(|(a, b)| a + b);
                Ok(sums
                    .zip(low)
                    .map(|(sum, low)| low.map(|_| sum % divisor == 0))
                    .collect::<BooleanArray>())
            },
        )
    }

    /// Reads the build side, from three inputs.
    pub fn start(&self, join: &Join, pool: &JoinPool, tables: [&[Row]; 2]) -> Result<RunningJoin> {
        let batch_rows = (200_000 / self.payload_bytes).clamp(1, 700);
        let [left, right] = tables.map(|rows| {
            let batches = rows.chunks(batch_rows).enumerate();
            let batches: Vec<_> = batches
                .map(|(at, rows)| self.batch(rows, at * batch_rows))
                .collect();
            let input = |first| {
                batches
                    .iter()
                    .skip(first)
                    .step_by(3)
                    .cloned()
                    .map(Ok)
                    .collect()
            };
            (0..3).map(input).map(Vec::into_iter).collect()
        });
        join.run(pool, left, right)
    }

    /// The rows of an output batch, whose payloads must be those of their ids.
    pub fn outcomes(&self, batch: &RecordBatch) -> Vec<Outcome> {
        let mut columns = batch.columns().iter();
        let [left, right] = SIDES.map(|side| {
            if !self.yields(side) {
                return vec![None; batch.num_rows()];
            }
            let ids: Vec<_> = columns
                .next()
                .unwrap()
                .as_primitive::<Int64Type>()
                .iter()
                .collect();
            for (id, payload) in ids.iter().zip(columns.next().unwrap().as_string::<i32>()) {
                assert_eq!(id.map(|id| self.payload(id)).as_deref(), payload);
            }
            ids
        });
        let marks = columns.next().map(|marks| marks.as_boolean());
        let outcome = |row| (left[row], right[row], marks.map(|marks| marks.value(row)));
        (0..batch.num_rows()).map(outcome).collect()
    }

    /// The operator's rows, read on all threads, and how many partitions it stored.
    pub fn run(&self, runtime: &Runtime, tables: [&[Row]; 2]) -> (Vec<Outcome>, usize) {
        let join = self.join();
        let [pool] = runtime.admit_blocking([join.share()]).unwrap();
        let running = self.start(&join, &JoinPool::new(&pool), tables).unwrap();
        let read = || -> Vec<_> {
            running
                .output()
                .flat_map(|batch| self.outcomes(&batch.unwrap()))
                .collect()
        };
        let mut found: Vec<_> = std::thread::scope(|scope| {
            let readers: Vec<_> = (0..self.threads).map(|_| scope.spawn(read)).collect();
            readers
                .into_iter()
                .flat_map(|reader| reader.join().unwrap())
                .collect()
        });
        found.sort_unstable();
        (found, running.stored_partitions())
    }

    fn matches(&self, left: &Row, right: &Row, ids: i64) -> bool {
        let value = |row: &Row, column| row[if column == TEXT { 0 } else { column - 1 }];
        for &(key, nulls_equal) in &self.keys {
            let (a, b) = (value(left, key), value(right, key));
            if a != b || a.is_none() && !nulls_equal {
                return false;
            }
        }
        for &(a, inequality, b) in &self.inequalities {
            let holds =
                value(left, a)
                    .zip(value(right, b))
                    .is_some_and(|(a, b)| match inequality {
                        Inequality::Less => a < b,
                        Inequality::LessOrEqual => a <= b,
                        Inequality::Greater => a > b,
                        Inequality::GreaterOrEqual => a >= b,
                    });
            if !holds {
                return false;
            }
        }
        self.filter
            .is_none_or(|divisor| left[1].is_some() && ids % divisor == 0)
    }

    /// The rows by a nested loop. In an as-of join, the other side's values must be distinct.
    pub fn expected(&self, tables: [&[Row]; 2]) -> Vec<Outcome> {
        let mut partners = tables.map(|rows| vec![Vec::new(); rows.len()]);
        for (a, left) in tables[0].iter().enumerate() {
            for (b, right) in tables[1].iter().enumerate() {
                if self.matches(left, right, (a + b) as i64) {
                    partners[0][a].push(b);
                    partners[1][b].push(a);
                }
            }
        }
        let mut expected = Vec::new();
        for side in SIDES {
            let others = tables[side.other()];
            for (id, partners) in partners[side].iter().enumerate() {
                let mut add = |partner: Option<&usize>, mark| {
                    let (own, other) = (Some(id as i64), partner.map(|&id| id as i64));
                    expected.push(if side == Side::Left {
                        (own, other, mark)
                    } else {
                        (other, own, mark)
                    });
                };
                let (row, is_alone) = (tables[side][id], partners.is_empty());
                use JoinKind::*;
                if matches!(self.kind, Inner | Outer(_) | Full) && side == Side::Left {
                    partners.iter().for_each(|partner| add(Some(partner), None));
                }
                match self.kind {
                    Full if is_alone => add(None, None),
                    Outer(of) | Anti(of) if of == side && is_alone => add(None, None),
                    Semi(of) if of == side && !is_alone => add(None, None),
                    Mark(of) if of == side => add(None, Some(!is_alone)),
                    NotIn(of) if of == side => {
                        let differs =
                            |other: &Row| row[0].zip(other[0]).is_some_and(|(a, b)| a != b);
                        if others.iter().all(differs) {
                            add(None, None);
                        }
                    }
                    AsOf(of) if of == side => {
                        let distance =
                            |&&other: &&usize| row[1].unwrap().abs_diff(others[other][1].unwrap());
                        add(partners.iter().min_by_key(distance), None);
                    }
                    _ => {}
                }
            }
        }
        expected.sort_unstable();
        expected
    }

    /// Asserts that the operator agrees with the nested loop. Returns how many partitions it stored.
    pub fn check(&self, runtime: &Runtime, tables: [&[Row]; 2]) -> usize {
        let ((found, stored), expected) = (self.run(runtime, tables), self.expected(tables));
        let first = found
            .iter()
            .zip(&expected)
            .find(|(found, expected)| found != expected);
        assert_eq!((found.len(), first), (expected.len(), None), "{self:?}");
        stored
    }
}
