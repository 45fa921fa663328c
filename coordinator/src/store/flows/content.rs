//! One version of a flow. It is stored as JSON, so the field names are a format.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use phaseline_spec::plan::Phase;
use phaseline_spec::{Attached, Declared, RunsOn, SCRIPT_PREFIX};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::access::Person;
use crate::time::Time;

pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Content {
    pub format: u32,
    pub made_by: Person,
    pub made_at: Time,
    pub file: JobFile,
    /// By id.
    pub scripts: Vec<Script>,
    /// The digest of the import request that made this version, to know it when it is repeated.
    pub import: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobFile {
    pub source: Source,
    pub author: Person,
    // The rest is what the source showed when it was checked.
    pub timezone: String,
    pub parameters: Vec<Declared>,
    pub connections: BTreeSet<String>,
    pub env: BTreeSet<String>,
}

/// All that is given when a flow is applied.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub file_name: String,
    pub document: Blob,
    pub files: BTreeMap<String, Blob>,
    /// For manual runs.
    pub params: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    /// 0 until it is saved.
    pub id: i64,
    pub work: Work,
    pub vendor: String,
    /// As it was when the script was saved; jobs find the connection by name.
    pub connection_id: i64,
    /// Who last changed `work`.
    pub author: Person,
    pub env: BTreeSet<String>,
    pub reads_datasets: bool,
    pub creator: Person,
    pub created_at: Time,
    pub updater: Person,
    pub updated_at: Time,
}

/// What a script does, where and when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Work {
    pub sql: Blob,
    pub phase: Phase,
    pub connection: String,
    pub runs_on: RunsOn,
}

/// Stands for bytes that are stored once for all of a flow's versions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Blob {
    pub digest: String,
    pub bytes: usize,
}

/// The bytes of some blobs, by digest.
#[derive(Default)]
pub struct Blobs(pub(super) HashMap<String, Vec<u8>>);

impl Blob {
    pub fn of(content: &[u8]) -> Self {
        Self { digest: hex::encode(Sha256::digest(content)), bytes: content.len() }
    }
}

impl Blobs {
    pub fn add(&mut self, content: impl Into<Vec<u8>>) -> Blob {
        let content = content.into();
        let blob = Blob::of(&content);
        self.0.insert(blob.digest.clone(), content);
        blob
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// `blob` must have been read or added.
    pub fn bytes(&self, blob: &Blob) -> &[u8] {
        &self.0[&blob.digest]
    }

    pub fn text(&self, blob: &Blob) -> String {
        String::from_utf8_lossy(self.bytes(blob)).into_owned()
    }
}

impl Source {
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.files.values().chain([&self.document])
    }

    pub fn read_files(&self, blobs: &Blobs) -> BTreeMap<String, Vec<u8>> {
        self.files.iter().map(|(path, blob)| (path.clone(), blobs.bytes(blob).to_vec())).collect()
    }
}

impl Content {
    pub fn new(file: JobFile, scripts: Vec<Script>, by: &Person, now: Time) -> Self {
        Self { format: FORMAT, made_by: by.clone(), made_at: now, file, scripts, import: None }
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.file.source.blobs().chain(self.script_blobs())
    }

    pub fn script_blobs(&self) -> impl Iterator<Item = &Blob> {
        self.scripts.iter().map(|script| &script.work.sql)
    }

    pub fn script(&self, id: i64) -> Option<&Script> {
        self.scripts.iter().find(|script| script.id == id)
    }
}

impl Script {
    pub fn step_name(&self) -> String {
        format!("{SCRIPT_PREFIX}{}", self.id)
    }

    pub fn attached(&self, blobs: &Blobs) -> Attached {
        self.work.attached(self.step_name(), blobs)
    }
}

impl Work {
    pub fn attached(&self, name: String, blobs: &Blobs) -> Attached {
        let Self { sql, phase, connection, runs_on } = self;
        Attached { name, phase: *phase, connection: connection.clone(), sql: blobs.text(sql), runs_on: *runs_on }
    }
}
