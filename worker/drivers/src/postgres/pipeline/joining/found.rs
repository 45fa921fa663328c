//! What a joined statement returns, put back into the order of the input.

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use fallible_iterator::FallibleIterator;
use phaseline_values::{BATCH_BYTES, BATCH_ROWS};
use postgres_protocol::message::backend::DataRowBody;

use super::first_value;
use crate::postgres::data::Decoder;
use crate::postgres::pipeline::prepared::ResultShape;

/// Results are ordered in memory, so larger ones are given up.
pub const MOST_BYTES: usize = 24 << 20;
/// What a result row takes beside its values.
const ROW_BYTES: usize = 24;

pub struct Found {
    /// For each input row.
    pub counts: Vec<u64>,
    pub bytes: usize,
    decoder: Option<Decoder>,
    batches: Vec<RecordBatch>,
    /// The input row of each row that was decoded.
    owners: Vec<u32>,
    ranges: Vec<Option<std::ops::Range<usize>>>,
    is_whole: bool,
}

impl Found {
    pub fn new(rows: usize, shape: Option<&ResultShape>) -> Self {
        let decoder = shape.map(|shape| Decoder::new(shape.schema.clone(), shape.sent_as.iter()));
        let (batches, owners, ranges) = Default::default();
        Self { counts: vec![0; rows], bytes: 0, decoder, batches, owners, ranges, is_whole: true }
    }

    pub fn push(&mut self, row: &DataRowBody) {
        self.is_whole = self.is_whole && self.take(row).is_some();
    }

    fn take(&mut self, row: &DataRowBody) -> Option<()> {
        let owner = u32::from_be_bytes(first_value(row)?.try_into().ok()?);
        *self.counts.get_mut(owner as usize)? += 1;
        let Some(decoder) = &mut self.decoder else { return Some(()) };
        self.ranges.clear();
        for range in row.ranges().skip(1).iterator() {
            self.ranges.push(range.ok()?);
        }
        let value = |index: usize| Ok(self.ranges.get(index).cloned().flatten().map(|at| &row.buffer()[at]));
        self.batches.extend(decoder.push(value).ok()?);
        self.owners.push(owner);
        self.bytes += row.buffer().len() + ROW_BYTES;
        (self.bytes <= MOST_BYTES).then_some(())
    }

    /// `None` if the results were too large, or a value could not be read.
    pub fn in_order(&mut self) -> Option<Vec<RecordBatch>> {
        let Some(decoder) = &mut self.decoder else { return self.is_whole.then(Vec::new) };
        self.batches.extend(self.is_whole.then(|| decoder.take().ok())??);
        let starts = self.counts.iter().scan(0, |next, &count| Some(std::mem::replace(next, *next + count as usize)));
        let (mut next, mut picks) = (starts.collect::<Vec<_>>(), vec![(0, 0); self.owners.len()]);
        let places = self.batches.iter().enumerate().flat_map(|(at, it)| (0..it.num_rows()).map(move |row| (at, row)));
        for (&owner, place) in self.owners.iter().zip(places) {
            picks[next[owner as usize]] = place;
            next[owner as usize] += 1;
        }
        let rows = (picks.len() / (self.bytes / BATCH_BYTES + 1) + 1).min(BATCH_ROWS);
        let batches: Vec<_> = self.batches.iter().collect();
        picks.chunks(rows).map(|picks| interleave_record_batch(&batches, picks).ok()).collect()
    }
}
