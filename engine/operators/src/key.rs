//! Sort keys, and the one rule in which our order differs from Arrow's: -0.0 equals 0.0, and all
//! NaNs are equal and greatest.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, make_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Float16Type, Float32Type, Float64Type,
};

use crate::Result;

/// A column to order by, with its direction and the place of its NULLs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SortKey {
    column: usize,
    options: SortOptions,
}

impl SortKey {
    /// Orders by the input column at this index.
    pub fn new(column: usize, options: SortOptions) -> Self {
        Self { column, options }
    }

    /// The index of the column in the input.
    pub fn column(&self) -> usize {
        self.column
    }

    /// The direction and the place of NULLs.
    pub fn options(&self) -> SortOptions {
        self.options
    }
}

/// Rewrites zeros and NaNs, at any depth, so that Arrow's comparisons agree with ours.
pub fn canonical(array: &ArrayRef) -> Result<ArrayRef> {
    type Half = <Float16Type as ArrowPrimitiveType>::Native;
    Ok(match array.data_type() {
        DataType::Float16 => canonical_floats::<Float16Type>(array, Half::NAN),
        DataType::Float32 => canonical_floats::<Float32Type>(array, f32::NAN),
        DataType::Float64 => canonical_floats::<Float64Type>(array, f64::NAN),
        _ => {
            let data = array.to_data();
            if data.child_data().is_empty() {
                return Ok(Arc::clone(array));
            }
            let children = data.child_data().iter();
            let children = children
                .map(|child| Ok(canonical(&make_array(child.clone()))?.to_data()))
                .collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
    })
}

fn canonical_floats<T: ArrowPrimitiveType>(array: &ArrayRef, nan: T::Native) -> ArrayRef {
    let zero = T::Native::ZERO;
    let rewrite = |value: T::Native| match value.partial_cmp(&zero) {
        None => nan,
        Some(std::cmp::Ordering::Equal) => zero,
        Some(_) => value,
    };
    Arc::new(array.as_primitive::<T>().unary::<_, T>(rewrite))
}

/// Whether [`canonical`] can change values of this type.
pub(crate) fn holds_floats(data_type: &DataType) -> bool {
    let children = ArrayData::new_empty(data_type).into_parts().5;
    data_type.is_floating() || children.iter().any(|data| holds_floats(data.data_type()))
}
