//! A normal form for analysed plans, in which aliases and the order of columns are gone.
//!
//! A plan is a [`Relation`], which says what rows there are, and an expression for each column.
//! The leaves of those expressions are *atoms*: the columns of a table, and what an aggregate, a
//! window or a join makes. Such an atom holds its defining expression, so it needs no name.
//!
//! Equal forms have equal results. A node of any other kind is opaque, and is compared as written.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality};
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{
    Between, BinaryExpr, Distinct, Expr, Join, LogicalPlan, Operator, SortExpr, cast, lit,
};

use super::source::{DetachedPlan, TableId};

/// Inlining can double an expression at every projection, so larger ones are not normalised.
const LARGEST_EXPRESSION_NODES: usize = 2048;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct NormalForm {
    pub relation: Relation,
    pub outputs: Vec<Expr>,
}

/// The rows of `base` that pass all `filters`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Relation {
    pub base: Arc<Base>,
    pub filters: ExprSet,
    /// Empty if the rows come in no promised order.
    pub order: Vec<SortExpr>,
    /// The number of bases beneath this one. Atoms are marked with it, so that equal expressions
    /// at different levels of a plan stay distinct.
    depth: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Base {
    Table(TableId),
    Groups {
        input: Relation,
        keys: ExprSet,
    },
    Windows(Relation),
    Limit(Relation, [Option<Box<Expr>>; 2]),
    Join {
        sides: [Relation; 2],
        kind: (JoinType, NullEquality, bool),
        on: ExprSet,
        filters: ExprSet,
    },
    Union(Vec<NormalForm>),
    Opaque(DetachedPlan),
}

/// Expressions whose order does not matter to equality.
#[derive(Clone, Debug, Default)]
pub(super) struct ExprSet(pub Vec<Expr>);

impl PartialEq for ExprSet {
    fn eq(&self, other: &Self) -> bool {
        let within = |a: &Self, b: &Self| a.0.iter().all(|item| b.0.contains(item));
        within(self, other) && within(other, self)
    }
}

impl Relation {
    fn new(base: Base, depth: usize) -> Self {
        Self {
            base: Arc::new(base),
            filters: ExprSet::default(),
            order: Vec::new(),
            depth,
        }
    }

    fn atom(&self, definition: Expr) -> Expr {
        atom(definition, self.depth.to_string())
    }
}

/// The query's own aliases are stripped, which leaves `Alias` free to mark atoms.
fn atom(definition: Expr, mark: impl Into<String>) -> Expr {
    Expr::Alias(Alias::new(definition, None::<&str>, mark))
}

/// The expression that an atom was made from.
pub(super) fn definition(atom: &Expr) -> Option<&Expr> {
    match atom {
        Expr::Alias(alias) => Some(&alias.expr),
        _ => None,
    }
}

pub(super) fn is_atom(expr: &Expr) -> bool {
    matches!(expr, Expr::Alias(_) | Expr::Column(_))
}

fn numbered(indexes: impl Iterator<Item = usize>) -> Vec<Expr> {
    let column = |index: usize| Expr::Column(Column::new_unqualified(index.to_string()));
    indexes.map(column).collect()
}

impl NormalForm {
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        let form = Self::normalised(plan).or_else(|| Self::opaque(plan))?;
        (form.outputs.len() == plan.schema().fields().len()).then_some(form)
    }

    fn opaque(plan: &LogicalPlan) -> Option<Self> {
        let mut relation = Relation::new(Base::Opaque(DetachedPlan::new(plan)?), 0);
        let sorts = |node: &LogicalPlan| {
            Ok(matches!(
                node,
                LogicalPlan::Sort(_) | LogicalPlan::Distinct(Distinct::On(_))
            ))
        };
        if plan.exists(sorts).ok()? {
            relation.order = vec![lit("as it comes").sort(true, true)];
        }
        let outputs = numbered(0..plan.schema().fields().len());
        Some(Self { relation, outputs })
    }

    fn normalised(plan: &LogicalPlan) -> Option<Self> {
        // Checked before any input is visited, so that giving up costs no second visit.
        plan.expressions().iter().all(can_move).then_some(())?;
        match plan {
            LogicalPlan::TableScan(scan) if scan.filters.is_empty() && scan.fetch.is_none() => {
                let all = || (0..scan.source.schema().fields().len()).collect();
                let columns = scan.projection.clone().unwrap_or_else(all);
                Some(Self {
                    relation: Relation::new(Base::Table(TableId::of(scan)?), 0),
                    outputs: numbered(columns.into_iter()),
                })
            }
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input),
            LogicalPlan::Projection(projection) => {
                let mut form = Self::of(&projection.input)?;
                form.outputs = form.inline_all(&projection.expr, projection.input.schema())?;
                Some(form)
            }
            LogicalPlan::Filter(filter) => {
                let mut form = Self::of(&filter.input)?;
                let predicate = form.inline(&filter.predicate, filter.input.schema())?;
                form.relation.filters.0.extend(conjuncts(predicate));
                Some(form)
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                let mut form = Self::of(&sort.input)?;
                let key = |key: &SortExpr| {
                    Some(key.with_expr(form.inline(&key.expr, sort.input.schema())?))
                };
                form.relation.order = sort.expr.iter().map(key).collect::<Option<_>>()?;
                Some(form)
            }
            LogicalPlan::Limit(limit) => {
                let Self { relation, outputs } = Self::of(&limit.input)?;
                let (order, depth) = (relation.order.clone(), relation.depth + 1);
                let base = Base::Limit(relation, [limit.skip.clone(), limit.fetch.clone()]);
                let relation = Relation {
                    order,
                    ..Relation::new(base, depth)
                };
                Some(Self { relation, outputs })
            }
            LogicalPlan::Window(window) => {
                let mut form = Self::of(&window.input)?;
                let calls = form.inline_all(&window.window_expr, window.input.schema())?;
                let input = &form.relation;
                let is_stacked = matches!(*input.base, Base::Windows(_))
                    && input.filters.0.is_empty()
                    && input.order.is_empty();
                if !is_stacked {
                    form.relation = Relation::new(Base::Windows(input.clone()), input.depth + 1);
                }
                let atoms = calls.into_iter().map(|call| form.relation.atom(call));
                form.outputs.extend(atoms);
                Some(form)
            }
            LogicalPlan::Aggregate(aggregate) => {
                let (form, schema) = (Self::of(&aggregate.input)?, aggregate.input.schema());
                let keys = form.inline_all(&aggregate.group_expr, schema)?;
                let calls = form.inline_all(&aggregate.aggr_expr, schema)?;
                Some(Self::grouped(form.relation, keys, calls))
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let form = Self::of(input)?;
                Some(Self::grouped(form.relation, form.outputs, Vec::new()))
            }
            LogicalPlan::Join(join) if join.right.all_out_ref_exprs().is_empty() => {
                Self::joined(join)
            }
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| Self::of(input));
                Some(Self {
                    relation: Relation::new(Base::Union(inputs.collect::<Option<_>>()?), 0),
                    outputs: numbered(0..union.schema.fields().len()),
                })
            }
            _ => None,
        }
    }

    fn grouped(input: Relation, keys: Vec<Expr>, calls: Vec<Expr>) -> Self {
        let (depth, columns) = (input.depth + 1, keys.clone().into_iter().chain(calls));
        let keys = ExprSet(keys);
        let relation = Relation::new(Base::Groups { input, keys }, depth);
        let outputs = columns.map(|column| relation.atom(column)).collect();
        Self { relation, outputs }
    }

    fn joined(join: &Join) -> Option<Self> {
        let (left, right) = (Self::of(&join.left)?, Self::of(&join.right)?);
        let depth = left.relation.depth.max(right.relation.depth) + 1;
        // Even a constant is an atom of its side, since an outer join can make it NULL.
        let marked = |outputs: Vec<Expr>, side: &str| {
            let mark = format!("{side} {depth}");
            outputs.into_iter().map(move |output| atom(output, &mark))
        };
        let columns = marked(left.outputs, "left").chain(marked(right.outputs, "right"));
        let columns: Vec<_> = columns.collect();
        let schema = join.left.schema().join(join.right.schema()).ok()?;
        let inline = |expr: Expr| inline(expr, &schema, &columns);

        let on = join.on.iter().cloned().map(|(a, b)| inline(a.eq(b)));
        let filter = join.filter.iter().cloned().map(inline);
        let filter: Vec<_> = filter.collect::<Option<_>>()?;
        let base = Base::Join {
            sides: [left.relation, right.relation],
            kind: (join.join_type, join.null_equality, join.null_aware),
            on: ExprSet(on.collect::<Option<_>>()?),
            filters: ExprSet(filter.into_iter().flat_map(conjuncts).collect()),
        };
        let outputs = join.schema.columns().into_iter().map(Expr::Column);
        Some(Self {
            relation: Relation::new(base, depth),
            outputs: outputs.map(inline).collect::<Option<_>>()?,
        })
    }

    fn inline(&self, expr: &Expr, schema: &DFSchema) -> Option<Expr> {
        inline(expr.clone(), schema, &self.outputs)
    }

    fn inline_all(&self, exprs: &[Expr], schema: &DFSchema) -> Option<Vec<Expr>> {
        exprs.iter().map(|expr| self.inline(expr, schema)).collect()
    }
}

/// Whether `expr` means the same if it is copied, and moved to another node.
fn can_move(expr: &Expr) -> bool {
    let is_fixed = |node: &Expr| {
        Ok(node.is_volatile_node()
            || matches!(
                node,
                Expr::Exists(_)
                    | Expr::InSubquery(_)
                    | Expr::SetComparison(_)
                    | Expr::ScalarSubquery(_)
                    | Expr::OuterReferenceColumn(..)
                    | Expr::GroupingSet(_)
                    | Expr::Unnest(_)
                    | Expr::HigherOrderFunction(_)
            ))
    };
    matches!(expr.exists(is_fixed), Ok(false))
}

/// Replaces each column of `schema` with its expression among `columns`.
fn inline(expr: Expr, schema: &DFSchema, columns: &[Expr]) -> Option<Expr> {
    let inlined = expr.transform_up(|node| {
        Ok(Transformed::yes(match node {
            Expr::Column(column) => columns[schema.index_of_column(&column)?].clone(),
            Expr::Alias(alias) => *alias.expr,
            // A cast that was written and one that was implied differ in their fields' details.
            Expr::Cast(to) if to.field.metadata().is_empty() => {
                cast(*to.expr, to.field.data_type().clone())
            }
            // Timestamp literals compare equal across time zones. Their casts do not.
            Expr::Literal(ref value, _)
                if matches!(value.data_type(), DataType::Timestamp(_, Some(_))) =>
            {
                let data_type = value.data_type();
                cast(node, data_type)
            }
            other => other,
        }))
    });
    let (inlined, mut nodes) = (inlined.ok()?.data, 0);
    let count = inlined.apply(|_| {
        nodes += 1;
        Ok(match nodes {
            ..=LARGEST_EXPRESSION_NODES => TreeNodeRecursion::Continue,
            _ => TreeNodeRecursion::Stop,
        })
    });
    matches!(count, Ok(TreeNodeRecursion::Continue)).then_some(inlined)
}

/// DataFusion's own splitting looks through aliases, which would take atoms apart.
fn conjuncts(predicate: Expr) -> Vec<Expr> {
    let (mut pending, mut found) = (vec![predicate], Vec::new());
    while let Some(next) = pending.pop() {
        match next {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::And,
                right,
            }) => pending.extend([*right, *left]),
            Expr::Between(Between {
                expr,
                negated: false,
                low,
                high,
            }) => found.extend([expr.clone().gt_eq(*low), expr.lt_eq(*high)]),
            other => found.push(other),
        }
    }
    found
}
