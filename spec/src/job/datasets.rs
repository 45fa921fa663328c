//! Datasets: which one each step takes, which it reads, and what a disabled step takes with it.

use std::collections::HashSet;

use super::Reader;
use super::action::{Runner, Work};
use super::order::{Names, sorted};
use super::references::{Catalog, Mention, errors_dataset, own_dataset};
use super::script::Text;
use super::step::Draft;
use crate::diagnostic::{Fault, listed, shown};
use crate::plan::{DatasetRef, Phase};

/// What a step that asks for another's dataset would get.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Supply {
    Made,
    /// It comes from a disabled step.
    Disabled,
    /// The step passes on its input, and has none.
    Nothing,
}

struct Datasets<'a> {
    catalog: Catalog<'a>,
    ingests: Vec<usize>,
    /// For each step; `Made` until it is linked.
    supplies: Vec<Supply>,
    /// The transforms so far that can be an implied input, in order.
    transforms: Vec<usize>,
    parallel_transforms: bool,
}

impl Reader<'_> {
    /// Except among ingests, a step only uses datasets from above it, so one pass settles all of them.
    pub(super) fn link_datasets(&mut self, drafts: &mut [Draft<'_>], names: &Names, parallel_transforms: bool) {
        let mut datasets = Datasets {
            catalog: self.catalog(drafts, names),
            ingests: (0..drafts.len()).filter(|&position| drafts[position].phase == Phase::Ingest).collect(),
            supplies: vec![Supply::Made; drafts.len()],
            transforms: Vec::new(),
            parallel_transforms,
        };
        for position in 0..drafts.len() {
            let draft = &drafts[position];
            // A step that passes on no more than it happens to be given must not choose for later ones.
            let is_transparent = draft.role.passes_on
                && draft.named_input.is_none()
                && (parallel_transforms || datasets.implied(drafts, position, &[]).is_none());
            let is_source = draft.phase == Phase::Transform && !is_transparent;
            let supply = self.within(draft.script(), |reader| reader.link_step(drafts, &datasets, position));
            datasets.supplies[position] = supply.unwrap_or(Supply::Made);
            datasets.transforms.extend(is_source.then_some(position));
            if datasets.ingests.last() == Some(&position) {
                datasets.disable_ingests(drafts);
            }
        }
        // An outline cannot see every reader, and a setting that has no value yet may hide one.
        let sees_all = self.surroundings.is_some() && self.awaited_settings == 0;
        if sees_all && self.faults.is_empty() && !drafts.iter().any(Draft::hides_reads) {
            self.refuse_unread_errors(drafts);
        }
    }

    fn link_step(&mut self, drafts: &mut [Draft<'_>], datasets: &Datasets<'_>, position: usize) -> Option<Supply> {
        let is_disabled = |read: &DatasetRef| datasets.supply(drafts, read) == Supply::Disabled;
        let draft = &drafts[position];
        let named = draft.named_input.as_ref();
        let named = named.map(|name| self.dataset(drafts, &datasets.catalog, position, name, Mention::Input));
        let is_parallel = draft.phase == Phase::Transform && datasets.parallel_transforms;
        let certain = named.clone().unwrap_or_else(|| {
            datasets.implied(drafts, position, &[]).filter(|_| draft.role.takes_rows && !is_parallel)
        });
        let is_off = certain.as_ref().is_some_and(is_disabled);
        // An outline reads such a query even where it cannot tell that the step is off, and the two must agree.
        let is_outlined = matches!(&draft.work, Work::Script(it, Runner::Engine) if matches!(it.text, Text::Inline(_)));
        if !draft.is_enabled() || (is_off && !is_outlined) {
            return Some(self.skip(drafts, position, certain.as_slice(), certain.as_ref()));
        }

        let at = if let Work::Script(source, _) = &draft.work { source.at() } else { draft.at };
        self.resolve(&mut drafts[position]);
        let (reads, uses_input) = match &drafts[position].work {
            Work::Ready(action) => (
                self.named_in(drafts, &datasets.catalog, position, (action, at)),
                action.scripts().iter().flat_map(|it| it.temporary_tables()).any(|table| table.dataset.is_none()),
            ),
            _ => (Some(Vec::new()), false),
        };
        drafts[position].sound &= reads.is_some() && named != Some(None);
        let (draft, mut reads) = (&drafts[position], reads.unwrap_or_default());
        let is_sure = draft.is_understood() && !draft.hides_reads() && datasets.catalog.names.complete;
        let uses_input = uses_input || draft.role.takes_rows;
        let is_implied = (uses_input || draft.phase == Phase::Transform) && (is_sure || !is_parallel);
        let mut input = named.unwrap_or_else(|| datasets.implied(drafts, position, &reads).filter(|_| is_implied));
        reads.extend(input.clone().filter(|_| uses_input));
        reads.sort_by_key(|read| (read.step, read.errors));
        reads.dedup();

        if is_off || reads.iter().any(|read| datasets.supply(drafts, read) == Supply::Disabled) {
            reads.extend(certain);
            return Some(self.skip(drafts, position, &reads, input.as_ref().filter(|_| uses_input)));
        }
        if uses_input && input.is_none() {
            return is_sure.then(|| self.faults.refuse(datasets.no_input(drafts, position)))?;
        }
        if let Some(empty) = reads.iter().find(|read| datasets.supply(drafts, read) == Supply::Nothing) {
            let message = format!("this step reads `{}`, which passes on its input but has none", empty.name);
            let hint = "give that step an `input`, or name another dataset here";
            return self.faults.refuse(Fault::new(draft.at, message).hint(hint));
        }
        if let ([only], None, true) = (reads.as_slice(), &input, draft.role.passes_on) {
            input = Some(only.clone());
        }
        let supply = match &input {
            Some(input) if draft.role.passes_on => datasets.supply(drafts, input),
            None if draft.role.passes_on && is_sure => Supply::Nothing,
            _ => Supply::Made,
        };
        let input = input.filter(|input| datasets.supply(drafts, input) == Supply::Made);
        let sources = reads.iter().chain(&input).map(|read| read.step);
        let waits: Vec<usize> = sources.filter(|&step| drafts[step].phase == draft.phase).collect();
        let links = &mut drafts[position].links;
        links.after.extend(waits);
        (links.reads, links.input) = (reads, input);
        Some(supply)
    }

    /// Disables a step. It must not miss a job only because a step with `runs_on` happens to stand above it.
    fn skip(
        &mut self,
        drafts: &mut [Draft<'_>],
        position: usize,
        reads: &[DatasetRef],
        input: Option<&DatasetRef>,
    ) -> Supply {
        let is_left_out = |read: &DatasetRef| drafts[read.step].is_left_out;
        let draft = &drafts[position];
        if draft.is_enabled() {
            if let Some(input) = input.filter(|input| draft.named_input.is_none() && is_left_out(input)) {
                let kind = if self.occasion.scheduled { "scheduled" } else { "manual" };
                let message = format!("this step's input would be `{}`, which {kind} jobs leave out", input.name);
                self.faults.add(Fault::new(draft.at, message).hint("name its input, or give it that step's `runs_on`"));
            }
            drafts[position].is_left_out = reads.iter().any(is_left_out);
        }
        drafts[position].disable();
        Supply::Disabled
    }

    /// Rows that are routed to a dataset which nothing reads would be lost.
    fn refuse_unread_errors(&mut self, drafts: &[Draft<'_>]) {
        let mut read = HashSet::new();
        for (position, draft) in drafts.iter().enumerate().rev().filter(|(_, draft)| draft.is_enabled()) {
            let passed_on =
                draft.links.input.iter().filter(|_| draft.role.passes_on && read.contains(&(position, false)));
            let opened: Vec<_> = draft.links.reads.iter().chain(passed_on).map(|it| (it.step, it.errors)).collect();
            read.extend(opened);
            if let Some(at) = draft.role.routes.filter(|_| !read.contains(&(position, true))) {
                let name = errors_dataset(drafts, position).name;
                let fault =
                    Fault::new(at, format!("no enabled step reads {}, so its rows would be lost", shown(&name)));
                let hint = format!("add a later step with `input: {name}`, or say `on_row_error: discard`");
                self.faults.add(fault.hint(hint));
            }
        }
    }
}

impl Datasets<'_> {
    fn supply(&self, drafts: &[Draft<'_>], read: &DatasetRef) -> Supply {
        if drafts[read.step].is_enabled() { self.supplies[read.step] } else { Supply::Disabled }
    }

    /// The latest transform before the step, else the only ingest.
    fn implied(&self, drafts: &[Draft<'_>], position: usize, reads: &[DatasetRef]) -> Option<DatasetRef> {
        let draft = &drafts[position];
        let transform = match draft.phase {
            Phase::Pre | Phase::Ingest => return None,
            // Of parallel steps, only those that it waits for come before it.
            Phase::Transform if self.parallel_transforms => {
                let waits = draft.links.after.iter().copied().chain(reads.iter().map(|read| read.step));
                let passes_one_on = |step: usize| {
                    let input = drafts[step].links.input.as_ref();
                    input.is_some_and(|input| drafts[input.step].phase == Phase::Transform)
                };
                waits.filter(|&step| self.transforms.binary_search(&step).is_ok() || passes_one_on(step)).max()
            }
            _ => self.transforms.last().copied(),
        };
        match (transform, self.ingests.as_slice()) {
            (Some(source), _) | (None, &[source]) => Some(own_dataset(drafts, source)),
            _ => None,
        }
    }

    fn no_input(&self, drafts: &[Draft<'_>], position: usize) -> Fault {
        let draft = &drafts[position];
        let (task, otherwise) = match draft.phase {
            Phase::Publish => ("to publish", ""),
            _ if !draft.role.takes_rows => ("for @pipelinedata()", ""),
            _ => ("to take rows from", "; SQL without `for_each_row` runs once"),
        };
        let none = || Fault::new(draft.at, format!("there is no dataset {task}"));
        match draft.phase {
            Phase::Pre => none().hint("pre runs before any is made; make this step a transform"),
            Phase::Ingest => none().hint("an ingest has no input; name another one, as in @pipelinedata(orders)"),
            _ if self.ingests.is_empty() => none().hint(format!("add an ingest or a transform above{otherwise}")),
            _ => {
                let names = listed(self.ingests.iter().map(|&ingest| drafts[ingest].name.text.as_str()));
                Fault::new(draft.at, format!("it is ambiguous which dataset is the one {task}"))
                    .hint(format!("add `input:` with one of {names}"))
            }
        }
    }

    /// An ingest may read one that stands below it, and that was only later found to be disabled.
    fn disable_ingests(&self, drafts: &mut [Draft<'_>]) {
        for position in sorted(drafts).unwrap_or_default() {
            if drafts[position].links.reads.iter().any(|read| !drafts[read.step].is_enabled()) {
                drafts[position].disable();
            }
        }
    }
}
