//! Splits a script into statements, and refuses those too deep to plan.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::{Error, Result, limits};

/// One statement of a script, without its semicolon.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Statement<'a> {
    /// Its SQL.
    pub text: &'a str,
    /// The line of the script that it starts on.
    pub line: u64,
}

/// Splits at each `;` that is outside quotes and comments.
pub fn split_statements(script: &str) -> Result<Vec<Statement<'_>>> {
    let tokens = tokens(script).map_err(|cause| Error::Failed(format!("bad SQL: {cause}")))?;
    let mut offsets = Offsets {
        script,
        offset: 0,
        at: Location::new(1, 1),
    };
    let mut statements = Vec::new();
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else {
            continue;
        };
        check_depth(tokens)?;
        let text = &script[offsets.of(first.span.start)..offsets.of(last.span.end)];
        statements.push(Statement {
            text,
            line: first.span.start.line,
        });
    }
    Ok(statements)
}

/// Whether a prompt has all of a statement, or must wait for more lines.
pub(super) fn is_complete(script: &str) -> bool {
    match tokens(script) {
        Ok(tokens) => tokens
            .last()
            .is_none_or(|last| last.token == Token::SemiColon),
        // More lines can only mend an open quote or comment.
        Err(cause) => !["Unterminated", "EOF"]
            .iter()
            .any(|sign| cause.contains(sign)),
    }
}

fn tokens(script: &str) -> Result<Vec<TokenWithSpan>, String> {
    let tokens = Tokenizer::new(&GenericDialect, script).tokenize_with_location();
    let mut tokens = tokens.map_err(|cause| cause.to_string())?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

/// Turns the tokenizer's lines and columns, in rising order, into byte offsets.
struct Offsets<'a> {
    script: &'a str,
    offset: usize,
    at: Location,
}

impl Offsets<'_> {
    fn of(&mut self, location: Location) -> usize {
        for c in self.script[self.offset..].chars() {
            if self.at >= location {
                break;
            }
            self.offset += c.len_utf8();
            self.at = match c {
                '\n' => Location::new(self.at.line + 1, 1),
                _ => Location::new(self.at.line, self.at.column + 1),
            };
        }
        self.offset
    }
}

/// The operators so far within one pair of brackets.
#[derive(Default)]
struct Level {
    is_case: bool,
    /// Those of the current expression.
    scalar: usize,
    /// Those between relations.
    relational: usize,
}

/// `a + b + c + ...` has no brackets, yet parses to a tree as deep as it is long, and the planner
/// recurses over that tree.
fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::*;
    let (mut outer, mut level) = (Vec::<Level>::new(), Level::default());
    for token in tokens {
        let keyword = match &token.token {
            Token::Word(word) => word.keyword,
            _ => NoKeyword,
        };
        match (&token.token, keyword) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, CASE) => {
                level.scalar += usize::from(token.token == Token::LBracket);
                outer.push(std::mem::replace(
                    &mut level,
                    Level {
                        is_case: keyword == CASE,
                        ..Level::default()
                    },
                ));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                level = outer.pop().unwrap_or_default()
            }
            (_, END) if level.is_case => level = outer.pop().unwrap_or_default(),
            (Token::Comma, _) | (_, WHEN | THEN | ELSE | SELECT | FROM | WHERE | ON) => {
                level.scalar = 0
            }
            (_, UNION | INTERSECT | EXCEPT | JOIN) => level.relational += 1,
            (_, AND | OR | XOR | NOT | IS | AT) => level.scalar += 1,
            (
                Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period,
                _,
            ) => {}
            // In `a = 1 or a = 2 or ...` each comparison is a leaf of the chain.
            (Token::Eq | Token::Neq | Token::Lt | Token::Gt | Token::LtEq | Token::GtEq, _) => {}
            _ => level.scalar += 1,
        }
        let chain: usize = outer
            .iter()
            .chain([&level])
            .map(|level| level.scalar + level.relational)
            .sum();
        let (what, limit, mend) = match () {
            () if outer.len() > limits::SQL_DEPTH => (
                "levels of nesting",
                limits::SQL_DEPTH,
                "split it into views",
            ),
            () if chain > limits::SQL_CHAIN => (
                "chained operators",
                limits::SQL_CHAIN,
                "use IN, VALUES or a join",
            ),
            () => continue,
        };
        let line = token.span.start.line;
        return Err(Error::Failed(format!(
            "at line {line} the SQL passes the limit of {limit} {what}: {mend}"
        )));
    }
    Ok(())
}
