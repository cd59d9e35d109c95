//! Which percentiles are selected from which values.

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::Result;
use crate::flat::Layout;
use crate::ordinal::{self, Wide, Width};
use crate::percentile::Percentile;

/// Percentiles of the same values.
pub(in crate::aggregate) struct SelectPlan {
    pub keys: Layout,
    pub value_type: DataType,
    pub width: Width,
    /// Each with whether it counts from the greatest value.
    pub percentiles: Vec<(Percentile, bool)>,
}

impl SelectPlan {
    pub(super) fn ordinals(&self, values: &ArrayRef) -> Result<Vec<u8>> {
        let values = cast(values, &self.value_type)?;
        Ok(match self.width {
            Width::Bits64 => bytemuck::cast_slice(&ordinal::load::<i64>(&values)?).to_vec(),
            Width::Bits128 => bytemuck::cast_slice(&ordinal::load::<i128>(&values)?).to_vec(),
            Width::Bits256 => bytemuck::cast_slice(&ordinal::load::<Wide>(&values)?).to_vec(),
        })
    }
}
