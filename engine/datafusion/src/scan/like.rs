//! Evaluates a `LIKE` such as `'%red%green%'` by substring search.
//!
//! Arrow searches each value by itself, and with a regular expression once the pattern has two parts.
//! Here one search for the longest part runs over the text of the whole batch, and only the values in
//! which it finds that part are matched in full.

use datafusion::arrow::array::{Array, BooleanArray, BooleanBufferBuilder, StringArray};
use datafusion::physical_expr::expressions::{Column, LikeExpr, Literal};
use memchr::memmem::Finder;

use crate::exec::Expression;

#[derive(Debug)]
pub(super) struct SubstringPattern {
    /// What stands before the first `%`, between them, and after the last.
    prefix: String,
    parts: Vec<Finder<'static>>,
    suffix: String,
    longest_part: Finder<'static>,
    is_negated: bool,
}

impl SubstringPattern {
    /// `None` unless the expression matches a column with a constant whose only wildcard is `%`, and
    /// which has text between two of those.
    pub fn of(expression: &Expression) -> Option<Self> {
        let like = expression.downcast_ref::<LikeExpr>()?;
        let pattern = like.pattern().downcast_ref::<Literal>()?.value();
        let pattern = pattern.try_as_str()??;
        if like.case_insensitive() || !like.expr().is::<Column>() || pattern.contains(['_', '\\']) {
            return None;
        }
        let (prefix, rest) = pattern.split_once('%')?;
        let (middle, suffix) = rest.rsplit_once('%')?;
        let parts = middle.split('%').filter(|part| !part.is_empty());
        let parts: Vec<_> = parts.map(|part| Finder::new(part).into_owned()).collect();
        Some(Self {
            longest_part: parts.iter().max_by_key(|part| part.needle().len())?.clone(),
            prefix: prefix.to_owned(),
            parts,
            suffix: suffix.to_owned(),
            is_negated: like.negated(),
        })
    }

    pub fn evaluate(&self, values: &StringArray) -> BooleanArray {
        let offsets = values.value_offsets();
        let text = &values.value_data()[..offsets[values.len()] as usize];
        let mut outcomes = BooleanBufferBuilder::new(values.len());
        outcomes.append_n(values.len(), self.is_negated);
        let mut row = 0;
        while let Some(found) = self.longest_part.find(&text[offsets[row] as usize..]) {
            let found = offsets[row] + found as i32;
            while offsets[row + 1] <= found {
                row += 1;
            }
            outcomes.set_bit(row, self.matches(values.value(row)) != self.is_negated);
            row += 1;
        }
        BooleanArray::new(outcomes.finish(), values.nulls().cloned())
    }

    /// Taking the first occurrence of each part leaves the most room for the next.
    fn matches(&self, value: &str) -> bool {
        let inner = value.strip_prefix(&self.prefix);
        let inner = inner.and_then(|rest| rest.strip_suffix(&self.suffix));
        let rest = inner.and_then(|inner| {
            self.parts.iter().try_fold(inner.as_bytes(), |rest, part| {
                Some(&rest[part.find(rest)? + part.needle().len()..])
            })
        });
        rest.is_some()
    }
}
