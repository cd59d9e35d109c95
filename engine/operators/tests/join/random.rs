//! Random cases of every kind, in memory that is ample and in memory that is not.

use fastrand::Rng;
use spillring_operators::join::{Inequality, JoinKind};

use crate::case::{Case, HIGH, KEY, LOW, Row, SIDES, TEXT, kinds};
use crate::{MIB, runtime};

const INEQUALITIES: [Inequality; 4] = [
    Inequality::Less,
    Inequality::LessOrEqual,
    Inequality::Greater,
    Inequality::GreaterOrEqual,
];

/// Two tables whose keys lie densely, sparsely or far apart, with NULLs and a frequent key or without.
fn tables(rng: &mut Rng, most_rows: usize) -> [Vec<Row>; 2] {
    let spacing = rng.choice([1, 37, 1 << 53]).unwrap();
    let keys = rng.choice([most_rows / 8, most_rows / 2]).unwrap() as i64;
    [(); 2].map(|()| {
        let rows = rng
            .choice([0, 1, 20, most_rows / 2, most_rows, most_rows, most_rows])
            .unwrap();
        let (nulls, frequent) = (
            rng.choice([0, 0, 10, 50]).unwrap(),
            rng.choice([0, 0, 8]).unwrap(),
        );
        let mut starts: Vec<_> = (0..2 * most_rows as i64).collect();
        rng.shuffle(&mut starts);
        let row = |start: &i64| {
            let key = if rng.u8(..100) < frequent {
                3
            } else {
                rng.i64(-keys..keys)
            };
            let length = if rng.u8(..100) == 0 {
                rng.i64(..most_rows as i64).max(-9)
            } else {
                rng.i64(-1..6)
            };
            [key * spacing, *start, start + length]
                .map(|value| (rng.u8(..100) >= nulls).then_some(value))
        };
        starts[..rows].iter().map(row).collect()
    })
}

/// Checks the cases that `vary` makes, and that some of them store partitions and some do not.
fn sweep(kinds: &[JoinKind], rounds: u64, most_rows: usize, vary: impl Fn(&mut Rng, &mut Case)) {
    let mut stored = Vec::new();
    for (seed, &kind) in (0..rounds * kinds.len() as u64).zip(kinds.iter().cycle()) {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (limit_mib, payload_bytes) = rng
            .choice([(64, 8), (3, 3000), (3, 3000), (4, 1500)])
            .unwrap();
        let mut case = Case {
            smaller: rng.choice(SIDES).unwrap(),
            threads: rng.usize(1..4),
            payload_bytes,
            ..Case::new(kind)
        };
        vary(&mut rng, &mut case);
        let [left, right] = tables(&mut rng, most_rows);
        stored.push(case.check(&runtime(limit_mib * MIB), [&left, &right]));
    }
    assert!(
        stored.contains(&0) && stored.iter().any(|&count| count > 0),
        "{stored:?}"
    );
}

fn some_keys(rng: &mut Rng) -> Vec<(usize, bool)> {
    let columns = rng
        .choice([&[KEY][..], &[KEY], &[TEXT], &[TEXT, KEY]])
        .unwrap();
    columns
        .iter()
        .map(|&column| (column, rng.u8(..8) == 0))
        .collect()
}

#[test]
fn hash_joins_of_every_kind_agree_with_a_nested_loop() {
    sweep(&kinds(), 10, 800, |rng, case| {
        case.keys = some_keys(rng);
        case.filter = rng.bool().then_some(3);
    });
}

#[test]
fn joins_without_keys_agree_with_a_nested_loop() {
    sweep(&kinds(), 4, 600, |_, case| case.filter = Some(1009));
}

#[test]
fn joins_on_bands_and_overlapping_intervals_agree_with_a_nested_loop() {
    sweep(&kinds(), 8, 700, |rng, case| {
        let (less, greater) = (INEQUALITIES[rng.usize(..2)], INEQUALITIES[rng.usize(2..4)]);
        let (left_end, right_end) = rng
            .choice([(HIGH, HIGH), (HIGH, LOW), (LOW, HIGH)])
            .unwrap();
        case.inequalities = vec![(LOW, less, right_end), (left_end, greater, LOW)];
        rng.shuffle(&mut case.inequalities);
        case.keys = if rng.u8(..3) == 0 {
            some_keys(rng)
        } else {
            Vec::new()
        };
        case.filter = rng.bool().then_some(2);
    });
}

#[test]
fn joins_on_any_one_or_two_inequalities_agree_with_a_nested_loop() {
    sweep(&kinds(), 5, 600, |rng, case| {
        let inequality = |column| (column, INEQUALITIES[rng.usize(..4)], column);
        case.inequalities = [LOW, KEY].map(inequality).into();
        case.inequalities.truncate(rng.usize(1..3));
        case.keys = if rng.bool() {
            some_keys(rng)
        } else {
            Vec::new()
        };
        case.filter = case.keys.is_empty().then_some(101);
    });
}

#[test]
fn an_as_of_join_finds_the_nearest_row_in_each_direction() {
    sweep(&SIDES.map(JoinKind::AsOf), 20, 600, |rng, case| {
        case.inequalities = vec![(LOW, rng.choice(INEQUALITIES).unwrap(), LOW)];
        case.keys = if rng.bool() {
            some_keys(rng)
        } else {
            Vec::new()
        };
    });
}

#[test]
fn not_in_yields_only_rows_that_are_known_to_differ() {
    let (nulls, keys): (Vec<Row>, Vec<Row>) = (
        vec![[None; 3]],
        (0..9000).map(|key| [Some(key), None, None]).collect(),
    );
    let wide: Vec<Row> = (0..60_000)
        .map(|key| [Some(key * 2 + 5), None, None])
        .collect();
    let with_null = [&keys[..40], &nulls].concat();
    for (key, side) in [(KEY, SIDES[0]), (TEXT, SIDES[1])] {
        let case = Case {
            keys: vec![(key, false)],
            ..Case::new(JoinKind::NotIn(side))
        };
        for list in [
            &[][..],
            &nulls,
            &keys[20..],
            &[&wide[..], &nulls].concat(),
            &wide,
        ] {
            let mut tables = [list; 2];
            tables[side] = &with_null;
            case.check(&runtime(2 * MIB), tables);
        }
    }
}
