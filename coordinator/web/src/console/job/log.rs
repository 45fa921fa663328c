//! A job's log: its end on the page, and all of it as a file.

use std::collections::VecDeque;

use axum::body::Body;
use axum::extract::Path;
use futures::TryStreamExt;
use phaseline_proto::json;
use phaseline_proto::v1::{Job, LogLine, ReadLogsRequest};
use tonic::{Code, Status, Streaming};

use super::downloads::attachment;
use crate::console::page::Page;
use crate::console::show;
use crate::console::viewer::Viewer;

const LINES_SHOWN: usize = 200;
const LONGEST_LINE: usize = 2000;

#[derive(Default)]
pub struct Log {
    pub lines: VecDeque<LogLine>,
    /// Why the viewer may not read it. The same goes for the job's files.
    pub withheld: Option<String>,
}

impl Log {
    pub async fn end(viewer: &Viewer, job: &Job) -> Result<Self, Status> {
        let mut log = Self::default();
        match read(viewer, job.id.clone(), LINES_SHOWN as u32).await {
            Err(status) if status.code() == Code::PermissionDenied => {
                log.withheld = Some(show::sentence(status.message()));
            }
            lines => {
                let mut lines = lines?;
                while let Some(line) = lines.message().await? {
                    if log.is_full() {
                        log.lines.pop_front();
                    }
                    log.lines.push_back(LogLine { text: show::cut(&line.text, LONGEST_LINE), ..line });
                }
            }
        }
        Ok(log)
    }

    pub fn is_full(&self) -> bool {
        self.lines.len() == LINES_SHOWN
    }
}

pub async fn download(viewer: Viewer, Path(id): Path<String>) -> Page {
    let text = |line: LogLine| {
        let step = if line.step.is_empty() { line.step } else { line.step + ": " };
        format!("{} {step}{}\n", json::time(line.at).unwrap_or_default(), line.text)
    };
    let lines = read(&viewer, id.clone(), 0).await?.map_ok(text);
    Ok(attachment(&format!("{id}.log"), "text/plain; charset=utf-8", Body::from_stream(lines)))
}

async fn read(viewer: &Viewer, id: String, tail: u32) -> Result<Streaming<LogLine>, Status> {
    let request = ReadLogsRequest { id, tail, follow: false };
    viewer.session.call(request, async |peer, request| peer.jobs().read_logs(request).await).await
}
