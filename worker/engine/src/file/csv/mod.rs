//! Delimited text, in which an empty field is NULL and `""` is the empty string.

mod charset;
mod delimiter;
mod read;
mod records;
mod split;
mod write;

pub(super) use read::read;
pub(super) use write::encode;

/// The delimiters that are found without being named.
const USUAL_DELIMITERS: &[u8] = b",;\t|";

fn is_blank(text: &[u8]) -> bool {
    text.iter().all(|byte| matches!(byte, b' ' | b'\t'))
}

/// The option as a job file spells it.
fn delimiter_option(delimiter: u8) -> String {
    format!("`delimiter: \"{}\"`", delimiter.escape_ascii())
}
