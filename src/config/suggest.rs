//! Suggests the known word that a mistyped one most resembles.

/// What people call a key when they have not looked it up, the key that they mean, and its section.
const SYNONYMS: [(&[&str], &str, &str); 8] = [
    (&["limit", "memory_limit"], "limit", "[memory]"),
    (&["backend", "io_backend"], "backend", "[io]"),
    (&["threads", "workers"], "workers", "[io]"),
    (
        &["path", "spill_dir", "dir", "directory", "folder"],
        "path",
        "[[tier]]",
    ),
    (&["type", "kind"], "kind", "[[tier]]"),
    (&["codec", "compression"], "compression", "[[tier]]"),
    (&["cap"], "memory_cap", "[[tenant]]"),
    (&["quota"], "spill_quota", "[[tenant]]"),
];

/// The form in which keys and choices are compared: lower case, and with `_` for `-`.
pub(super) fn normalize(word: &str) -> String {
    word.trim().to_lowercase().replace('-', "_")
}

/// The known word that `typed` is most likely a slip for.
pub(super) fn closest<'a>(typed: &str, known: &[&'a str]) -> Option<&'a str> {
    let typed = normalize(typed);
    let likeness = |word: &str| strsim::jaro_winkler(&typed, &normalize(word));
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

/// Rewrites serde's message about an unknown key, which lists all keys, to suggest one of them.
pub(super) fn explain_unknown_key(message: &str) -> Option<String> {
    let (typed, known) = message
        .strip_prefix("unknown field `")?
        .rsplit_once("`, expected ")?;
    let known: Vec<&str> = known.split('`').skip(1).step_by(2).collect();
    let advice = match SYNONYMS.iter().find(|(words, ..)| words.contains(&typed)) {
        Some((_, key, _)) if known.contains(key) => format!("did you mean {key:?}?"),
        Some((_, key, section)) => format!("did you mean {key:?} under {section}?"),
        None => advice(typed, &known),
    };
    Some(format!("unknown key {typed:?}; {advice}"))
}
