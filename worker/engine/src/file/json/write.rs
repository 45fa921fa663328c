//! Writes each row as an object, with every digit of its numbers.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use futures::{StreamExt, TryStreamExt, stream};
use phaseline_values::column::{Content, content, spelling};
use phaseline_values::text::{Texts, quote_from};
use phaseline_values::{BatchSource, Result, View, json};

use crate::file::{Chunk, Chunks, Format, in_column, is_number, refuse_repeated_names};
use phaseline_values::offload::map_batches;

/// How the values of a column become JSON.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// By their Arrow type.
    Typed,
    /// The rest are text that stands for a value of another kind.
    Boolean,
    Number,
    Json,
}

impl Form {
    fn of(spelled: &Field, typed: &Field) -> Self {
        match spelling(spelled) {
            _ if content(spelled) == Some(Content::Json) => Self::Json,
            Some(_) if is_number(spelled, typed) => Self::Number,
            Some(_) if typed.data_type() == &DataType::Boolean => Self::Boolean,
            _ => Self::Typed,
        }
    }

    /// Makes JSON of the value that runs from `start` to the end.
    #[inline]
    fn finish(self, start: usize, out: &mut Vec<u8>) {
        match self {
            Self::Typed => return,
            Self::Boolean => out[start..].make_ascii_lowercase(),
            Self::Number => {
                let digits = out[start..].iter().position(|byte| !byte.is_ascii_whitespace() && *byte != b'-');
                if let Some(point) = digits.map(|digits| start + digits).filter(|&first| out[first] == b'.') {
                    out.insert(point, b'0');
                }
            }
            Self::Json => {}
        }
        // JSON has no number for NaN or an infinity.
        if !json::is_valid(&out[start..]) {
            return quote_from(start, out);
        }
        // In valid JSON these are only ever layout.
        out[start..].iter_mut().filter(|byte| byte.is_ascii_whitespace()).for_each(|byte| *byte = b' ');
    }
}

struct Member {
    /// Quoted, and with its colon.
    key: Vec<u8>,
    form: Form,
}

pub(in crate::file) fn encode(source: &dyn BatchSource, format: Format, name: &str) -> Result<Chunks> {
    let (spelled, typed) = (source.schema(View::Spelled), source.schema(View::Typed));
    refuse_repeated_names(&spelled, name, "JSON")?;
    let members = spelled.fields().iter().zip(typed.fields()).map(|(spelled, typed)| {
        let mut key = spelled.name().clone().into_bytes();
        quote_from(0, &mut key);
        key.push(b':');
        Member { key, form: Form::of(spelled, typed) }
    });
    let (members, in_array): (Vec<_>, _) = (members.collect(), format == Format::Json);
    let chunks = map_batches(source.read(View::Spelled), move |batch, _| encode_rows(&batch, &members, in_array));
    Ok(if in_array { bracketed(chunks) } else { chunks })
}

/// Every row comes with a comma before it, which the first must lose.
fn bracketed(rows: Chunks) -> Chunks {
    let text = |text: &str| stream::iter([Ok(Chunk { bytes: text.into(), rows: 0 })]);
    let mut is_first = true;
    let rows = rows.map_ok(move |mut chunk| {
        if chunk.rows > 0 && std::mem::take(&mut is_first) {
            chunk.bytes.remove(0);
        }
        chunk
    });
    text("[").chain(rows).chain(text("\n]\n")).boxed()
}

fn encode_rows(batch: &RecordBatch, members: &[Member], in_array: bool) -> Result<Chunk> {
    let columns = batch.columns().iter().zip(members).enumerate().map(|(index, (column, member))| {
        let texts = if member.form == Form::Typed { Texts::json(column) } else { Texts::new(column) };
        texts.map_err(|failure| in_column(batch, index, failure))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let mut bytes =
        Vec::with_capacity(batch.num_rows() * members.iter().map(|member| member.key.len() + 12).sum::<usize>());
    for row in 0..batch.num_rows() {
        bytes.extend_from_slice(if in_array { b",\n{" } else { b"{" });
        for (index, (column, member)) in columns.iter().zip(members).enumerate() {
            if index > 0 {
                bytes.push(b',');
            }
            bytes.extend_from_slice(&member.key);
            let start = bytes.len();
            if column.write(row, &mut bytes).map_err(|failure| in_column(batch, index, failure))? {
                member.form.finish(start, &mut bytes);
            } else {
                bytes.extend_from_slice(b"null");
            }
        }
        bytes.extend_from_slice(if in_array { b"}" } else { b"}\n" });
    }
    Ok(Chunk { bytes, rows: batch.num_rows() })
}
