//! Edits the tokens of window frames that sqlparser cannot read.
//!
//! Its syntax tree has no place for `EXCLUDE`. The clause is moved into the name of the window that the
//! specification extends, after a NUL character, where [`split_name`] finds it again.

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use crate::window_clause::Clause;

const SEPARATOR: char = '\0';

fn keyword(token: &TokenWithSpan) -> Keyword {
    match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// The indexes of the tokens from `first` on that are not white space.
fn significant(tokens: &[TokenWithSpan], first: usize) -> impl DoubleEndedIterator<Item = usize> {
    (first..tokens.len()).filter(|&index| !matches!(tokens[index].token, Token::Whitespace(_)))
}

/// One pair of brackets that is open.
struct Level {
    bracket: usize,
    /// The token after which the frame's newest bound begins.
    before_bound: Option<usize>,
}

pub(super) fn edit(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::{AND, BETWEEN, FOLLOWING, GROUPS, PRECEDING, RANGE, ROWS};

    let (mut edited, mut levels) = (Vec::with_capacity(tokens.len()), Vec::<Level>::new());
    for token in tokens {
        match (&token.token, keyword(&token), levels.last_mut()) {
            (Token::LParen, ..) => levels.push(Level {
                bracket: edited.len(),
                before_bound: None,
            }),
            (Token::RParen, _, Some(level)) => {
                move_exclusion(&mut edited, level.bracket);
                levels.pop();
            }
            (_, ROWS | RANGE | GROUPS | BETWEEN | AND, Some(level)) => {
                level.before_bound = Some(edited.len())
            }
            (_, PRECEDING | FOLLOWING, Some(level)) => {
                if let Some(before) = level.before_bound.take() {
                    bracket_offset(&mut edited, before + 1);
                }
            }
            _ => {}
        }
        edited.push(token);
    }
    edited
}

/// sqlparser reads an offset that begins with a string as an interval, and then stops at the `::` of
/// `'1 day'::interval`. Brackets make it read an expression.
fn bracket_offset(tokens: &mut Vec<TokenWithSpan>, first: usize) {
    let leading: Vec<_> = significant(tokens, first)
        .take(2)
        .map(|index| &tokens[index].token)
        .collect();
    if matches!(
        leading[..],
        [Token::SingleQuotedString(_), Token::DoubleColon]
    ) {
        tokens.insert(first, TokenWithSpan::wrap(Token::LParen));
        tokens.push(TokenWithSpan::wrap(Token::RParen));
    }
}

/// Moves the `EXCLUDE` clause that ends `tokens`, if it follows a frame's bound.
fn move_exclusion(tokens: &mut Vec<TokenWithSpan>, bracket: usize) {
    let last: Vec<_> = significant(tokens, bracket).rev().take(4).collect();
    let follows_bound = |pair: &&[usize]| {
        keyword(&tokens[pair[0]]) == Keyword::EXCLUDE
            && matches!(
                keyword(&tokens[pair[1]]),
                Keyword::ROW | Keyword::PRECEDING | Keyword::FOLLOWING
            )
    };
    let Some(&[exclude, _]) = last.windows(2).find(follows_bound) else {
        return;
    };
    let words: Vec<_> = significant(tokens, exclude)
        .map(|index| tokens[index].to_string())
        .collect();
    let tag = words.join(" ").to_ascii_lowercase();
    if Clause::from_tag(&tag).is_none() {
        return;
    }
    tokens.truncate(exclude);
    let first = significant(tokens, bracket + 1).next().unwrap_or(bracket);
    match &mut tokens[first].token {
        Token::Word(name) if name.keyword == Keyword::NoKeyword => {
            name.value += &format!("{SEPARATOR}{tag}")
        }
        _ => {
            let name = Word {
                value: format!("{SEPARATOR}{tag}"),
                quote_style: None,
                keyword: Keyword::NoKeyword,
            };
            tokens.insert(bracket + 1, TokenWithSpan::wrap(Token::Word(name)));
        }
    }
}

/// The name that a window specification was written with, and a name that holds only its `EXCLUDE`.
pub(super) fn split_name(mut name: Ident) -> (Option<Ident>, Option<Ident>) {
    let exclusion = name
        .value
        .find(SEPARATOR)
        .map(|at| Ident::new(name.value.split_off(at)));
    (
        Some(name).filter(|name| !name.value.is_empty() || exclusion.is_none()),
        exclusion,
    )
}

/// The clause in the second name of [`split_name`].
pub(super) fn exclusion(name: &Ident) -> Option<Clause> {
    Clause::from_tag(name.value.strip_prefix(SEPARATOR)?)
}
