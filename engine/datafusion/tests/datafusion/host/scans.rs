use datafusion::physical_plan::displayable;
use datafusion::prelude::ParquetReadOptions;

use super::{MIB, Twins, random_keys};

#[tokio::test]
async fn a_table_that_datafusion_registered_gets_the_bounded_scan() {
    let twins = Twins::new(16 * MIB, 1).with("source", random_keys(13, 1000, 3), 5);
    let folder = tempfile::tempdir().unwrap();
    let copy = |name: &str, options: &str| {
        let path = format!("{}/{name}/", folder.path().display());
        (
            format!("copy source to '{path}' stored as parquet {options}"),
            path,
        )
    };
    let (write_plain, plain) = copy("a b", "options (max_row_group_size 100)");
    let (write_hive, hive) = copy("hive", "partitioned by (s)");
    let write_hive = write_hive.replace("copy source", "copy (select id, 'x' s from source)");
    for sql in [write_plain, write_hive] {
        twins
            .stock
            .sql(&sql)
            .await
            .unwrap()
            .collect()
            .await
            .unwrap();
    }
    for ctx in [&twins.ours, &twins.stock] {
        ctx.register_parquet("t", &plain, ParquetReadOptions::default())
            .await
            .unwrap();
        let create = format!("create external table h stored as parquet location '{hive}'");
        ctx.sql(&create).await.unwrap();
    }
    for (sql, scan) in [
        (
            "select s, k from t where id >= 750",
            "ParquetScanExec: columns=[s, k], row_groups=3",
        ),
        (
            "select id from t limit 150",
            "ParquetScanExec: columns=[id], row_groups=2",
        ),
        (
            "select id, s from h where id < 5",
            "ParquetScanExec: columns=[id, s]",
        ),
    ] {
        let plan = displayable(twins.agree(sql).await.as_ref())
            .indent(false)
            .to_string();
        assert!(plan.contains(scan), "{plan}");
    }
}
