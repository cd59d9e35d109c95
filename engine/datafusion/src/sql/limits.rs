//! Refuses statements that would overflow the stack or take too long to plan.
//!
//! The tokens bound the depth of the syntax tree before it is built. The tree bounds the size of the
//! plan, which repeats a `WITH` query for each use and some operands for each level of nesting.

use std::collections::HashMap;

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, GroupByExpr, Query, Select, TableFactor};
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::build::{folded, name_of};
use super::pass::{self, Pass};
use crate::rewrite::QUERY_DEPTH;

/// The deepest nesting of brackets and `CASE`.
const NESTING: usize = 100;

/// The parser recurses a few times for each level of nesting.
pub(super) const PARSER_RECURSION: usize = 4 * NESTING;

/// The most operators on one path from the root of the tree to a leaf.
const OPERATOR_DEPTH: usize = 1_000;

/// The most tables in one `FROM`.
const TABLES: usize = 256;

/// The most items in one select list.
const COLUMNS: usize = 16_384;

/// As many as PostgreSQL allows: a `CUBE` of twelve.
const GROUPING_SETS: u64 = 4_096;

/// A statement may expand to this many nodes, plus [`EXPANSION_FACTOR`] for each that was written.
const EXPANDED_NODES: u64 = 30_000;
const EXPANSION_FACTOR: u64 = 20;

/// What a select costs to plan, in nodes of an expression.
const SELECT_NODES: u64 = 10;

/// Tokens take a hundred times the memory of their text, so this much of a statement is checked
/// before the rest is read.
const FIRST_BYTES: usize = 64 << 10;

pub(super) fn tokenize(dialect: &dyn Dialect, sql: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Vec::new();
    let mut bytes = FIRST_BYTES;
    loop {
        let text = &sql[..sql.floor_char_boundary(bytes)];
        let outcome = Tokenizer::new(dialect, text).tokenize_with_location_into_buf(&mut tokens);
        check_depth(&tokens)?;
        if text.len() == sql.len() {
            outcome.map_err(ParserError::from)?;
            return Ok(tokens);
        }
        tokens.clear();
        bytes *= 4;
    }
}

/// The operators so far within one pair of brackets, by how tightly they bind.
#[derive(Default)]
struct Level {
    is_case: bool,
    /// Those between queries or tables.
    relational: usize,
    /// `AND` and `OR` in the current expression.
    logical: usize,
    /// The others, since the last `AND` or `OR`.
    scalar: usize,
    /// The depth of the current expression's deepest operand.
    below: usize,
    /// The depth of the deepest expression before the current one.
    earlier: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.relational + self.earlier.max(self.logical + self.scalar + self.below)
    }
}

/// `a + b + c + ...` has no brackets, yet parses to a tree as deep as it is long.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::*;
    let (mut outer, mut level) = (Vec::<Level>::new(), Level::default());
    for token in tokens {
        let keyword = match &token.token {
            Token::Word(word) => word.keyword,
            _ => NoKeyword,
        };
        let closes = matches!(token.token, Token::RParen | Token::RBracket | Token::RBrace);
        match (&token.token, keyword) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, CASE) => {
                level.scalar += usize::from(token.token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
                level.is_case = keyword == CASE;
            }
            _ if closes || (keyword == END && level.is_case) => {
                let depth = level.depth();
                level = outer.pop().unwrap_or_default();
                level.below = level.below.max(depth);
            }
            (Token::Comma, _) | (_, WHEN | THEN | ELSE | SELECT | WHERE | ON) => {
                level.earlier = level.depth() - level.relational;
                (level.logical, level.scalar, level.below) = (0, 0, 0);
            }
            (Token::VerticalBarRightAngleBracket, _)
            | (_, UNION | INTERSECT | EXCEPT | MINUS | JOIN | APPLY | PIVOT | UNPIVOT)
            | (_, MATCH_RECOGNIZE | EXPLAIN | DESCRIBE | PREPARE) => level.relational += 1,
            (_, AND | OR) => {
                level.below = level.below.max(level.scalar);
                (level.logical, level.scalar) = (level.logical + 1, 0);
            }
            (_, XOR | NOT | IS | AT | IN | LIKE | ILIKE | SIMILAR | RLIKE | REGEXP | MATCH)
            | (_, COLLATE | NOTNULL | OPERATOR | DIV | MEMBER | OVERLAPS | DESC) => {
                level.scalar += 1
            }
            (Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_), _)
            | (Token::Whitespace(_) | Token::Period, _) => {}
            _ => level.scalar += 1,
        }
        let line = token.span.start.line;
        if outer.len() > NESTING {
            return plan_err!(
                "at line {line} the SQL passes the limit of {NESTING} levels of nesting: split it \
                 into views"
            );
        }
        if level.depth() > OPERATOR_DEPTH {
            return plan_err!(
                "at line {line} the SQL passes the limit of {OPERATOR_DEPTH} chained operators: use IN, \
                 VALUES or a join"
            );
        }
    }
    Ok(())
}

pub(super) fn check_tree(statement: &mut Statement) -> Result<()> {
    let mut growth = Growth::default();
    pass::run(statement, &mut growth)?;
    let limit = EXPANDED_NODES + EXPANSION_FACTOR * growth.written;
    if growth.largest.nodes > limit {
        return plan_err!(
            "the statement expands past its limit of {limit} terms. A WITH query is repeated for \
             each use, and so is the first operand of COALESCE, BETWEEN, CASE and IN: nest them \
             less, or store a step with CREATE TABLE"
        );
    }
    if growth.largest.queries > QUERY_DEPTH {
        return plan_err!(
            "the statement passes the limit of {QUERY_DEPTH} queries that read one another: store \
             a step with CREATE TABLE"
        );
    }
    Ok(())
}

/// The size of a subtree once it is expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: u64,
    /// The longest chain of queries within queries.
    queries: usize,
}

/// The sizes of those children of a node that the walk has left.
#[derive(Default)]
struct Children {
    all: Size,
    first_nodes: Option<u64>,
    last_nodes: u64,
}

#[derive(Default)]
struct Growth {
    written: u64,
    largest: Size,
    open: Vec<Children>,
    /// The names of the `WITH` queries, by their addresses in the tree.
    cte_names: HashMap<*const Query, String>,
    cte_sizes: HashMap<String, Size>,
}

impl Growth {
    fn enter(&mut self, nodes: u64) -> Result<()> {
        self.written += nodes;
        self.open.push(Children::default());
        self.add(Size { nodes, queries: 0 });
        self.open.last_mut().expect("just pushed").first_nodes = None;
        Ok(())
    }

    fn add(&mut self, child: Size) {
        self.largest.nodes = self.largest.nodes.max(child.nodes);
        self.largest.queries = self.largest.queries.max(child.queries);
        if let Some(parent) = self.open.last_mut() {
            parent.all.nodes = parent.all.nodes.saturating_add(child.nodes);
            parent.all.queries = parent.all.queries.max(child.queries);
            parent.first_nodes.get_or_insert(child.nodes);
            parent.last_nodes = child.nodes;
        }
    }
}

impl Pass for Growth {
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let name = folded(&cte.alias.name);
            self.cte_names.insert(&raw const *cte.query, name);
        }
        self.enter(SELECT_NODES)
    }

    fn leave_query(&mut self, query: &mut Query) -> Result<()> {
        let mut size = self.open.pop().unwrap_or_default().all;
        size.queries += 1;
        match self.cte_names.remove(&(&raw const *query)) {
            // It is planned even if nothing uses it, but it adds to a query only by being used.
            Some(name) => {
                let open = std::mem::take(&mut self.open);
                self.add(size);
                self.open = open;
                self.cte_sizes.insert(name, size);
            }
            None => self.add(size),
        }
        Ok(())
    }

    fn leave_select(&mut self, select: &mut Select) -> Result<()> {
        let tables: usize = select.from.iter().map(|from| 1 + from.joins.len()).sum();
        let sets = grouping_sets(&select.group_by);
        let limits = [
            (tables as u64, TABLES as u64, "tables in one FROM"),
            (select.projection.len() as u64, COLUMNS as u64, "columns"),
            (sets, GROUPING_SETS, "grouping sets"),
        ];
        match limits.iter().find(|(count, limit, _)| count > limit) {
            Some((_, limit, what)) => plan_err!("the query passes the limit of {limit} {what}"),
            None => Ok(()),
        }
    }

    fn leave_table(&mut self, table: &mut TableFactor) -> Result<()> {
        if let TableFactor::Table { name, .. } = table
            && let [part] = name.0.as_slice()
            && let Some(name) = part.as_ident()
            && let Some(&size) = self.cte_sizes.get(&folded(name))
        {
            self.add(size);
        }
        Ok(())
    }

    fn enter_expr(&mut self, _: &mut Expr) -> Result<()> {
        self.enter(1)
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        let children = self.open.pop().unwrap_or_default();
        let (all, first) = (children.all.nodes, children.first_nodes.unwrap_or(0));
        let repeated = match expr {
            Expr::Between { .. } | Expr::Case { .. } => first,
            Expr::InList { .. } => first.saturating_mul(2),
            Expr::AnyOp { .. } | Expr::AllOp { .. } => all.saturating_mul(2),
            Expr::Function(function) => match name_of(function).as_str() {
                "coalesce" | "nvl" | "ifnull" => all - children.last_nodes,
                "map" => all,
                _ => 0,
            },
            _ => 0,
        };
        self.add(Size {
            nodes: all.saturating_add(repeated),
            ..children.all
        });
        Ok(())
    }
}

fn grouping_sets(group_by: &GroupByExpr) -> u64 {
    let GroupByExpr::Expressions(keys, _) = group_by else {
        return 1;
    };
    let sets = keys.iter().map(|key| match key {
        Expr::Cube(keys) => 2u64.saturating_pow(keys.len() as u32),
        Expr::Rollup(keys) => keys.len() as u64 + 1,
        Expr::GroupingSets(sets) => sets.len() as u64,
        _ => 1,
    });
    sets.fold(1, u64::saturating_mul)
}
