//! Faults in a job file: how they are collected, worded and shown.

use std::fmt::{self, Display};

use crate::yaml::Mark;

/// Reporting stops here, which also bounds the time spent looking for near names.
const MOST_FAULTS: usize = 100;
const LONGEST_SHOWN: usize = 80;

/// One fault in a job file or a script, with its place and what to do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    /// The job file's name, or a script's path as the job file gives it.
    pub file: String,
    /// From 1; 0 where the fault has no place, such as a bad `-p` value.
    pub line: u32,
    pub column: u32,
    pub message: String,
    pub hint: Option<String>,
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        for number in [self.line, self.column].into_iter().take_while(|&number| number > 0) {
            write!(f, ":{number}")?;
        }
        write!(f, ": {}", self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n  hint: {hint}"))
    }
}

impl std::error::Error for Diagnostic {}

/// A diagnostic that does not yet know its file.
#[derive(Debug)]
pub(crate) struct Fault {
    at: Mark,
    message: String,
    hint: Option<String>,
}

impl Fault {
    pub fn new(at: Mark, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Hints at the nearest of `names`, or else lists them as `what`.
    pub fn suggest<'n>(self, word: &str, what: &str, names: impl Iterator<Item = &'n str> + Clone) -> Self {
        match nearest(word, names.clone()) {
            Some(name) => self.hint(format!("did you mean `{name}`?")),
            None if names.clone().next().is_none() => self,
            None => self.hint(format!("{what}: {}", listed(names))),
        }
    }

    /// Adds to the hint.
    pub fn and(self, advice: impl Display) -> Self {
        let hint = match &self.hint {
            Some(question) if question.ends_with('?') => format!("{question} Otherwise: {advice}"),
            Some(first) => format!("{first}; {advice}"),
            None => advice.to_string(),
        };
        self.hint(hint)
    }

    pub fn in_file(self, file: &str) -> Diagnostic {
        let Self { at, message, hint } = self;
        Diagnostic { file: file.to_owned(), line: at.line, column: at.column, message, hint }
    }
}

/// Every fault found so far in one job.
pub(crate) struct Faults<'a> {
    file: &'a str,
    found: Vec<Diagnostic>,
}

impl<'a> Faults<'a> {
    pub fn new(file: &'a str) -> Self {
        Self { file, found: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn count(&self) -> usize {
        self.found.len()
    }

    /// Moves all but the first `count` faults to `file`.
    pub fn place_in(&mut self, file: &str, count: usize) {
        self.found.iter_mut().skip(count).for_each(|fault| file.clone_into(&mut fault.file));
    }

    pub fn any_in(&self, file: &str) -> bool {
        self.found.iter().any(|fault| fault.file == file)
    }

    pub fn keep_only(&mut self, file: &str) {
        self.found.retain(|fault| fault.file == file);
    }

    pub fn is_full(&self) -> bool {
        self.found.len() >= MOST_FAULTS
    }

    pub fn add(&mut self, fault: Fault) {
        self.push(fault.in_file(self.file));
    }

    /// A fault that is met again, through an alias or a shared script, is kept once.
    pub fn push(&mut self, diagnostic: Diagnostic) {
        if !self.is_full() && !self.found.contains(&diagnostic) {
            self.found.push(diagnostic);
        }
    }

    /// Records a fault, for a caller that has no value to give because of it.
    pub fn refuse<T>(&mut self, fault: Fault) -> Option<T> {
        self.add(fault);
        None
    }

    /// The job file's faults from top to bottom, then those of its scripts.
    pub fn finish(mut self) -> Result<(), Vec<Diagnostic>> {
        self.found.sort_by_key(|fault| (fault.file == self.file).then_some((fault.line, fault.column)).ok_or(()));
        if self.found.is_empty() { Ok(()) } else { Err(self.found) }
    }
}

/// The name that `word` is most likely a slip for, if any is close.
pub(crate) fn nearest<'n>(word: &str, names: impl Iterator<Item = &'n str>) -> Option<&'n str> {
    let word = word.to_lowercase();
    let allowed = (word.len() / 3).clamp(1, 3);
    names
        .filter(|name| name.len().abs_diff(word.len()) <= allowed && name.len() <= LONGEST_SHOWN)
        .map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name))
        .filter(|&(distance, _)| distance <= allowed)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, name)| name)
}

pub(crate) fn listed<'n>(mut names: impl Iterator<Item = &'n str>) -> String {
    let mut first: Vec<&str> = names.by_ref().take(25).collect();
    first.extend(names.next().map(|_| "…"));
    first.join(", ")
}

/// A user's text in backticks: on one line, short, and cut where a URL's password could start.
pub(crate) fn shown(text: &str) -> String {
    let safe = text.find("://").map_or(text, |scheme| &text[..scheme + 3]);
    let kept: String = safe.chars().take_while(|c| !c.is_control()).take(LONGEST_SHOWN).collect();
    format!("`{kept}{}`", if kept.len() < text.len() { "…" } else { "" })
}
