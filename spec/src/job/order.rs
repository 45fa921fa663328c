//! The order of steps: their names, `needs`, and the checks on the graph that results.

use std::collections::HashMap;

use super::action::Work;
use super::step::Draft;
use super::{Located, Reader, purpose};
use crate::diagnostic::{Fault, listed, shown};
use crate::plan::{Action, Phase, Purpose};

/// Finds steps by name, ignoring case.
pub struct Names {
    positions: HashMap<String, usize>,
    /// No fault has hidden a step or its name.
    pub complete: bool,
}

impl Names {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(&name.to_lowercase()).copied()
    }
}

impl Reader<'_> {
    /// Fills in every step's links. `sound` is false if a fault may have hidden a whole phase.
    pub(super) fn link(&mut self, drafts: &mut [Draft<'_>], parallel: &[Phase], sound: bool) {
        let names = self.names(drafts, sound);
        for position in 0..drafts.len() {
            let phase = drafts[position].phase;
            let waits = match (parallel.contains(&phase), drafts[position].is_attached) {
                (false, _) => 1,
                (true, false) => 0,
                (true, true) => position,
            };
            let earlier = (0..position).rev().take_while(|&earlier| drafts[earlier].phase == phase);
            let mut after: Vec<usize> = earlier.filter(|&earlier| !drafts[earlier].is_attached).take(waits).collect();
            for need in std::mem::take(&mut drafts[position].needs) {
                match self.need(drafts, &names, position, &need) {
                    Some(needed) => after.extend((drafts[needed].phase == phase).then_some(needed)),
                    None => drafts[position].sound = false,
                }
            }
            drafts[position].links.after = after;
        }
        self.link_datasets(drafts, &names, parallel.contains(&Phase::Transform));
        for draft in drafts.iter_mut() {
            draft.links.after.sort_unstable();
            draft.links.after.dedup();
        }
        match sorted(drafts) {
            Ok(order) => {
                self.check_targets(drafts, &order);
                if self.surroundings.is_some_and(|surroundings| surroundings.purpose == Purpose::Preview) {
                    purpose::preview(drafts, &order);
                }
            }
            Err(cycle) => self.refuse_cycle(drafts, &cycle, parallel),
        }
    }

    fn names(&mut self, drafts: &[Draft<'_>], sound: bool) -> Names {
        let complete = sound && drafts.iter().all(|draft| draft.has_true_name);
        let mut positions = HashMap::with_capacity(drafts.len());
        for (position, draft) in drafts.iter().enumerate() {
            let first = *positions.entry(draft.name.text.to_lowercase()).or_insert(position);
            if first != position {
                let taken =
                    format!("the step on line {} is also named {}", drafts[first].at.line, shown(&draft.name.text));
                let hint = "give each step a name of its own; letter case does not tell names apart";
                self.faults.add(Fault::new(draft.name.at, taken).hint(hint));
            }
        }
        Names { positions, complete }
    }

    fn need(&mut self, drafts: &[Draft<'_>], names: &Names, position: usize, need: &Located) -> Option<usize> {
        let Some(needed) = names.position(&need.text) else {
            if names.complete && !self.faults.is_full() {
                let fault = Fault::new(need.at, format!("there is no step {}", shown(&need.text)));
                self.faults.add(fault.suggest(
                    &need.text,
                    "the steps are",
                    drafts.iter().map(|it| it.name.text.as_str()),
                ));
            }
            return None;
        };
        let (own, other) = (drafts[position].phase, drafts[needed].phase);
        let message = if needed == position {
            "a step cannot need itself".to_owned()
        } else if other > own {
            format!("{} is in {}, which runs after {}", shown(&need.text), other.name(), own.name())
        } else {
            return Some(needed);
        };
        self.faults
            .refuse(Fault::new(need.at, message).hint("`needs` names other steps of this phase or an earlier one"))
    }

    fn refuse_cycle(&mut self, drafts: &[Draft<'_>], cycle: &[usize], parallel: &[Phase]) {
        let Some(first) = cycle.iter().min().map(|&position| &drafts[position]) else { return };
        let steps = listed(cycle.iter().map(|&position| drafts[position].name.text.as_str()));
        let phase = first.phase.name();
        let hint = if parallel.contains(&first.phase) {
            "remove one of their `needs`, or one's use of another's dataset".to_owned()
        } else {
            format!("{phase} steps run in the order written: reorder them, or say `parallel: [{phase}]`")
        };
        self.faults
            .add(Fault::new(first.at, format!("these steps wait for each other in a cycle: {steps}")).hint(hint));
    }

    /// Publishes to one target are all ordered if each waits for the one before it in `order`.
    fn check_targets(&mut self, drafts: &[Draft<'_>], order: &[usize]) {
        // SQL that was not read may use a disabled step's dataset, and so take a publish with it.
        let is_unsure = drafts.iter().any(Draft::hides_reads) && !drafts.iter().all(Draft::is_enabled);
        if is_unsure || drafts.iter().any(|draft| draft.phase == Phase::Publish && !draft.sound) {
            return;
        }
        let mut latest = HashMap::new();
        let mut search = Search { drafts, ranks: vec![0; drafts.len()], seen_from: vec![usize::MAX; drafts.len()] };
        for (rank, &position) in order.iter().enumerate() {
            search.ranks[position] = rank;
            let draft = &drafts[position];
            let Some(earlier) = target(draft).and_then(|target| latest.insert(target, position)) else { continue };
            if !search.waits_for(position, earlier) {
                let (this, other) = (&draft.name.text, &drafts[earlier].name.text);
                let message = format!("`{other}` and `{this}` publish to the same target, in no fixed order");
                self.faults.add(Fault::new(draft.at, message).hint(format!("add `needs: [{other}]` to `{this}`")));
            }
        }
    }
}

/// The connection, if any, and the parts of a path or name, in a form that is equal where two may mean the same.
fn target<'d>(draft: &'d Draft<'_>) -> Option<(Option<&'d str>, Vec<String>)> {
    match &draft.work {
        _ if !draft.is_enabled() => None,
        Work::Ready(Action::WriteTable(write)) => {
            let mut parts: Vec<_> = write.table.parts.iter().map(|part| part.text.to_lowercase()).collect();
            let table = parts.pop()?;
            let schema = parts.pop().filter(|schema| schema != "public" && schema != "main");
            Some((Some(&write.connection), schema.into_iter().chain([table]).collect()))
        }
        Work::Ready(Action::WriteFile(write)) => {
            let mut parts: Vec<String> = write.path.starts_with('/').then(String::new).into_iter().collect();
            for part in write.path.split('/').filter(|part| !matches!(*part, "" | ".")) {
                if part != ".." || parts.pop_if(|last| !matches!(last.as_str(), "" | "..")).is_none() {
                    parts.push(part.to_owned());
                }
            }
            Some((write.connection.as_deref(), parts))
        }
        _ => None,
    }
}

/// Every step after those that it waits for, or else the steps of one cycle.
pub fn sorted(drafts: &[Draft<'_>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut order = Vec::with_capacity(drafts.len());
    let (mut entered, mut placed) = (vec![false; drafts.len()], vec![false; drafts.len()]);
    let mut path = Vec::new();
    for start in 0..drafts.len() {
        if !std::mem::replace(&mut entered[start], true) {
            path.push((start, drafts[start].links.after.iter()));
        }
        while let Some((position, waits)) = path.last_mut() {
            match waits.find(|&&other| !placed[other]) {
                Some(&other) if entered[other] => {
                    return Err(path.iter().map(|&(position, _)| position).skip_while(|&step| step != other).collect());
                }
                Some(&other) => {
                    entered[other] = true;
                    path.push((other, drafts[other].links.after.iter()));
                }
                None => {
                    placed[*position] = true;
                    order.push(*position);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}

struct Search<'d, 'n> {
    drafts: &'d [Draft<'n>],
    /// Each step's place in the sorted order; a step waits only for lower ranks.
    ranks: Vec<usize>,
    /// The last search that reached each step, so that nothing is cleared between searches.
    seen_from: Vec<usize>,
}

impl Search<'_, '_> {
    fn waits_for(&mut self, later: usize, earlier: usize) -> bool {
        let mut open = vec![later];
        while let Some(position) = open.pop() {
            for &other in &self.drafts[position].links.after {
                if other == earlier {
                    return true;
                }
                if self.ranks[other] > self.ranks[earlier]
                    && std::mem::replace(&mut self.seen_from[other], later) != later
                {
                    open.push(other);
                }
            }
        }
        false
    }
}
