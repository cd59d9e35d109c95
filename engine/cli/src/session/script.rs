//! Splits a script into statements.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};

use crate::{Error, Result};

/// Tokens take a hundred times the memory of their text, so a script is read this much at a time.
const CHUNK_BYTES: usize = 64 << 10;

/// The end of a chunk may cut a token, and so change the one before. These many are read again.
const UNSURE_TOKENS: usize = 2;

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
    let mut statements = Vec::new();
    let mut cursor = Cursor::new(script);
    // Where the statement that is being read starts, if one is.
    let mut start = None;
    let mut chunk_bytes = CHUNK_BYTES;
    while cursor.offset < script.len() {
        let rest = &script[cursor.offset..];
        let chunk = &rest[..rest.floor_char_boundary(chunk_bytes)];
        let mut tokens = Vec::new();
        let read =
            Tokenizer::new(&GenericDialect, chunk).tokenize_with_location_into_buf(&mut tokens);
        cursor.start_chunk();
        if chunk.len() < rest.len() {
            tokens.truncate(tokens.len().saturating_sub(UNSURE_TOKENS));
        } else if let Err(cause) = read {
            cursor.advance(cause.location);
            let (cause, line) = (cause.message, cursor.line);
            return Err(Error::Failed(format!("bad SQL: {cause} at line {line}")));
        } else if tokens.is_empty() {
            break;
        }
        chunk_bytes = match tokens.is_empty() {
            true => 2 * chunk_bytes,
            false => CHUNK_BYTES,
        };
        for token in tokens {
            let (offset, line) = (cursor.offset, cursor.line);
            cursor.advance(token.span.end);
            match token.token {
                Token::Whitespace(_) => {}
                Token::SemiColon => start = None,
                _ => {
                    if start.is_none() {
                        statements.push(Statement { text: "", line });
                    }
                    let text = &script[*start.get_or_insert(offset)..cursor.offset];
                    statements.last_mut().expect("one has been started").text = text;
                }
            }
        }
    }
    Ok(statements)
}

/// Whether a prompt has all of a statement, or must wait for more lines.
pub(crate) fn is_complete(script: &str) -> bool {
    match Tokenizer::new(&GenericDialect, script).tokenize() {
        Ok(tokens) => tokens
            .iter()
            .rfind(|token| !matches!(token, Token::Whitespace(_)))
            .is_none_or(|last| *last == Token::SemiColon),
        // More lines can only complete an open quote or comment.
        Err(cause) => !["Unterminated", "EOF"]
            .iter()
            .any(|sign| cause.message.contains(sign)),
    }
}

/// Turns the tokenizer's lines and columns, in rising order, into positions in the script.
struct Cursor<'a> {
    script: &'a str,
    offset: usize,
    line: u64,
    in_chunk: Location,
}

impl<'a> Cursor<'a> {
    fn new(script: &'a str) -> Self {
        Self {
            script,
            offset: 0,
            line: 1,
            in_chunk: Location::new(1, 1),
        }
    }

    fn start_chunk(&mut self) {
        self.in_chunk = Location::new(1, 1);
    }

    fn advance(&mut self, to: Location) {
        for c in self.script[self.offset..].chars() {
            if self.in_chunk >= to {
                break;
            }
            self.offset += c.len_utf8();
            self.line += u64::from(c == '\n');
            self.in_chunk = match c {
                '\n' => Location::new(self.in_chunk.line + 1, 1),
                _ => Location::new(self.in_chunk.line, self.in_chunk.column + 1),
            };
        }
    }
}
