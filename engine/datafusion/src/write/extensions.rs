//! Lets `COPY ... TO 'name.ext'` get through DataFusion's SQL planner with every extension that
//! the writers know. That planner accepts only the extensions of registered file formats.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{GetExt, Result, plan_err};
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};

const EXTENSIONS: [&str; 10] = [
    "tsv", "jsonl", "ndjson", "arrows", "feather", "ipc", "pq", "gz", "zst", "bz2",
];

/// An extension that is not the name of one of DataFusion's formats.
#[derive(Debug)]
pub(super) struct Extension(pub &'static str);

pub(super) fn register(formats: &mut Vec<Arc<dyn FileFormatFactory>>) {
    for extension in EXTENSIONS {
        if formats.iter().all(|known| known.get_ext() != extension) {
            formats.push(Arc::new(Extension(extension)));
        }
    }
}

impl GetExt for Extension {
    fn get_ext(&self) -> String {
        self.0.to_owned()
    }
}

impl FileFormatFactory for Extension {
    fn create(&self, _: &dyn Session, _: &HashMap<String, String>) -> Result<Arc<dyn FileFormat>> {
        plan_err!("the extension {} names a format only in COPY", self.0)
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(CsvFormat::default())
    }
}
