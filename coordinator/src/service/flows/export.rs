//! The text of an exported flow: JSON that names no person and no id, with one line of a file on each of its own.

use std::collections::BTreeMap;

use phaseline_proto::json::word;
use phaseline_proto::v1;
use phaseline_spec::RunsOn;
use phaseline_spec::plan::Phase;
use serde::{Deserialize, Serialize};
use tonic::Status;

use crate::store::flows::{Blobs, SavedFlow, Script};

const FORMAT: u64 = 1;
/// Larger files are written in hex, whose size does not depend on their lines.
const MOST_TEXT_BYTES: usize = 1 << 20;
const LONGEST_PROBLEM: usize = 300;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    /// The format's version.
    phaseline_flow: u64,
    pub name: String,
    pub file_name: String,
    pub document: Lines,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    #[serde(default)]
    pub scripts: Vec<ExportedScript>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    #[serde(default)]
    files: BTreeMap<String, File>,
}

#[derive(Serialize, Deserialize)]
pub struct Lines(Vec<String>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum File {
    Lines(Lines),
    Hex(String),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportedScript {
    #[serde(rename = "type")]
    pub phase: Phase,
    pub connection: String,
    #[serde(default)]
    pub runs_on: RunsOn,
    #[serde(default)]
    pub vendor: String,
    pub sql: Lines,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    cron: String,
    timezone: String,
    overlap: String,
    missed: String,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
}

impl Lines {
    fn of(text: &str) -> Self {
        Self(text.split('\n').map(Into::into).collect())
    }

    pub fn text(&self) -> String {
        self.0.join("\n")
    }
}

impl File {
    fn of(content: &[u8]) -> Self {
        let is_plain = |text: &&str| !text.contains(|c: char| c.is_control() && !"\t\r\n".contains(c));
        match str::from_utf8(content).ok().filter(|text| text.len() <= MOST_TEXT_BYTES).filter(is_plain) {
            Some(text) => Self::Lines(Lines::of(text)),
            None => Self::Hex(hex::encode(content)),
        }
    }
}

impl Schedule {
    fn of(schedule: v1::Schedule) -> Self {
        let overlap = word(schedule.overlap().as_str_name(), "OVERLAP_");
        let missed = word(schedule.missed().as_str_name(), "MISSED_");
        Self { cron: schedule.cron, timezone: schedule.timezone, overlap, missed, params: schedule.params }
    }

    pub fn paused(self) -> Result<v1::Schedule, Status> {
        let overlap = v1::Overlap::from_str_name(&format!("OVERLAP_{}", self.overlap.to_uppercase()));
        let missed = v1::Missed::from_str_name(&format!("MISSED_{}", self.missed.to_uppercase()));
        Ok(v1::Schedule {
            cron: self.cron,
            timezone: self.timezone,
            params: self.params,
            overlap: overlap.ok_or_else(|| mangled("`overlap` is queue, skip or allow"))?.into(),
            missed: missed.ok_or_else(|| mangled("`missed` is all, latest or skip"))?.into(),
            paused: true,
            ..v1::Schedule::default()
        })
    }
}

impl Export {
    pub fn of(flow: &SavedFlow, blobs: &Blobs, schedule: Option<v1::Schedule>) -> Self {
        let source = &flow.content.file.source;
        let script = |Script { work, vendor, .. }: &Script| ExportedScript {
            phase: work.phase,
            connection: work.connection.clone(),
            runs_on: work.runs_on,
            vendor: vendor.clone(),
            sql: Lines::of(&blobs.text(&work.sql)),
        };
        Self {
            phaseline_flow: FORMAT,
            name: flow.name.clone(),
            file_name: source.file_name.clone(),
            document: Lines::of(&blobs.text(&source.document)),
            params: source.params.clone(),
            scripts: flow.content.scripts.iter().map(script).collect(),
            schedule: schedule.map(Schedule::of),
            files: source.files.iter().map(|(path, blob)| (path.clone(), File::of(blobs.bytes(blob)))).collect(),
        }
    }

    /// A flow of very many short lines gives up its layout, so that its export still fits an import request.
    pub fn text(&self) -> String {
        let laid_out = serde_json::to_string_pretty(self).expect("an export is plain data") + "\n";
        let fits = laid_out.len() < phaseline_proto::MAX_REQUEST_BYTES - (64 << 10);
        if fits { laid_out } else { crate::store::json(self) + "\n" }
    }

    pub fn read(text: &str) -> Result<Self, Status> {
        #[derive(Deserialize)]
        struct Head {
            phaseline_flow: u64,
        }
        let text = text.trim_start_matches('\u{feff}');
        let Head { phaseline_flow: format } = serde_json::from_str(text).map_err(mangled)?;
        if format > FORMAT {
            return Err(Status::invalid_argument(format!(
                "the export has format {format}, from a newer release; this one reads format {FORMAT}, so upgrade it"
            )));
        }
        let export: Self = serde_json::from_str(text).map_err(mangled)?;
        if export.scripts.iter().any(|script| !matches!(script.phase, Phase::Pre | Phase::Post)) {
            return Err(mangled("a script's `type` is pre or post"));
        }
        Ok(export)
    }

    pub fn files(&self) -> Result<BTreeMap<String, Vec<u8>>, Status> {
        let content = |file: &File| match file {
            File::Lines(lines) => Ok(lines.text().into_bytes()),
            File::Hex(digits) => {
                hex::decode(digits).map_err(|error| mangled(format_args!("in a file's `hex`: {error}")))
            }
        };
        self.files.iter().map(|(path, file)| Ok((path.clone(), content(file)?))).collect()
    }
}

fn mangled(problem: impl std::fmt::Display) -> Status {
    let problem: String = problem.to_string().chars().take(LONGEST_PROBLEM).collect();
    Status::invalid_argument(format!(
        "this is not a whole flow export ({problem}); make one with `phaseline flow export`, or use \
         `phaseline flow apply` for a job file"
    ))
}
