//! Orders rows by their keys, in which an index serves them fastest, and keeps those with one key apart.

use std::ops::Range;

use postgres_protocol::Oid;
use tokio_postgres::types::Type;

use crate::postgres::pipeline::Values;

/// A type whose equality can be told here.
#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    Integer,
    Text,
    Uuid,
    Date,
}

impl Key {
    pub fn of(oid: Oid) -> Option<Self> {
        Some(match Type::from_oid(oid)? {
            Type::INT2 | Type::INT4 | Type::INT8 => Self::Integer,
            Type::TEXT | Type::VARCHAR => Self::Text,
            Type::UUID => Self::Uuid,
            Type::DATE => Self::Date,
            _ => return None,
        })
    }

    /// Adds bytes that sort much as the value does, and are equal for equal values. `None` for an unusual spelling.
    fn write(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Integer => out.extend((str::from_utf8(text).ok()?.parse::<i64>().ok()? ^ i64::MIN).to_be_bytes()),
            Self::Uuid => out.extend(uuid::Uuid::try_parse_ascii(text).ok()?.as_bytes()),
            Self::Date if !matches!(text, [_, _, _, _, b'-', _, _, b'-', _, _]) => return None,
            Self::Date if text.iter().filter(|it| it.is_ascii_digit()).count() != 8 => return None,
            Self::Text | Self::Date => out.extend(text.iter().chain(&[0])),
        }
        Some(())
    }
}

/// The first `rows` of `values`, as the statements that they go into. If `apart`, each row comes in a later one than
/// the earlier rows with its key.
pub fn arrange(keys: &[(Key, usize)], values: &[Values], rows: usize, apart: bool) -> Option<Vec<Vec<u32>>> {
    if keys.is_empty() {
        return Some(vec![(0..rows as u32).collect()]);
    }
    let (mut bytes, mut spans, mut order) =
        (Vec::new(), Vec::<Range<usize>>::with_capacity(rows), Vec::with_capacity(rows));
    for row in 0..rows {
        let start = bytes.len();
        for &(key, index) in keys {
            if let Some(text) = values[index].get(row).ok()? {
                key.write(text, &mut bytes)?;
            }
        }
        let (mut head, length) = ([0; 8], (bytes.len() - start).min(8));
        head[..length].copy_from_slice(&bytes[start..start + length]);
        spans.push(start..bytes.len());
        order.push((u64::from_be_bytes(head), row as u32));
    }
    let key = |row: u32| &bytes[spans[row as usize].clone()];
    order.sort_unstable_by_key(|it| it.0);
    let mut statements = vec![Vec::with_capacity(rows)];
    for alike in order.chunk_by_mut(|one, next| one.0 == next.0) {
        alike.sort_unstable_by_key(|it| (key(it.1), it.1));
        for same in alike.chunk_by(|one, next| apart && key(one.1) == key(next.1)) {
            statements.resize_with(statements.len().max(same.len()), Vec::new);
            statements.iter_mut().zip(same).for_each(|(statement, it)| statement.push(it.1));
        }
    }
    Some(statements)
}
