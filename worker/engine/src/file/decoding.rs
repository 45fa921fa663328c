//! The bytes of a text file as UTF-8, a chunk at a time.

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use phaseline_values::{Failure, Result};

use super::input::{CHUNK_BYTES, Input};

/// How an old Office document starts, and an encrypted one of any age.
pub(super) const OFFICE_MAGIC: &[u8] = b"\xd0\xcf\x11\xe0";
pub(super) const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

/// What comes after the text that was decoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ahead {
    More,
    Malformed,
    End,
}

pub(super) struct Decoding {
    pub input: Input,
    decoder: Decoder,
    raw: Vec<u8>,
    started: bool,
    /// What the first bytes show the file to be, if it is not text that can be read.
    unreadable: Option<&'static str>,
}

impl Decoding {
    pub fn new(input: Input, label: Option<&str>) -> Result<Self> {
        let encoding = label.map_or(Ok(UTF_8), |label| {
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                Failure::data(format!("`encoding: {label}` is unknown; use a name such as windows-1252 or shift_jis"))
            })
        })?;
        // It drops a byte-order mark, and turns into the decoder that the mark names.
        let decoder = encoding.new_decoder();
        Ok(Self { input, decoder, raw: Vec::with_capacity(CHUNK_BYTES), started: false, unreadable: None })
    }

    /// Adds the next `wanted` bytes of the file to `text`.
    pub fn append(&mut self, text: &mut Vec<u8>, wanted: usize) -> Result<Ahead> {
        self.input.read(&mut self.raw, wanted)?;
        if !std::mem::replace(&mut self.started, true) {
            self.unreadable = unreadable(&self.raw, self.decoder.encoding());
        }
        if self.unreadable.is_some() {
            return Ok(Ahead::Malformed);
        }
        let last = self.raw.len() < wanted;
        let mut raw = self.raw.as_slice();
        loop {
            let filled = text.len();
            text.resize(filled + raw.len() + 8, 0);
            let (outcome, read, written) =
                self.decoder.decode_to_utf8_without_replacement(raw, &mut text[filled..], last);
            text.truncate(filled + written);
            raw = &raw[read..];
            return Ok(match outcome {
                DecoderResult::OutputFull => continue,
                DecoderResult::Malformed(..) => Ahead::Malformed,
                DecoderResult::InputEmpty if last => Ahead::End,
                DecoderResult::InputEmpty => Ahead::More,
            });
        }
    }

    /// What to say of bytes that cannot be decoded, in a file that should be `format`.
    pub fn wrong_encoding(&self, format: &str) -> String {
        match self.unreadable {
            Some(what) => format!("the file cannot be read as {format}: it {what}"),
            None => format!(
                "the bytes are not {} text; set `encoding` to the one that the file was saved in, \
                 such as `encoding: windows-1252`, or save it as UTF-8 {format}",
                self.decoder.encoding().name()
            ),
        }
    }
}

/// These would decode into nonsense, or fail with advice that cannot help.
fn unreadable(start: &[u8], encoding: &'static Encoding) -> Option<&'static str> {
    let is_wide = encoding == UTF_16LE || encoding == UTF_16BE || Encoding::for_bom(start).is_some();
    Some(match start {
        _ if start.starts_with(ZIP_MAGIC) => "is an xlsx workbook or a zip archive; set `format: xlsx`, or unpack it",
        _ if start.starts_with(OFFICE_MAGIC) => "is an old .xls workbook or an encrypted one; save it as xlsx or CSV",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "is Parquet; set `format: parquet`",
        [b'%', b'P', b'D', b'F', b'-', ..] => "is a PDF document",
        [0xff, 0xfe, 0, 0, ..]
        | [0, 0, 0xfe, 0xff, ..]
        | [1..=255, 0, 0, 0, 1..=255, 0, 0, 0, ..]
        | [0, 0, 0, 1..=255, 0, 0, 0, 1..=255, ..] => "is UTF-32, an encoding that is not supported; save it as UTF-8",
        _ if is_wide => return None,
        [1..=255, 0, 1..=255, 0, ..] => "seems to be UTF-16 with no byte-order mark; set `encoding: utf-16le`",
        [0, 1..=255, 0, 1..=255, ..] => "seems to be UTF-16 with no byte-order mark; set `encoding: utf-16be`",
        // The NUL of a UTF-16 line end comes just before or after it; those that pad a file come last.
        _ if start.iter().take(4096).skip_while(|&&byte| byte != 0).any(|&byte| byte != 0)
            && start.iter().take(memchr::memchr(b'\n', start).map_or(4096, |end| end + 2)).any(|&byte| byte == 0) =>
        {
            "is binary, or UTF-16 with no byte-order mark, which needs `encoding`"
        }
        _ => return None,
    })
}
