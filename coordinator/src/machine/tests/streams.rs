//! The simulated worker's part in a streamed chain.

use fastrand::Rng;
use phaseline_proto::v1::{self, Chain};
use phaseline_spec::plan::Access;

use super::workers::Key;
use super::*;

/// What the claim of a chain's ingest says of the steps that follow it.
pub struct Stream {
    first: usize,
    pub publish: Key,
    pub access: Option<Access>,
    /// Where the publish's connection pointed when the claim was answered.
    pub target: String,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The attempt is a plain ingest so far.
    Holding,
    /// It waits to hear that its claim has moved to the publish.
    Asked,
    Flowing,
}

/// Tells each step's own report from a made-up one.
pub fn streamed_rows(step: usize) -> u64 {
    step as u64 + 1
}

fn with_chain(chain: Chain) -> Success {
    Success { chain: Some(chain.into()), ..Success::default() }
}

impl Stream {
    pub fn offered(job: &Job, first: usize, ahead: Option<usize>, target: &str) -> Option<Self> {
        let last = first + ahead.filter(|_| job.heads_chain(first))?;
        let action = &job.plan.steps[last].action;
        Some(Self {
            first,
            publish: (last, job.steps[last].generation),
            access: action.access(),
            target: action.connection().map_or("", |_| target).into(),
            stage: Stage::Holding,
        })
    }

    pub fn passed(&self) -> Vec<Passed> {
        let success = with_chain(Chain { streamed: true, streaming_to: Some(self.target.clone()), ..Chain::default() });
        vec![Passed { success, took: Duration::ZERO }; self.publish.0 - self.first]
    }

    fn reports_before(&self, step: usize) -> Vec<Success> {
        (self.first..step).map(|step| Success::default().streamed(streamed_rows(step))).collect()
    }

    /// The publish's report, and its receipt.
    pub fn success(&self) -> Outcome {
        Outcome::Success(with_chain(Chain { earlier: self.reports_before(self.publish.0), ..Chain::default() }))
    }

    /// The publish was rolled back, and the rows went into a dataset after all.
    pub fn fallen_back(dataset: &str) -> Outcome {
        let earlier = vec![Success { dataset: dataset.into(), ..Success::default() }];
        Outcome::Success(with_chain(Chain { earlier, undone: true, ..Chain::default() }))
    }

    /// A failure that left no effect may be that of any step which has started.
    pub fn told(&self, outcome: Outcome, rng: &mut Rng) -> Outcome {
        let Outcome::Failure(Failure { error, transient, account }, Effect::None) = outcome else { return outcome };
        let failed = if self.stage == Stage::Flowing { rng.usize(self.first..=self.publish.0) } else { self.first };
        let failure = Some(v1::Failure { error, transient, effect: Effect::None.into(), account });
        let earlier = self.reports_before(failed);
        Outcome::Success(with_chain(Chain { earlier, undone: true, failure, ..Chain::default() }))
    }
}
