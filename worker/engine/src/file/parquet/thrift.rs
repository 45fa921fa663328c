//! Looks into a footer or a page's header for the sizes that the Parquet library would trust: it recurses as deep as
//! a schema goes, and allocates what a page declares.

use std::io::{self, Read};

const MAX_STRUCT_DEPTH: usize = 32;

/// Visits each integer field with the ids of the fields that lead to it.
struct Walk<R, F> {
    bytes: R,
    path: Vec<i64>,
    visit: F,
}

enum Event {
    Integer(i64),
    StructEnd,
}

/// How many groups lie around the most deeply nested column.
pub(super) fn schema_depth(footer: &[u8]) -> io::Result<usize> {
    const SCHEMA: i64 = 2;
    const CHILDREN: i64 = 5;
    // How many children each open group still lacks.
    let (mut open, mut children, mut deepest) = (Vec::<i64>::new(), 0, 0);
    walk(footer, |path, event| match (path, event) {
        ([SCHEMA, CHILDREN], Event::Integer(count)) => children = count,
        ([SCHEMA], Event::StructEnd) => {
            while open.pop_if(|lacking| *lacking == 0).is_some() {}
            if let Some(lacking) = open.last_mut() {
                *lacking -= 1;
            }
            open.extend(Some(std::mem::take(&mut children)).filter(|&count| count > 0));
            deepest = deepest.max(open.len());
        }
        _ => {}
    })?;
    Ok(deepest)
}

#[derive(Default)]
pub(super) struct Page {
    pub is_dictionary: bool,
    /// Packed or unpacked, whichever is more.
    pub bytes: u64,
}

pub(super) fn page(header: impl Read) -> io::Result<Page> {
    let mut page = Page::default();
    walk(header, |path, event| match (path, event) {
        ([1], Event::Integer(kind)) => page.is_dictionary = kind == 2,
        // The last is a dictionary's number of values, each of which takes room.
        ([2 | 3] | [7, 1], Event::Integer(size)) => page.bytes = page.bytes.max(size.unsigned_abs()),
        _ => {}
    })?;
    Ok(page)
}

fn walk(bytes: impl Read, visit: impl FnMut(&[i64], Event)) -> io::Result<()> {
    Walk { bytes, path: Vec::new(), visit }.fields(0)
}

impl<R: Read, F: FnMut(&[i64], Event)> Walk<R, F> {
    fn fields(&mut self, depth: usize) -> io::Result<()> {
        let mut id = 0_i64;
        loop {
            let (step, kind) = self.nibbles()?;
            if kind == 0 {
                (self.visit)(&self.path, Event::StructEnd);
                return Ok(());
            }
            id = if step == 0 { self.signed()? } else { id.wrapping_add(step.into()) };
            // A boolean field has its value in its kind.
            if kind > 2 {
                self.path.push(id);
                self.value(kind, depth + 1)?;
                self.path.pop();
            }
        }
    }

    /// `kind` is a type of Thrift's compact protocol.
    fn value(&mut self, kind: u8, depth: usize) -> io::Result<()> {
        match kind {
            _ if depth > MAX_STRUCT_DEPTH => Err(damaged()),
            1..=3 => self.skip(1),
            4..=6 => self.signed().map(|number| (self.visit)(&self.path, Event::Integer(number))),
            7 => self.skip(8),
            8 => self.unsigned().and_then(|length| self.skip(length)),
            9 | 10 => {
                let (count, kind) = self.nibbles()?;
                let count = if count == 15 { self.unsigned()? } else { count.into() };
                (0..count).try_for_each(|_| self.value(kind, depth + 1))
            }
            12 => self.fields(depth),
            _ => Err(damaged()),
        }
    }

    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.bytes.read_exact(&mut byte).map(|()| byte[0])
    }

    fn nibbles(&mut self) -> io::Result<(u8, u8)> {
        self.byte().map(|byte| (byte >> 4, byte & 15))
    }

    fn unsigned(&mut self) -> io::Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(damaged())
    }

    fn signed(&mut self) -> io::Result<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn skip(&mut self, length: u64) -> io::Result<()> {
        let skipped = io::copy(&mut (&mut self.bytes).take(length), &mut io::sink())?;
        if skipped == length { Ok(()) } else { Err(damaged()) }
    }
}

fn damaged() -> io::Error {
    io::Error::other("its metadata is damaged")
}
