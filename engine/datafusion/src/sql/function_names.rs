//! Gives functions the names that other databases know them by.

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArguments, Ident};

use super::build::{self, name_of};
use super::pass::Pass;

/// Each with DataFusion's name for it.
const ALIASES: [(&str, &str); 11] = [
    ("approx_count_distinct", "approx_distinct"),
    ("arbitrary", "any_value"),
    ("every", "bool_and"),
    ("first", "first_value"),
    ("group_concat", "string_agg"),
    ("last", "last_value"),
    ("list", "array_agg"),
    ("listagg", "string_agg"),
    ("quantile", "quantile_disc"),
    ("rank_dense", "dense_rank"),
    ("variance", "var_samp"),
];

pub(super) struct Rename<'a> {
    pub state: &'a SessionState,
}

impl Pass for Rename<'_> {
    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        let Expr::Function(call) = expr else {
            return Ok(());
        };
        let (name, state) = (name_of(call), self.state);
        let is_taken = state.scalar_functions().contains_key(&name)
            || state.aggregate_functions().contains_key(&name)
            || state.window_functions().contains_key(&name);
        if let Some((_, known)) = ALIASES
            .iter()
            .find(|(alias, _)| *alias == name && !is_taken)
        {
            call.name = Ident::new(*known).into();
        }
        if let FunctionArguments::List(list) = &mut call.args
            && list.args.len() == 1
            && call.name.to_string().eq_ignore_ascii_case("string_agg")
        {
            list.args
                .push(FunctionArg::Unnamed(build::expr("','")?.into()));
        }
        Ok(())
    }
}
