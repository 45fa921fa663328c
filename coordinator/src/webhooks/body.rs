//! What a message says. Its receiver holds no grants, so it has no text from a database or a file.

use phaseline_proto::json;
use phaseline_proto::v1::State;
use serde_json::{Value, json};

use crate::record::Record;
use crate::service::job_report;
use crate::time::Time;

pub fn of_end(record: &Record, state: State, at: Time) -> String {
    let mut data = json::summary(&job_report(record, &Default::default()));
    let failed = record.job.failed_step().filter(|_| state == State::Failed);
    data["project"] = json!(record.project);
    data["reruns"] = json!(record.job.status.reruns);
    data["failed_step"] = json!(failed.map(|(name, error)| json::without_nulls(json!({
        "name": name,
        "kind": json::kind(error),
        "code": json::set(&error.code),
        "statement": json::set(&error.statement),
        "line": json::set(&error.line),
    }))));
    envelope(&format!("job.{}", state.name()), at, json::without_nulls(data))
}

pub fn of_test(project: &str, webhook: &str, at: Time) -> String {
    envelope("webhook.test", at, json!({"project": project, "webhook": webhook}))
}

fn envelope(kind: &str, at: Time, data: Value) -> String {
    json!({"type": kind, "timestamp": json::time(Some(at.into())), "data": data}).to_string()
}
