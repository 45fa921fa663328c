//! The encoding of a CSV file that is written.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use phaseline_values::{Failure, Result};

#[derive(Clone)]
pub(super) struct Charset {
    pub label: String,
    encoding: &'static Encoding,
    /// The web's standard takes ASCII and Latin-1 for Windows-1252, which has more characters than they do.
    last: char,
    pub has_mark: bool,
}

impl Charset {
    pub fn named(label: Option<&str>) -> Result<Self> {
        let label = label.unwrap_or("utf-8").trim().to_ascii_lowercase();
        let marked_utf8 = matches!(label.as_str(), "utf-8-sig" | "utf-8-bom");
        let encoding = if marked_utf8 { Some(UTF_8) } else { Encoding::for_label_no_replacement(label.as_bytes()) };
        let encoding = encoding.ok_or_else(|| {
            Failure::data(format!(
                "the `encoding` {label:?} is not known; try utf-8, utf-8-bom, utf-16 or windows-1252"
            ))
        })?;
        let last = match label.as_str() {
            "ascii" | "us-ascii" | "ansi_x3.4-1968" => '\x7f',
            other if encoding == WINDOWS_1252 && !other.ends_with("1252") => 'ÿ',
            _ => char::MAX,
        };
        Ok(Self { has_mark: marked_utf8 || encoding == UTF_16LE || encoding == UTF_16BE, label, encoding, last })
    }

    /// `None` if the text has a character that would not read back the same.
    pub fn encode(&self, utf8: Vec<u8>) -> Option<Vec<u8>> {
        if self.encoding == UTF_8 || (self.encoding.is_ascii_compatible() && utf8.is_ascii()) {
            return Some(utf8);
        }
        let text = simdutf8::basic::from_utf8(&utf8).ok()?;
        if self.encoding == UTF_16LE {
            return Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        }
        if self.encoding == UTF_16BE {
            return Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        }
        let (bytes, _, lacks_some) = self.encoding.encode(text);
        // Some East Asian encodings put a similar character in the place of one that they lack.
        let is_exact = !lacks_some
            && (self.last == char::MAX || text.chars().all(|character| character <= self.last))
            && (self.encoding.is_single_byte() || self.encoding.decode_without_bom_handling(&bytes).0 == text);
        is_exact.then(|| bytes.into_owned())
    }

    /// Names the first character of `utf8` that the encoding lacks.
    pub fn check(&self, utf8: &[u8]) -> Result<()> {
        let is_lacking = |character: &char| self.encode(character.to_string().into_bytes()).is_none();
        String::from_utf8_lossy(utf8).chars().find(is_lacking).map_or(Ok(()), |character| {
            Err(Failure::data(format!(
                "{} has no {character:?} (U+{:04X}); set `encoding` to utf-8, or replace the character",
                self.label,
                u32::from(character)
            )))
        })
    }
}
