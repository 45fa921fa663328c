//! Jobs that this coordinator changed lately. An entry is used only if its revision is still the database's.

use std::collections::HashMap;
use std::sync::Arc;

use crate::record::Record;

const GENERATION_BYTES: usize = 4 << 20;

/// Two generations: when the young one is full, the old one is dropped.
#[derive(Default)]
pub struct Cache {
    young: HashMap<String, Arc<Record>>,
    old: HashMap<String, Arc<Record>>,
    young_bytes: usize,
}

impl Cache {
    pub fn get(&self, id: &str) -> Option<&Arc<Record>> {
        self.young.get(id).or_else(|| self.old.get(id))
    }

    pub fn take(&mut self, id: &str) -> Option<Arc<Record>> {
        let young = self.young.remove(id).inspect(|record| self.young_bytes -= record.submission.bytes);
        young.or_else(|| self.old.remove(id))
    }

    pub fn put(&mut self, record: Arc<Record>) {
        if self.young_bytes > GENERATION_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += record.submission.bytes;
        self.young.insert(record.id.clone(), record);
    }
}
