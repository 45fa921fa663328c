//! Booleans as spreadsheets write them in other languages.

use super::clues::*;

const TRUE: [&str; 15] = [
    "WAHR",
    "VRAI",
    "VERDADERO",
    "VERDADEIRO",
    "VERO",
    "WAAR",
    "SANT",
    "SAND",
    "SANN",
    "TOSI",
    "PRAWDA",
    "PRAVDA",
    "IGAZ",
    "DOĞRU",
    "ИСТИНА",
];
const FALSE: [&str; 13] = [
    "FALSCH", "FAUX", "FALSO", "ONWAAR", "FALSKT", "FALSK", "USANN", "EPÄTOSI", "FAŁSZ", "NEPRAVDA", "HAMIS", "YANLIŞ",
    "ЛОЖЬ",
];

/// For a value that is known to be a boolean, and so may be in any case.
pub(crate) fn foreign_boolean(text: &[u8]) -> Option<bool> {
    let text = str::from_utf8(text).ok()?;
    let is_it = |word: &&str| word.chars().eq(text.chars().flat_map(char::to_uppercase));
    if TRUE.iter().any(is_it) { Some(true) } else { FALSE.iter().any(is_it).then_some(false) }
}

/// Only capitals count, since `Vero` is a name.
pub(super) fn clues(text: &str) -> Clues {
    let boolean = TEXT & !NO_BOOLEAN;
    match text.trim_ascii() {
        word if word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false") => boolean | PLAIN_BOOLEAN,
        "SAND" => boolean | ODD_BOOLEAN,
        word if TRUE.contains(&word) || FALSE.contains(&word) => boolean | PLAIN_BOOLEAN | ODD_BOOLEAN,
        _ => TEXT,
    }
}

pub(super) fn rewrite(text: &str, out: &mut String) -> Option<()> {
    foreign_boolean(text.as_bytes()).map(|value| out.push_str(if value { "true" } else { "false" }))
}
