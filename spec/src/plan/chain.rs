//! Which steps may run as one streamed chain.

use std::ops::RangeInclusive;

use super::{Access, Action, Execution, Phase, Plan, Step};

impl Plan {
    /// The ingest, the `schema` transforms and the publish, if they are all of the job's data steps, each reads only
    /// the one before it, and nothing tells them apart when they run at once.
    pub fn chain(&self) -> Option<RangeInclusive<usize>> {
        let start = self.steps.partition_point(|step| step.phase < Phase::Ingest);
        let end = self.steps.partition_point(|step| step.phase <= Phase::Publish);
        let [ingest, transforms @ .., publish] = &self.steps[start..end] else { return None };
        let has_shape = ingest.phase == Phase::Ingest
            && gives_one_result(ingest)
            && transforms.iter().all(|step| matches!(step.action, Action::Convert(_)))
            && matches!(publish.action, Action::WriteTable(_) | Action::WriteFile(_));
        if !has_shape || !self.purpose.is_run() {
            return None;
        }
        let is_in_line = |(position, step): (usize, &Step)| {
            step.reads.iter().all(|read| match (start + 1..end).contains(&position) {
                true => read.step + 1 == position && !read.errors,
                false => !(start..end).contains(&read.step),
            })
        };
        let (first, steps) = (&ingest.policy, &self.steps[start..end]);
        let is_alike = steps.iter().map(|step| &step.policy).all(|policy| {
            policy.timeout.is_none()
                && !policy.continue_on_error
                && policy.execution != Execution::Disabled
                && (policy.retries, &policy.retry_on) == (first.retries, &first.retry_on)
        });
        let takes_values =
            steps.iter().flat_map(|step| step.action.scripts()).any(|script| !script.step_values().is_empty());
        (is_alike && !takes_values && self.steps.iter().enumerate().all(is_in_line)).then(|| start..=end - 1)
    }
}

/// Of a script's results only the last counts, and `rows` are too few to gain anything.
fn gives_one_result(ingest: &Step) -> bool {
    match &ingest.action {
        Action::ReadFile(_) | Action::ReadTable(_) => true,
        Action::Sql(sql) => sql.access == Access::Read && sql.script.statements.len() == 1,
        _ => false,
    }
}
