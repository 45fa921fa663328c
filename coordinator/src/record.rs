//! A job as the store holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use phaseline_spec::plan::Plan;
use serde::{Deserialize, Serialize};

use crate::access::{Caller, Person};
use crate::machine::Job;
use crate::time::Time;

#[derive(Debug, Clone)]
pub struct Record {
    pub id: String,
    pub project: String,
    /// Grows with every commit that changes the job.
    pub revision: i64,
    pub submission: Arc<Submission>,
    pub job: Job,
}

/// What is fixed at submit. Stored as JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub plan: Arc<Plan>,
    pub files: Files,
    pub origin: Origin,
    /// Who else answers for the job: those who wrote its flow's file and schedule.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub authors: Vec<Person>,
    /// Who wrote each of a flow's attached scripts, by step. They stand in for `authors` there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub script_authors: BTreeMap<String, Person>,
    /// The scripts that take SQL text from a parameter. Whoever can set that answers for them too.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub open_scripts: BTreeSet<String>,
    /// The values that the plan's secrets stand for, encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed_secrets: Option<String>,
    /// Tells a repeated submit from another job under the same idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// Roughly its size in memory.
    #[serde(skip)]
    pub bytes: usize,
}

impl Submission {
    pub fn new(plan: Arc<Plan>, origin: Origin) -> Self {
        Self {
            plan,
            files: Files::Uploaded(BTreeMap::new()),
            origin,
            authors: Vec::new(),
            script_authors: BTreeMap::new(),
            open_scripts: BTreeSet::new(),
            sealed_secrets: None,
            fingerprint: None,
            traceparent: None,
            bytes: 0,
        }
    }

    /// All who must hold a grant on a connection for this step to use it.
    pub fn sponsors(&self, step: &str) -> impl Iterator<Item = &Person> {
        let script_author = self.script_authors.get(step);
        let stands_alone = script_author.is_some() && !self.open_scripts.contains(step);
        let authors = if stands_alone { &[] } else { &self.authors[..] };
        // Whoever set a schedule did not choose the scripts that others attach later.
        let starter = (!stands_alone || self.origin.scheduled_for.is_none()).then_some(&self.origin.by);
        script_author.into_iter().chain(authors).chain(starter)
    }
}

/// Who or what started a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// For a tick, who set the schedule.
    pub by: Person,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flow: Option<FlowVersion>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled_for: Option<Time>,
}

impl Origin {
    pub fn manual(caller: &Caller) -> Self {
        Self { by: caller.person.clone(), flow: None, scheduled_for: None }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlowVersion {
    pub id: i64,
    pub name: String,
    pub version: u32,
}

/// Where the job's own files are.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Files {
    /// The upload id of each input, by its path in the job file.
    Uploaded(BTreeMap<String, String>),
    /// Under this folder, for a job that runs in its client's process.
    Local(String),
}
