//! One ordered stream that several threads decode.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, StringArray};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use spillring::Runtime;

use super::{Files, batch, groups_of, integers};

const ROWS: i64 = 30_500;

/// The text is most of the work, so the lanes take row groups in turn.
#[tokio::test]
async fn row_groups_that_are_decoded_side_by_side_keep_their_order() {
    let text = (0..ROWS).map(|id| (id % 9 > 0).then(|| format!("{id:080}")));
    let written = batch([
        ("id", integers(0..ROWS)),
        ("s", Arc::new(StringArray::from_iter(text))),
    ]);
    let files = Files::of(&written, groups_of(1000));
    let runtime = Runtime::builder()
        .with_memory_limit(256 << 20)
        .build()
        .unwrap();
    // The filter leaves every row, a third of the groups, or nothing.
    for (modulus, rest) in [(1, 0), (3, 1), (2, 2)] {
        let passed = (0..ROWS).map(|id| Some(id / 1000 % modulus == rest));
        let want = filter_record_batch(&written, &BooleanArray::from_iter(passed)).unwrap();
        let sql = format!("select * from t where id / 1000 % {modulus} = {rest}");
        for threads in [2, 3, 8] {
            let ctx = files.context(threads).unwrap();
            spillring_datafusion::install(&ctx, &runtime).unwrap();
            let frame = ctx.sql(&sql).await.unwrap();
            let schema = Arc::clone(frame.schema().inner());
            let got = concat_batches(&schema, &frame.collect().await.unwrap()).unwrap();
            assert!(
                got.columns() == want.columns(),
                "{sql} on {threads} threads"
            );
        }
    }
}
