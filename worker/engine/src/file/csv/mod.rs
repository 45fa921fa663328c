//! Delimited text, in which an empty field is NULL and `""` is the empty string.

mod header;
mod read;
mod records;
mod split;
mod write;

pub(super) use read::read;
pub(super) use write::encode;

/// A lone column whose name holds one of these is far more likely a file with another delimiter.
const USUAL_DELIMITERS: &[u8] = b",;\t|";

fn is_blank(text: &[u8]) -> bool {
    text.iter().all(|byte| matches!(byte, b' ' | b'\t'))
}

/// The remedy for a file that seems to use `delimiter`.
fn delimiter_advice(delimiter: u8) -> String {
    format!(
        "if the file is delimited by {0:?}, set `delimiter: \"{1}\"`",
        char::from(delimiter),
        delimiter.escape_ascii()
    )
}
