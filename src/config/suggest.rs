//! Matches what was typed against the words that are known.

/// Whether two words differ in no more than case and the choice of `-` or `_`.
pub(super) fn same_word(typed: &str, known: &str) -> bool {
    plain(typed) == plain(known)
}

/// The known word that `typed` is most likely a slip for.
pub(super) fn closest<'a>(typed: &str, known: &[&'a str]) -> Option<&'a str> {
    let typed = plain(typed);
    let likeness = |word: &str| strsim::jaro_winkler(&typed, &plain(word));
    let scored = known.iter().rev().map(|word| (likeness(word), *word));
    let (score, word) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= 0.8).then_some(word)
}

/// The end of a message about a word that is not among `known`.
pub(super) fn advice(typed: &str, known: &[&str]) -> String {
    match closest(typed, known) {
        Some(word) => format!("did you mean \"{word}\"?"),
        None => format!("expected one of: {}", known.join(", ")),
    }
}

fn plain(word: &str) -> String {
    word.trim().to_lowercase().replace('-', "_")
}
