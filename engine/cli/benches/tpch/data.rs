//! The TPC-H tables as Parquet files, generated once for each scale.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::csv::ReaderBuilder;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};

use crate::Result;

pub struct Table {
    pub name: &'static str,
    pub path: PathBuf,
}

/// Makes the tables that `folder` does not hold yet.
pub fn tables(folder: &Path, scale: f64) -> Result<Vec<Table>> {
    fs::create_dir_all(folder)?;
    macro_rules! table {
        ($name:literal, $generator:ident, $prefix:literal, $columns:literal) => {{
            let path = folder.join(concat!($name, ".parquet"));
            if !path.exists() {
                eprintln!("generating {}", path.display());
                write(
                    &path,
                    schema($prefix, $columns),
                    $generator::new(scale, 1, 1).iter(),
                )?;
            }
            Table { name: $name, path }
        }};
    }
    Ok(vec![
        table!("region", RegionGenerator, "r", "regionkey name comment"),
        table!(
            "nation",
            NationGenerator,
            "n",
            "nationkey name regionkey comment"
        ),
        table!(
            "supplier",
            SupplierGenerator,
            "s",
            "suppkey name address nationkey phone acctbal comment"
        ),
        table!(
            "customer",
            CustomerGenerator,
            "c",
            "custkey name address nationkey phone acctbal mktsegment comment"
        ),
        table!(
            "part",
            PartGenerator,
            "p",
            "partkey name mfgr brand type size container retailprice comment"
        ),
        table!(
            "partsupp",
            PartSuppGenerator,
            "ps",
            "partkey suppkey availqty supplycost comment"
        ),
        table!(
            "orders",
            OrderGenerator,
            "o",
            "orderkey custkey orderstatus totalprice orderdate orderpriority clerk \
             shippriority comment"
        ),
        table!(
            "lineitem",
            LineItemGenerator,
            "l",
            "orderkey partkey suppkey linenumber quantity extendedprice discount tax returnflag \
             linestatus shipdate commitdate receiptdate shipinstruct shipmode comment"
        ),
    ])
}

fn schema(prefix: &str, columns: &str) -> Schema {
    let fields = columns.split(' ').map(|name| {
        let data_type = match name {
            "size" | "availqty" | "linenumber" | "shippriority" => DataType::Int32,
            "acctbal" | "supplycost" | "quantity" | "discount" | "tax" => {
                DataType::Decimal128(15, 2)
            }
            _ if name.ends_with("price") => DataType::Decimal128(15, 2),
            _ if name.ends_with("key") => DataType::Int64,
            _ if name.ends_with("date") => DataType::Date32,
            _ => DataType::Utf8,
        };
        Field::new(format!("{prefix}_{name}"), data_type, false)
    });
    Schema::new(fields.collect::<Vec<_>>())
}

/// A row displays as its values, each followed by a bar.
fn write(path: &Path, schema: Schema, rows: impl Iterator<Item = impl Display>) -> Result<()> {
    let (schema, partial) = (Arc::new(schema), path.with_extension("partial"));
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .build();
    let mut writer =
        ArrowWriter::try_new(File::create(&partial)?, schema.clone(), Some(properties))?;
    let mut rows = rows.peekable();
    while rows.peek().is_some() {
        let mut text = Vec::new();
        for row in rows.by_ref().take(8192) {
            write!(text, "{row}")?;
            text.pop();
            text.push(b'\n');
        }
        for batch in ReaderBuilder::new(schema.clone())
            .with_delimiter(b'|')
            .build(&text[..])?
        {
            writer.write(&batch?)?;
        }
    }
    writer.close()?;
    Ok(fs::rename(partial, path)?)
}
