//! Finding a saved flow, and showing a refusal at its place in that flow.

use phaseline_proto::refusal;
use phaseline_proto::v1::{Diagnostic, Flow, FlowRef, GetFlowRequest};
use tonic::Status;

use super::Client;
use super::job_file::line_to_show;
use crate::display;
use crate::problem::{Problem, Result};

pub fn named(name: &str) -> Option<FlowRef> {
    Some(FlowRef { id: 0, name: name.into() })
}

impl Client {
    /// Version 0 is the latest.
    pub async fn flow(&self, name: &str, version: u32) -> Result<Flow> {
        self.get_flow(GetFlowRequest { flow: named(name), version }).await
    }

    /// For a list's filter, where 0 is every flow.
    pub async fn flow_id(&self, name: Option<&str>) -> Result<i64> {
        let Some(name) = name else { return Ok(0) };
        Ok(self.flow(name, 0).await?.id)
    }

    pub async fn flow_with_id(&self, id: i64) -> Result<Flow> {
        self.get_flow(GetFlowRequest { flow: Some(FlowRef { id, name: String::new() }), version: 0 }).await
    }

    async fn get_flow(&self, request: GetFlowRequest) -> Result<Flow> {
        self.call(async |peer| peer.flows().get_flow(request.clone()).await).await
    }

    /// For a call that compiles a saved flow.
    pub async fn about_flow<T>(&self, name: &str, answer: Result<T, Status>) -> Result<T> {
        let status = match answer {
            Ok(answer) => return Ok(answer),
            Err(status) => status,
        };
        let flow = match refusal::from_status(&status) {
            Some(_) => self.flow(name, 0).await.unwrap_or_default(),
            None => Flow::default(),
        };
        Err(self.refused(&status, |file| (file == flow.file_name).then_some((&*flow.file_name, &*flow.document))))
    }

    /// `source` gives the path to show and the text of a file that a diagnostic names, if they are at hand.
    pub fn refused<'a>(&self, status: &Status, source: impl Fn(&str) -> Option<(&'a str, &'a str)>) -> Problem {
        let render = |found: &Diagnostic| {
            let (path, text) = source(&found.file).unwrap_or((&found.file, ""));
            display::diagnostic(found, path, line_to_show(text, found.line))
        };
        match refusal::from_status(status) {
            Some(found) => Problem::rendered(found.iter().map(render).collect::<Vec<_>>().join("\n")),
            None => self.problem(status),
        }
    }
}
