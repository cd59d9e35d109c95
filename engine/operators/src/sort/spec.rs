//! What every phase of a sort needs to know about it.

use std::sync::Arc;

use super::compare::FlatKey;
use crate::flat::Layout;
use crate::{Result, SortKey};

#[derive(Clone, Debug)]
pub(super) struct Spec {
    pub layout: Arc<Layout>,
    pub keys: Arc<[FlatKey]>,
    pub threads: usize,
    pub expected_rows: Option<usize>,
}

impl Spec {
    /// Adds the keys to `layout`, where it lacks them.
    pub fn new(mut layout: Layout, keys: &[SortKey]) -> Result<Self> {
        let keys = keys.iter().map(|key| FlatKey::new(*key, &mut layout));
        Ok(Self {
            keys: keys.collect::<Result<_>>()?,
            layout: Arc::new(layout),
            threads: 1,
            expected_rows: None,
        })
    }
}
