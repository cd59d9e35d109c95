//! Decides how each call is computed, and which calls share their work.
//!
//! Rows come from a *source*: the input, or the distinct combinations of the keys and some
//! arguments. A call with a bounded state reads its source straight into the main hash table. Any
//! other call stores its source's rows, and its results reach the main table later, as rows of
//! their own.
//!
//! Every source gives *wide* rows: the input's columns, each row's position, and then the keys.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use arrow::row::{RowConverter, SortField};

use super::Call;
use super::rows::{Condition, pick};
use super::select::SelectPlan;
use super::sorted::{Reduction, SortedPlan};
use super::state::{Pick, Ranking, States, folded};
use super::table::{TablePlan, Update};
use crate::flat::Layout;
use crate::fold::Rank;
use crate::function::Function;
use crate::ordinal::{Width, value_type};
use crate::percentile::Percentile;
use crate::{Error, Result, SortKey};

pub(super) struct Plan {
    /// The index of the rows' positions among the wide columns.
    pub position: usize,
    pub reads_positions: bool,
    pub key_count: usize,
    /// Its feeds are the sources, then the stores, and last keys alone.
    pub main: Arc<TablePlan>,
    /// The input comes first.
    pub sources: Vec<Source>,
    pub stores: Vec<Store>,
}

impl Plan {
    /// Whether all that a thread ever holds is one group's bounded states.
    pub fn holds_one_group(&self) -> bool {
        self.key_count == 0 && self.is_mergeable()
    }

    /// Whether every call reads the input into a state, so that groups can be merged.
    pub fn is_mergeable(&self) -> bool {
        self.sources.len() == 1 && self.stores.is_empty()
    }
}

pub(super) struct Source {
    /// The wide columns that the main table is given.
    pub columns: Vec<usize>,
    pub distinct: Option<Distinct>,
}

/// A first aggregation, by the keys and some arguments.
pub(super) struct Distinct {
    pub columns: Vec<usize>,
    pub condition: Condition,
    pub table: Arc<TablePlan>,
}

pub(super) struct Store {
    pub source: usize,
    pub columns: Vec<usize>,
    pub condition: Condition,
    pub method: Method,
}

pub(super) enum Method {
    Sort(SortedPlan),
    Select(SelectPlan),
}

/// How one call is computed. Columns are wide ones.
enum Approach {
    State {
        states: Box<dyn States>,
        arguments: Vec<usize>,
    },
    Sort(Reduction, Vec<SortKey>),
    Select(Percentile, Width),
}

/// The position of `item`, which is added if it is new.
fn intern(items: &mut Vec<usize>, item: usize) -> usize {
    items
        .iter()
        .position(|&known| known == item)
        .unwrap_or_else(|| {
            items.push(item);
            items.len() - 1
        })
}

pub(super) struct Planner<'a> {
    input: &'a Schema,
    /// Of the wide columns.
    types: Vec<DataType>,
    keys: Vec<usize>,
    states: Vec<Box<dyn States>>,
    /// Each with its updates. Until the plan is finished, their columns lack the keys.
    sources: Vec<(Source, Vec<Update>)>,
    stores: Vec<(Store, Vec<Update>)>,
}

impl<'a> Planner<'a> {
    pub fn new(input: &'a Schema, key_types: Vec<DataType>) -> Self {
        let fields = input.fields().iter();
        let mut types: Vec<_> = fields.map(|field| field.data_type().clone()).collect();
        types.push(DataType::UInt64);
        let keys = (types.len()..types.len() + key_types.len()).collect();
        types.extend(key_types);
        let source = Source {
            columns: Vec::new(),
            distinct: None,
        };
        Self {
            input,
            types,
            keys,
            states: Vec::new(),
            sources: vec![(source, Vec::new())],
            stores: Vec::new(),
        }
    }

    fn position(&self) -> usize {
        self.input.fields().len()
    }

    fn layout(&self, columns: &[usize]) -> Result<Layout> {
        Layout::of_types(&pick(&self.types, columns))
    }

    pub fn add(&mut self, call: &Call) -> Result<()> {
        use Function as F;

        let Some(approach) = self.approach(call)? else {
            let types = call.function.arguments().into_iter();
            let types: Vec<_> = types.map(|column| self.types[column].to_string()).collect();
            let (name, types) = (&call.name, types.join(", "));
            return Err(Error::Invalid(format!("{name} cannot aggregate ({types})")));
        };
        let required = match call.function {
            F::FirstValue(_) | F::LastValue(_) | F::ArrayAgg(_) if !call.ignore_nulls => Vec::new(),
            F::StringAgg { .. } | F::Foreign { .. } => Vec::new(),
            _ => call.function.arguments(),
        };
        let mut condition = Condition {
            filter: call.filter,
            required,
        };
        let source = match deduplicates(call) {
            true => self.distinct_source(call, std::mem::take(&mut condition))?,
            false => 0,
        };
        match approach {
            Approach::State { states, arguments } => {
                self.add_update(source, &arguments, condition);
                self.states.push(states);
                Ok(())
            }
            Approach::Sort(reduction, order) => {
                self.add_sorted(call, source, condition, reduction, &order)
            }
            Approach::Select(percentile, width) => {
                self.add_selected(call, source, condition, percentile, width)
            }
        }
    }

    /// `None` if the function is no aggregate, or does not apply to its arguments.
    fn approach(&self, call: &Call) -> Result<Option<Approach>> {
        use Function as F;

        let arguments = call.function.arguments();
        if let Some(states) = folded(&call.function, self.input) {
            return Ok(Some(Approach::State { states, arguments }));
        }
        let Some(&value) = arguments.first() else {
            return Ok(None);
        };
        let ascending = |column| SortKey::new(column, SortOptions::default());
        let by_value = || {
            vec![SortKey::new(
                value,
                call.order
                    .first()
                    .map_or_else(SortOptions::default, SortKey::options),
            )]
        };
        let in_order = || match call.order.as_slice() {
            [] if deduplicates(call) => vec![ascending(value)],
            [] => vec![ascending(self.position())],
            order => order.to_vec(),
        };
        let is_text = value_type(&self.types[value]).is_string() || self.types[value].is_null();
        Ok(Some(match &call.function {
            F::Min(_) => self.extreme(value, Rank::Least)?,
            F::Max(_) => self.extreme(value, Rank::Greatest)?,
            F::FirstValue(_) => self.pick(value, Rank::Least, &in_order())?,
            F::LastValue(_) => self.pick(value, Rank::Greatest, &in_order())?,
            F::MinBy(_, key) => self.pick(value, Rank::Least, &[ascending(*key)])?,
            F::MaxBy(_, key) => self.pick(value, Rank::Greatest, &[ascending(*key)])?,
            F::ArrayAgg(_) => Approach::Sort(Reduction::List, in_order()),
            F::StringAgg { delimiter, .. } if is_text => {
                Approach::Sort(Reduction::Concatenation(delimiter.clone()), in_order())
            }
            F::Mode(_) => Approach::Sort(Reduction::Mode, by_value()),
            F::Foreign { aggregate, .. } => {
                Approach::Sort(Reduction::User(aggregate.clone()), call.order.clone())
            }
            other => match Percentile::new(other, &self.types[value])? {
                None => return Ok(None),
                Some(percentile) => match Width::of(percentile.result_type()) {
                    Some(width) => Approach::Select(percentile, width),
                    None => Approach::Sort(Reduction::Percentile(percentile), by_value()),
                },
            },
        }))
    }

    fn extreme(&self, value: usize, rank: Rank) -> Result<Approach> {
        let plain = value_type(&self.types[value]);
        let is_fixed = matches!(plain, DataType::FixedSizeBinary(_));
        let is_bytes = plain.is_string() || plain.is_binary() && !is_fixed;
        if !is_bytes || self.types[value].is_run_ends_type() {
            return self.pick(value, rank, &[SortKey::new(value, SortOptions::default())]);
        }
        Ok(Approach::State {
            states: Box::new(Pick::new(&self.types[value], Ranking::Value(rank))?),
            arguments: vec![value],
        })
    }

    fn pick(&self, value: usize, rank: Rank, keys: &[SortKey]) -> Result<Approach> {
        let field = |key: &SortKey| {
            SortField::new_with_options(self.types[key.column()].clone(), key.options())
        };
        let converter = RowConverter::new(keys.iter().map(field).collect())?;
        let states = Pick::new(&self.types[value], Ranking::Keys(rank, converter))?;
        let keys = keys.iter().map(SortKey::column);
        Ok(Approach::State {
            states: Box::new(states),
            arguments: std::iter::once(value).chain(keys).collect(),
        })
    }

    fn distinct_source(&mut self, call: &Call, condition: Condition) -> Result<usize> {
        let mut columns = self.keys.clone();
        let order = call.order.iter().map(SortKey::column);
        for column in call.function.arguments().into_iter().chain(order) {
            intern(&mut columns, column);
        }
        let is_same = |known: &Distinct| known.columns == columns && known.condition == condition;
        let mut sources = self.sources.iter();
        if let Some(index) = sources.position(|(s, _)| s.distinct.as_ref().is_some_and(is_same)) {
            return Ok(index);
        }
        let keys = self.layout(&columns)?;
        let table = Arc::new(TablePlan {
            batch_rows: keys.batch_rows(),
            keys,
            states: Vec::new(),
            feeds: vec![Vec::new()],
            arguments: self.layout(&[])?,
        });
        let source = Source {
            columns: Vec::new(),
            distinct: Some(Distinct {
                columns,
                condition,
                table,
            }),
        };
        self.sources.push((source, Vec::new()));
        Ok(self.sources.len() - 1)
    }

    /// Makes `source` update the state that is added next.
    fn add_update(&mut self, source: usize, arguments: &[usize], condition: Condition) {
        let (Source { columns, .. }, updates) = &mut self.sources[source];
        let mut place = |&column: &usize| intern(columns, column);
        updates.push(Update {
            state: self.states.len(),
            arguments: arguments.iter().map(&mut place).collect(),
            condition: Condition {
                filter: condition.filter.as_ref().map(&mut place),
                required: condition.required.iter().map(place).collect(),
            },
        });
    }

    fn add_sorted(
        &mut self,
        call: &Call,
        source: usize,
        condition: Condition,
        reduction: Reduction,
        order: &[SortKey],
    ) -> Result<()> {
        let mut columns = self.keys.clone();
        let place = |key: &SortKey| SortKey::new(intern(&mut columns, key.column()), key.options());
        let order: Vec<_> = order.iter().map(place).collect();
        let fresh = Store {
            source,
            method: Method::Sort(SortedPlan {
                key_count: self.keys.len(),
                rows: self.layout(&columns)?,
                order,
                reductions: Vec::new(),
                results: self.layout(&self.keys)?,
            }),
            columns,
            condition,
        };
        let arguments = call.function.arguments();
        let empty = reduction.empty_result(&self.types[arguments[0]])?;
        let result_type = empty.data_type().clone();
        let index = self.add_result(fresh, Pick::with_default(empty, Ranking::None)?);

        let Store {
            columns, method, ..
        } = &mut self.stores[index].0;
        if let Method::Sort(plan) = method {
            let arguments = arguments.into_iter().map(|column| intern(columns, column));
            plan.reductions.push((reduction, arguments.collect()));
            plan.rows = Layout::of_types(&pick(&self.types, columns))?;
            let results = plan.results.output().fields().iter();
            plan.results = Layout::of_types(results.map(|f| f.data_type()).chain([&result_type]))?;
        }
        Ok(())
    }

    fn add_selected(
        &mut self,
        call: &Call,
        source: usize,
        condition: Condition,
        percentile: Percentile,
        width: Width,
    ) -> Result<()> {
        let fresh = Store {
            source,
            columns: [self.keys.clone(), call.function.arguments()].concat(),
            condition,
            method: Method::Select(SelectPlan {
                keys: self.layout(&self.keys)?,
                value_type: percentile.result_type().clone(),
                width,
                percentiles: Vec::new(),
            }),
        };
        let index = self.add_result(fresh, Pick::new(percentile.result_type(), Ranking::None)?);
        if let Method::Select(plan) = &mut self.stores[index].0.method {
            let descending = call
                .order
                .first()
                .is_some_and(|key| key.options().descending);
            plan.percentiles.push((percentile, descending));
        }
        Ok(())
    }

    /// Adds the state that takes the next result of a store like `fresh`, and returns that store.
    fn add_result(&mut self, fresh: Store, result: Pick) -> usize {
        let known = self
            .stores
            .iter()
            .position(|(store, _)| store.serves(&fresh));
        let index = known.unwrap_or_else(|| {
            self.stores.push((fresh, Vec::new()));
            self.stores.len() - 1
        });
        let updates = &mut self.stores[index].1;
        updates.push(Update {
            state: self.states.len(),
            arguments: vec![updates.len()],
            condition: Condition::default(),
        });
        self.states.push(Box::new(result));
        index
    }

    pub fn finish(self) -> Result<Plan> {
        let (keys, position) = (self.layout(&self.keys)?, self.position());
        let arguments = self.layout(&self.sources[0].0.columns)?;
        let result_types: Vec<_> = self.states.iter().map(|s| s.result_type()).collect();
        let batch_rows = Layout::of_types(&result_types)?.batch_rows();
        let (mut sources, mut feeds): (Vec<_>, Vec<_>) = self.sources.into_iter().unzip();
        let (stores, results): (Vec<_>, Vec<_>) = self.stores.into_iter().unzip();
        feeds.extend(results);
        feeds.push(Vec::new());
        for source in &mut sources {
            source.columns.splice(..0, self.keys.iter().copied());
        }
        let mut read = (stores.iter().flat_map(|store| &store.columns)).chain(&sources[0].columns);
        Ok(Plan {
            position,
            reads_positions: read.any(|&column| column == position),
            key_count: self.keys.len(),
            main: Arc::new(TablePlan {
                batch_rows: batch_rows.min(keys.batch_rows()),
                keys,
                states: self.states,
                feeds,
                arguments,
            }),
            sources,
            stores,
        })
    }
}

impl Store {
    /// Whether it holds the same rows as `fresh`, which has no calls yet, and treats them alike.
    fn serves(&self, fresh: &Self) -> bool {
        let is_alike = match (&self.method, &fresh.method) {
            (Method::Sort(own), Method::Sort(other)) => own.order == other.order,
            (Method::Select(own), Method::Select(other)) => own.value_type == other.value_type,
            _ => false,
        };
        let has_rows = self.source == fresh.source && self.condition == fresh.condition;
        is_alike && has_rows && self.columns.starts_with(&fresh.columns)
    }
}

/// Whether `DISTINCT` can change the call's result.
fn deduplicates(call: &Call) -> bool {
    use Function::*;
    call.distinct
        && !matches!(
            call.function,
            Min(_)
                | Max(_)
                | BoolAnd(_)
                | BoolOr(_)
                | BitAnd(_)
                | BitOr(_)
                | FirstValue(_)
                | LastValue(_)
                | MinBy(..)
                | MaxBy(..)
        )
}
