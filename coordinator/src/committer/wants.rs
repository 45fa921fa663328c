//! Where a batch may have made work for admission.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::Surveyed;

#[derive(Default)]
pub struct Wants {
    /// By pool: the only lane that can have ready tasks, if that is known and it has no cap.
    pub pools: BTreeMap<String, Option<String>>,
    /// Where a job may be due its turn.
    pub lines: BTreeSet<String>,
}

impl Wants {
    pub fn pool(&mut self, pool: &str, lane: Option<String>) {
        match self.pools.get_mut(pool) {
            Some(known) => drop(known.take_if(|known| Some(&*known) != lane.as_ref())),
            None => drop(self.pools.insert(pool.into(), lane)),
        }
    }

    /// A clear pool has no more to admit. In one that was not surveyed, any lane may wait.
    pub fn narrow(&mut self, surveyed: &[Surveyed]) {
        self.pools.retain(|pool, lane| {
            let found = surveyed.iter().find(|found| found.pool == *pool);
            lane.take_if(|lane| found.is_none_or(|found| found.lanes.iter().flatten().any(|other| other != lane)));
            !found.is_some_and(|found| found.is_clear)
        });
    }

    /// Stands in for a survey where one coordinator sees every task: `self` gathers all that its batches have wanted.
    pub fn recall(&mut self, batch: &Self, is_sweep: bool) -> Vec<Surveyed> {
        // A sweep wants every lane, whether or not it has tasks.
        if is_sweep {
            return Vec::new();
        }
        let survey = |(pool, lane): (&String, &Option<String>)| {
            self.pool(pool, lane.clone());
            Some(Surveyed { pool: pool.clone(), is_clear: false, lanes: [Some(self.pools[pool].clone()?), None] })
        };
        batch.pools.iter().filter_map(survey).collect()
    }

    pub fn add(&mut self, mut other: Self) {
        other.pools.into_iter().for_each(|(pool, lane)| self.pool(&pool, lane));
        self.lines.append(&mut other.lines);
    }
}
