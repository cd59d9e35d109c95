//! One value as a file spells it.

#[derive(Clone, Copy, Debug)]
pub(in crate::input) struct Cell<'a> {
    pub(in crate::input) text: &'a str,
    pub(in crate::input) quoted: bool,
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find_map(|(word, value)| text.eq_ignore_ascii_case(word).then_some(value))
}
