//! Where things lie in the dataset store, and the ids that name them.

use object_store::path::Path;
use uuid::Uuid;

use crate::record::Record;
use crate::time::Time;

/// Each installation has a folder of its own, so that several can share a store.
pub struct Paths {
    pub installation: String,
}

impl Paths {
    pub fn jobs(&self, project: &str) -> Path {
        Path::from_iter([&self.installation, project, "jobs"])
    }

    pub fn uploads(&self, project: &str) -> Path {
        Path::from_iter([&self.installation, project, "uploads"])
    }

    pub fn upload(&self, project: &str, id: &str) -> Path {
        self.uploads(project).join(id)
    }

    /// A folder for each run, so that removing one run's datasets cannot hit those of a rerun.
    pub fn datasets(&self, record: &Record, run: u32) -> Path {
        self.jobs(&record.project).join(record.id.as_str()).join(format!("datasets-{run}"))
    }

    pub fn output(&self, record: &Record, token: &str) -> Path {
        self.jobs(&record.project).join(record.id.as_str()).join("outputs").join(token)
    }

    /// The steps of a chain share a token.
    pub fn rejected(&self, record: &Record, step: usize, token: &str) -> Path {
        self.jobs(&record.project).join(record.id.as_str()).join("rejected").join(format!("{step}-{token}"))
    }
}

pub fn new_id() -> String {
    Uuid::now_v7().to_string()
}

/// Sorts before every id made from `time` on.
pub fn first_id_at(time: Time) -> String {
    uuid::Builder::from_unix_timestamp_millis((time.0 / 1000).try_into().unwrap_or(0), &[0; 10]).into_uuid().to_string()
}

pub fn time_of(id: &str) -> Option<Time> {
    let (seconds, nanos) = Uuid::try_parse(id).ok()?.get_timestamp()?.to_unix();
    Some(Time::default() + std::time::Duration::new(seconds, nanos))
}
