//! The states of an aggregate that is a [`Fold`]: one small value of fixed size for each group.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Schema};

use super::States;
use crate::Result;
use crate::flat::{Column, Extents};
use crate::fold::{self, Fold, WithFold};
use crate::function::Function;

/// The states of `function`, if it has a fold for the types of its arguments.
pub(in crate::aggregate) fn folded(
    function: &Function,
    schema: &Schema,
) -> Option<Box<dyn States>> {
    struct Boxed;

    impl WithFold for Boxed {
        type Output = Box<dyn States>;

        fn with<F: Fold>(self, fold: F) -> Self::Output {
            let states = Vec::new();
            Box::new(Folded { fold, states })
        }
    }

    fold::dispatch(function, schema, Boxed)
}

struct Folded<F: Fold> {
    fold: F,
    states: Vec<F::State>,
}

impl<F: Fold> States for Folded<F> {
    fn fresh(&self) -> Box<dyn States> {
        let (fold, states) = (self.fold.clone(), Vec::new());
        Box::new(Self { fold, states })
    }

    fn result_type(&self) -> DataType {
        self.fold.result_type()
    }

    fn group_bytes(&self) -> usize {
        size_of::<F::State>()
    }

    fn resize(&mut self, groups: usize) {
        self.states.resize(groups, F::EMPTY);
    }

    fn update(
        &mut self,
        groups: &[u32],
        arguments: &[ArrayRef],
        present: Option<&NullBuffer>,
    ) -> Result<()> {
        if let [only] = self.states.as_mut_slice() {
            *only = F::extend(*only, &self.fold.leaves(arguments, groups.len(), present)?);
            return Ok(());
        }
        let leaves = self.fold.load(arguments, groups.len())?;
        let states = self.states.as_mut_slice();
        let mut add = |group: u32, leaf| {
            let state = &mut states[group as usize];
            *state = F::combine(*state, F::lift(leaf));
        };
        match present {
            None => (groups.iter().zip(leaves)).for_each(|(&group, leaf)| add(group, leaf)),
            Some(present) => {
                (present.valid_indices()).for_each(|row| add(groups[row], leaves[row]))
            }
        }
        Ok(())
    }

    fn export(&mut self, groups: Range<usize>) -> Column<'_> {
        Column {
            valid: None,
            extents: Extents::Uniform(size_of::<F::State>()),
            bytes: bytemuck::cast_slice(&self.states[groups]),
        }
    }

    fn merge(&mut self, groups: &[u32], states: Column) {
        let states = states.bytes.chunks_exact(size_of::<F::State>());
        for (&group, other) in groups.iter().zip(states) {
            let state = &mut self.states[group as usize];
            *state = F::combine(*state, bytemuck::pod_read_unaligned(other));
        }
    }

    fn finish(&self, groups: Range<usize>) -> Result<ArrayRef> {
        self.fold.finish(&self.states[groups])
    }
}
