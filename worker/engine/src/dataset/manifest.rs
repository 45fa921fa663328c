//! The file that makes a dataset exist. It is written last.

use object_store::path::Path;
use phaseline_values::notation::Stretch;
use serde::{Deserialize, Serialize};

pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest {
    pub version: u32,
    pub parts: Vec<Part>,
    /// An IPC stream in hex: the spelled schema and the rows after the last part. A small dataset is only this.
    pub tail: String,
    /// An IPC stream in hex with the typed schema, where that differs.
    pub typed: Option<String>,
    /// Empty if all is in the standard notation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stretches: Vec<Stretch>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Part {
    pub number: usize,
    pub rows: u64,
    pub bytes: u64,
}

impl Manifest {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let unreadable = |error| format!("its manifest is damaged or from a newer Phaseline ({error})");
        match serde_json::from_slice::<Versioned>(json).map_err(unreadable)?.version {
            VERSION => serde_json::from_slice(json).map_err(unreadable),
            other => Err(format!("it has format version {other} and this worker reads {VERSION}; upgrade the worker")),
        }
    }
}

pub(super) fn manifest_path(dataset: &Path) -> Path {
    dataset.clone().join("manifest.json")
}

pub(super) fn part_path(dataset: &Path, number: usize) -> Path {
    dataset.clone().join(format!("part-{number:06}.arrows"))
}
