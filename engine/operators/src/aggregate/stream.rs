//! Aggregates an input whose equal keys lie together, a segment at a time.
//!
//! A segment ends with a group, and is about one batch long unless a group is longer. No group
//! spans two segments, so each is an aggregation of its own.

use arrow::array::RecordBatch;

use super::boundaries::Boundaries;
use super::output::Groups;
use crate::Result;

pub(super) type Segment<'a> = &'a mut (dyn Iterator<Item = Result<RecordBatch>> + Send);

pub(super) fn by_segment<I: Iterator<Item = Result<RecordBatch>> + Send>(
    batches: Result<Boundaries<I>>,
    aggregate: impl Fn(Segment) -> Result<Groups> + Send,
) -> impl Iterator<Item = Result<RecordBatch>> + Send {
    // The batches to come, and the rows after the last segment. `None` after the end or an error.
    let mut input = Some(batches.map(|batches| (batches, None)));
    let segments = std::iter::from_fn(move || {
        let (mut batches, mut rest) = match input.take()? {
            Ok(input) => input,
            Err(error) => return Some(Err(error)),
        };
        let (first, mut has_ended, mut goes_on) = (rest.take(), false, false);
        let later = std::iter::from_fn(|| {
            let next = (!has_ended).then(|| batches.next_batch())?.transpose()?;
            Some(next.map(|(batch, ends): (RecordBatch, Vec<usize>)| {
                let Some(&end) = ends.last() else {
                    return batch;
                };
                (has_ended, goes_on) = (true, batches.has_more());
                rest = Some(batch.slice(end, batch.num_rows() - end));
                batch.slice(0, end)
            }))
        });
        let groups = aggregate(&mut first.map(Ok).into_iter().chain(later));
        if groups.is_ok() && goes_on {
            input = Some(Ok((batches, rest)));
        }
        Some(groups)
    });
    segments.flat_map(|groups| {
        let (groups, error) = match groups {
            Ok(groups) => (Some(groups), None),
            Err(error) => (None, Some(Err(error))),
        };
        groups.into_iter().flatten().chain(error)
    })
}
