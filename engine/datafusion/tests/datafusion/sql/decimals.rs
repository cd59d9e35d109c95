//! Decimal arithmetic, against DataFusion's own.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Decimal128Array, RecordBatch};
use datafusion::prelude::SessionContext;

use super::Session;

#[tokio::test]
async fn decimals_of_every_magnitude_give_the_values_and_errors_of_datafusion() {
    let mut overflows = 0;
    for (seed, bits) in (0..).zip([8, 40, 63, 63, 64, 70, 120]) {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut column = |precision| -> ArrayRef {
            let (least, greatest) = (-1 << bits, (1 << bits) - 1);
            let random = (0..50).map(|_| (rng.u8(..9) > 0).then(|| rng.i128(least..greatest)));
            let values: Decimal128Array = random.chain([Some(least), Some(greatest)]).collect();
            let scale = [0, 2, 4, 19][rng.usize(..4)];
            Arc::new(values.with_precision_and_scale(precision, scale).unwrap())
        };
        let table = RecordBatch::try_from_iter([("a", column(38)), ("b", column(37))]).unwrap();
        let (ours, stock) = (Session::new(), SessionContext::new());
        for ctx in [&ours.ctx, &stock] {
            ctx.register_batch("t", table.clone()).unwrap();
        }
        for terms in [
            "a + b, a - b",
            "a * b",
            "1 - a, b * 3, b + 0.125::decimal(5, 3)",
            "a * (1 - b) * (1 + a)",
        ] {
            let sql = format!("select {terms} from t");
            let run =
                async |ctx: &SessionContext| ctx.sql(&sql).await?.collect().await.map(drop_schema);
            let (found, expected) = (run(&ours.ctx).await.ok(), run(&stock).await.ok());
            overflows += usize::from(expected.is_none());
            assert_eq!(found, expected, "{sql}");
        }
    }
    assert!((1..20).contains(&overflows), "{overflows} overflows");
}

fn drop_schema(batches: Vec<RecordBatch>) -> Vec<ArrayRef> {
    let columns = batches.iter().flat_map(RecordBatch::columns);
    columns.cloned().collect()
}
