//! Plans SQL text, with the corrections that need its tokens or its syntax tree.
//!
//! A statement passes through three steps:
//! 1. [`parse`] edits the tokens, for syntax that sqlparser lacks, and builds the tree.
//! 2. [`rewrite`] turns syntax that DataFusion misreads into syntax that it reads rightly, and
//!    refuses what it would ignore.
//! 3. [`plan`] runs DataFusion's planner, and corrects the plan that it gives.
//!
//! Each step checks the [`limits`] on what it makes. Corrections that need only the logical plan are
//! in [`crate::rewrite`].

mod asof;
mod build;
mod clauses;
mod column_names;
mod frame_tokens;
mod function_names;
mod json;
mod limits;
mod named_windows;
mod pass;
mod precedence;
mod refuse;
mod rows;
mod set_operations;
mod spelling;
mod timestamps;
mod unnest;
mod window_calls;

use datafusion::common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::dialect_from_str;

use crate::rewrite::check_size;

/// Plans one SQL statement, as [`SessionState::create_logical_plan`] does, with spillring's
/// corrections and additions to DataFusion's dialect. `docs/sql.md` lists them.
///
/// `state` is that of a context that has had [`install`](crate::install) or
/// [`install_dialect`](crate::install_dialect).
///
/// # Errors
///
/// If the statement is wrong, uses a clause that is not supported, or passes a limit on its size.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let ctx = datafusion::prelude::SessionContext::new();
/// let runtime = spillring::Runtime::builder().with_memory_limit(64 << 20).build()?;
/// spillring_datafusion::install(&ctx, &runtime)?;
///
/// let sql = "values (7), (7), (7) except all values (7)";
/// let plan = spillring_datafusion::plan_sql(&ctx.state(), sql).await?;
/// assert_eq!(ctx.execute_logical_plan(plan).await?.count().await?, 2);
/// # Ok(())
/// # }
/// ```
pub async fn plan_sql(state: &SessionState, sql: &str) -> Result<LogicalPlan> {
    let mut statement = parse(state, sql)?;
    rewrite(state, &mut statement)?;
    plan(state, statement).await
}

pub(crate) fn parse(state: &SessionState, sql: &str) -> Result<Statement> {
    let options = &state.config_options().sql_parser;
    let dialect = dialect_from_str(options.dialect)
        .ok_or_else(|| plan_datafusion_err!("there is no SQL dialect {}", options.dialect))?;
    let tokens = frame_tokens::edit(limits::tokenize(dialect.as_ref(), sql)?);
    let tokens = json::mark_arrows(dialect.as_ref(), tokens);

    let mut statements = DFParserBuilder::new(tokens)
        .with_dialect(dialect.as_ref())
        .with_recursion_limit(options.recursion_limit.get().max(limits::PARSER_RECURSION))
        .build()?
        .parse_statements()?;
    match statements.pop_front() {
        Some(statement) if statements.is_empty() => Ok(statement),
        Some(_) => not_impl_err!("several statements were given where one is expected"),
        None => plan_err!("no SQL statement was given"),
    }
}

fn rewrite(state: &SessionState, statement: &mut Statement) -> Result<()> {
    pass::run(statement, &mut json::Extract)?;
    pass::run(statement, &mut unnest::NameColumns)?;
    drop_temporary(statement);
    pass::run(statement, &mut precedence::Reassociate)?;
    pass::run(statement, &mut named_windows::Resolve::default())?;
    pass::run(statement, &mut function_names::Rename { state })?;
    pass::run(statement, &mut window_calls::CarryClauses)?;
    pass::run(statement, &mut clauses::Translate)?;
    pass::run(statement, &mut asof::Split)?;
    pass::run(statement, &mut rows::CompareByColumn)?;
    timestamps::correct(statement)?;
    pass::run(statement, &mut refuse::Ignored { state })?;
    limits::check_tree(statement)
}

/// Every table and view ends with its session, so `TEMPORARY` changes nothing.
fn drop_temporary(statement: &mut Statement) {
    if let Statement::Statement(statement) = statement {
        match statement.as_mut() {
            ast::Statement::CreateTable(table) => table.temporary = false,
            ast::Statement::CreateView(view) => view.temporary = false,
            _ => {}
        }
    }
}

async fn plan(state: &SessionState, mut statement: Statement) -> Result<LogicalPlan> {
    let state = timestamps::with_time_zone(state);
    let mut respelled = Vec::new();
    let plan = loop {
        match state.statement_to_plan(statement.clone()).await {
            Ok(plan) => break plan,
            Err(error) if spelling::correct(&mut statement, &error, &mut respelled)? => {}
            Err(error) if column_names::correct(&mut statement, &error)? => {}
            Err(error) => return Err(refuse::by_name(error, &mut statement)),
        }
    };
    check_size(&plan)?;
    set_operations::count_duplicates(asof::combine(plan)?)
}
