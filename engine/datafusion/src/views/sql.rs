//! The statements about views, which DataFusion does not know.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, UInt64Array};
use datafusion::common::{Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::config::SqlParserOptions;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{Expr, SqlOption, Value};
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion::sql::sqlparser::keywords::Keyword::{
    AS, CREATE, DROP, EXISTS, IF, MATERIALIZED, NOT, OR, REFRESH, REPLACE, SHOW, VIEW, VIEWS, WITH,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use super::info::{Suggestion, ViewInfo, ViewOptions};

/// What to do if the name of a new view is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfTaken {
    Fail,
    Replace,
    Skip,
}

pub(super) enum Command<'a> {
    Create {
        name: TableReference,
        query: &'a str,
        options: ViewOptions,
        if_taken: IfTaken,
    },
    Drop {
        name: TableReference,
        must_exist: bool,
    },
    Refresh(TableReference),
    List,
    Suggest,
}

/// A quick filter, so that other statements are not tokenized twice.
pub(super) fn may_be_command(sql: &str) -> bool {
    let mut windows = sql.as_bytes().windows("materialized".len());
    windows.any(|word| word.eq_ignore_ascii_case(b"materialized"))
}

/// `None` if `sql` is not about materialized views.
pub(super) fn parse<'a>(sql: &'a str, settings: &SqlParserOptions) -> Result<Option<Command<'a>>> {
    let Some(dialect) = dialect_from_str(settings.dialect) else {
        return Ok(None);
    };
    let Ok(mut parser) = Parser::new(dialect.as_ref()).try_with_sql(sql) else {
        return Ok(None);
    };
    let name = |parser: &mut Parser| {
        object_name_to_table_reference(
            parser.parse_object_name(false)?,
            settings.enable_ident_normalization,
        )
    };
    let replaces = parser.parse_keywords(&[CREATE, OR, REPLACE, MATERIALIZED, VIEW]);
    if replaces || parser.parse_keywords(&[CREATE, MATERIALIZED, VIEW]) {
        let if_taken = match (replaces, parser.parse_keywords(&[IF, NOT, EXISTS])) {
            (true, true) => return plan_err!("OR REPLACE and IF NOT EXISTS exclude each other"),
            (true, false) => IfTaken::Replace,
            (false, true) => IfTaken::Skip,
            (false, false) => IfTaken::Fail,
        };
        let name = name(&mut parser)?;
        let options = options(parser.parse_options(WITH)?)?;
        parser.expect_keyword(AS)?;
        let query = rest(sql, parser.get_current_token().span.end);
        return Ok(Some(Command::Create {
            name,
            query,
            options,
            if_taken,
        }));
    }
    let command = if parser.parse_keywords(&[DROP, MATERIALIZED, VIEW]) {
        let must_exist = !parser.parse_keywords(&[IF, EXISTS]);
        let name = name(&mut parser)?;
        Command::Drop { name, must_exist }
    } else if parser.parse_keywords(&[REFRESH, MATERIALIZED, VIEW]) {
        Command::Refresh(name(&mut parser)?)
    } else if parser.parse_keywords(&[SHOW, MATERIALIZED, VIEWS]) {
        Command::List
    } else if parser.parse_keywords(&[SHOW, MATERIALIZED, VIEW]) {
        expect_word(&mut parser, "SUGGESTIONS")?;
        Command::Suggest
    } else {
        return Ok(None);
    };
    while parser.consume_token(&Token::SemiColon) {}
    if parser.peek_token() != Token::EOF {
        parser.expected::<()>("the end of the statement", parser.peek_token())?;
    }
    Ok(Some(command))
}

fn expect_word(parser: &mut Parser, wanted: &str) -> Result<(), ParserError> {
    let next = parser.next_token();
    match &next.token {
        Token::Word(word) if word.value.eq_ignore_ascii_case(wanted) => Ok(()),
        _ => parser.expected(wanted, next),
    }
}

/// The text from `start` on. Lines and characters are counted from 1.
fn rest(sql: &str, start: Location) -> &str {
    let lines = sql
        .split_inclusive('\n')
        .take((start.line as usize).saturating_sub(1));
    let text = &sql[lines.map(str::len).sum()..];
    let start = text
        .char_indices()
        .nth((start.column as usize).saturating_sub(1));
    let text = start.map_or("", |(offset, _)| &text[offset..]);
    text.trim().trim_end_matches(';')
}

fn options(given: Vec<SqlOption>) -> Result<ViewOptions> {
    let mut options = ViewOptions::default();
    for option in given {
        let wrong = || {
            plan_datafusion_err!(
                "`{option}` is not an option of a view: there are discardable = true|false, \
                 pageable = true|false and expected_reads = COUNT"
            )
        };
        let SqlOption::KeyValue {
            key,
            value: Expr::Value(value),
        } = &option
        else {
            return Err(wrong());
        };
        options = match (key.value.to_lowercase().as_str(), &value.value) {
            ("discardable", &Value::Boolean(yes)) => options.with_discardable(yes),
            ("pageable", &Value::Boolean(yes)) => options.with_pageable(yes),
            ("expected_reads", Value::Number(count, _)) => {
                options.with_expected_reads(count.parse().map_err(|_| wrong())?)
            }
            _ => return Err(wrong()),
        };
    }
    Ok(options)
}

pub(super) fn listing(views: &[ViewInfo]) -> Result<RecordBatch> {
    let text = |of: fn(&ViewInfo) -> Option<String>| {
        Arc::new(views.iter().map(of).collect::<StringArray>()) as ArrayRef
    };
    let count = |of: fn(&ViewInfo) -> u64| {
        Arc::new(UInt64Array::from_iter_values(views.iter().map(of))) as ArrayRef
    };
    let saved = views
        .iter()
        .map(|view| view.time_saved.as_millis() as f64 / 1e3);
    Ok(RecordBatch::try_from_iter([
        ("name", text(|view| Some(view.name.clone()))),
        ("state", text(|view| Some(view.state.to_string()))),
        ("size_bytes", count(|view| view.size_bytes)),
        ("rows", count(|view| view.rows)),
        ("hits", count(|view| view.hits)),
        (
            "seconds_saved",
            Arc::new(Float64Array::from_iter_values(saved)),
        ),
        ("query", text(|view| view.query.clone())),
    ])?)
}

pub(super) fn suggested(all: &[Suggestion]) -> Result<RecordBatch> {
    let queries = UInt64Array::from_iter_values(all.iter().map(|one| one.queries));
    let texts = StringArray::from_iter_values(all.iter().map(|one| &one.query));
    Ok(RecordBatch::try_from_iter([
        ("queries", Arc::new(queries) as ArrayRef),
        ("query", Arc::new(texts)),
    ])?)
}
