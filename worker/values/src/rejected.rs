//! The first of a step's rejected rows, as text, for a person to look at.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;

use crate::Failure;
use crate::text::Texts;

pub const MOST_ROWS: usize = 10_000;
pub const MOST_BYTES: usize = 32 << 20;
/// Counted for each value besides its text.
const VALUE_OVERHEAD: usize = 64;
/// More than a cell holds, however it is spelled, so that whoever writes the cell sees that it must be cut.
const LONGEST_VALUE: usize = 128 << 10;
const UNSHOWN: &str = "[this value cannot be shown as text]";

#[derive(Default)]
pub struct Rejected(Mutex<RejectedRows>);

/// Text holds on to none of the batches that the rows came from.
#[derive(Default)]
pub struct RejectedRows {
    pub columns: Vec<String>,
    pub rows: Vec<RejectedRow>,
    /// With those that were not kept.
    pub total: u64,
    bytes: usize,
}

pub struct RejectedRow {
    pub reason: String,
    /// Those that are not NULL, each with its position among the columns.
    pub values: Vec<(usize, String)>,
}

impl Rejected {
    fn lock(&self) -> MutexGuard<'_, RejectedRows> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn add(&self, input: &RecordBatch, failed: &[(u32, Failure)]) {
        let mut kept = self.lock();
        kept.total += failed.len() as u64;
        if kept.is_full() {
            return;
        }
        let columns: Vec<_> =
            kept.places(input).into_iter().zip(input.columns().iter().map(|array| Texts::new(array).ok())).collect();
        let mut buffer = Vec::new();
        for (row, failure) in failed {
            let mut values = Vec::new();
            for (place, texts) in &columns {
                buffer.clear();
                let text = match texts.as_ref().map(|texts| texts.write(*row as usize, &mut buffer)) {
                    Some(Ok(false)) => continue,
                    Some(Ok(true)) => String::from_utf8_lossy(&buffer[..buffer.len().min(LONGEST_VALUE)]).into_owned(),
                    _ => UNSHOWN.to_owned(),
                };
                kept.bytes += text.len() + VALUE_OVERHEAD;
                values.push((*place, text));
            }
            kept.bytes += failure.message.len();
            kept.rows.push(RejectedRow { reason: failure.message.clone(), values });
            if kept.is_full() {
                return;
            }
        }
    }

    /// `None` if no row has been rejected since the last call.
    pub fn take(&self) -> Option<RejectedRows> {
        Some(std::mem::take(&mut *self.lock())).filter(|kept| kept.total > 0)
    }
}

impl RejectedRows {
    fn is_full(&self) -> bool {
        self.rows.len() >= MOST_ROWS || self.bytes >= MOST_BYTES
    }

    /// Where each column of `input` goes. One file of an ingest may have other columns than the next.
    fn places(&mut self, input: &RecordBatch) -> Vec<usize> {
        let names = input.schema_ref().fields().iter().map(|field| field.name());
        if names.clone().eq(&self.columns) {
            return (0..self.columns.len()).collect();
        }
        let mut free: HashMap<String, usize> = self.columns.iter().cloned().zip(0..).collect();
        let place = |name: &String| {
            free.remove(name).unwrap_or_else(|| {
                self.columns.push(name.clone());
                self.columns.len() - 1
            })
        };
        names.map(place).collect()
    }
}
