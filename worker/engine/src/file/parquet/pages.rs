//! Serves the pages of one row group at a time from a few large reads, in bounded memory.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::{Buf, Bytes};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use phaseline_values::Failure;

use super::thrift;
use crate::file::content::Content;

/// A row group up to this size is one read. The columns of a larger one share as much.
const HELD_BYTES: u64 = 32 << 20;
const MIN_READ_BYTES: u64 = 16 << 10;
/// Small row groups are read several at a time.
const MIN_GROUP_READ_BYTES: u64 = 4 << 20;
/// For one page and one dictionary of every column, unpacked.
const MAX_OPEN_BYTES: u64 = 512 << 20;

#[derive(Clone)]
pub(super) struct Pages(Arc<Mutex<State>>);

struct State {
    content: Content,
    size: u64,
    /// Holds the whole row group, if that is small.
    shared: Held,
    /// In the file's order.
    columns: Vec<Column>,
    open_bytes: u64,
    /// The library keeps only the text of an error.
    failure: Option<Failure>,
}

#[derive(Default)]
struct Held {
    start: u64,
    bytes: Bytes,
}

struct Column {
    range: Range<u64>,
    held: Held,
    /// The sizes of its current page and of its dictionary.
    open_bytes: [u64; 2],
}

impl Held {
    /// All that is held from `start` on, if that is at least `length` bytes.
    fn from(&self, start: u64, length: u64) -> Option<Bytes> {
        let skipped = start.checked_sub(self.start)?;
        (skipped.saturating_add(length) <= self.bytes.len() as u64).then(|| self.bytes.slice(skipped as usize..))
    }
}

impl Pages {
    pub fn new(content: Content, size: u64) -> Self {
        let (shared, columns) = (Held::default(), Vec::new());
        Self(Arc::new(Mutex::new(State { content, size, shared, columns, open_bytes: 0, failure: None })))
    }

    /// Comes before the pages of `group` are read.
    pub fn turn_to(&self, group: &RowGroupMetaData) -> io::Result<()> {
        let state = &mut *self.state();
        let columns = group.columns().iter().map(|column| {
            let start = u64::try_from(column.dictionary_page_offset().unwrap_or(column.data_page_offset())).ok()?;
            let end = start.checked_add(column.compressed_size().try_into().ok()?).filter(|&end| end <= state.size)?;
            Some(Column { range: start..end, held: Held::default(), open_bytes: [0; 2] })
        });
        state.columns = columns.collect::<Option<_>>().ok_or_else(outside)?;
        state.columns.sort_by_key(|column| (column.range.start, column.range.end));
        state.open_bytes = 0;
        let start = state.columns.first().map_or(0, |column| column.range.start);
        let length = state.columns.last().map_or(0, |column| column.range.end - start);
        if state.shared.from(start, length).is_none() {
            state.shared = Held::default();
            if (1..=HELD_BYTES).contains(&length) {
                state.shared = state.fetch(start..state.size.min(start + length.max(MIN_GROUP_READ_BYTES)))?;
            }
        }
        Ok(())
    }

    /// Why the file's bytes could not be had, if that is why reading failed.
    pub fn failure(&self) -> Option<Failure> {
        self.state().failure.take()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn fetch(&mut self, range: Range<u64>) -> io::Result<Held> {
        let start = range.start;
        self.content.range(range).map(|bytes| Held { start, bytes }).inspect_err(|error| {
            self.failure = error.get_ref().and_then(|inner| inner.downcast_ref()).cloned();
        })
    }

    fn column_at(&self, start: u64) -> io::Result<usize> {
        self.columns.partition_point(|column| column.range.start <= start).checked_sub(1).ok_or_else(outside)
    }

    /// At least `length` bytes.
    fn bytes(&mut self, start: u64, length: u64) -> io::Result<Bytes> {
        let index = self.column_at(start)?;
        let Column { range, held, .. } = &self.columns[index];
        if let Some(bytes) = self.shared.from(start, length).or_else(|| held.from(start, length)) {
            return Ok(bytes);
        }
        if start.saturating_add(length) > range.end {
            return Err(outside());
        }
        let share = (HELD_BYTES / self.columns.len() as u64).max(MIN_READ_BYTES);
        // The header of the next page comes along.
        self.columns[index].held = self.fetch(start..range.end.min(start + share.max(length + MIN_READ_BYTES)))?;
        Ok(self.columns[index].held.bytes.clone())
    }

    fn admit(&mut self, start: u64, page: &thrift::Page) -> io::Result<()> {
        let index = self.column_at(start)?;
        let open = &mut self.columns[index].open_bytes[usize::from(page.is_dictionary)];
        self.open_bytes = (self.open_bytes - std::mem::replace(open, page.bytes)).saturating_add(page.bytes);
        if self.open_bytes <= MAX_OPEN_BYTES {
            return Ok(());
        }
        let limit = MAX_OPEN_BYTES >> 20;
        Err(io::Error::other(format!("the pages of a row unpack to more than {limit} MiB, which is the limit")))
    }
}

fn outside() -> io::Error {
    io::Error::other("it points to data that it does not have")
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.state().size
    }
}

impl ChunkReader for Pages {
    type T = Header;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Header> {
        Ok(Header { pages: self.clone(), next: start, held: Bytes::new(), is_checked: false })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(if length == 0 { Bytes::new() } else { self.state().bytes(start, length as u64)?.slice(..length) })
    }
}

/// A page's header. It is checked at the first read, as the library also opens readers that it never uses.
#[derive(Clone)]
pub(super) struct Header {
    pages: Pages,
    held: Bytes,
    /// Where `held` ends.
    next: u64,
    is_checked: bool,
}

impl Read for Header {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !std::mem::replace(&mut self.is_checked, true) {
            let page = thrift::page(self.clone())?;
            self.pages.state().admit(self.next, &page)?;
        }
        if self.held.is_empty() {
            self.held = self.pages.state().bytes(self.next, 1)?;
            self.next += self.held.len() as u64;
        }
        (&mut self.held).reader().read(buffer)
    }
}
