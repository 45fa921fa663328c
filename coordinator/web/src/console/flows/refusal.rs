//! Why a form was turned down, to be shown beside what was typed.

use axum::http::StatusCode;
use phaseline_proto::v1::Diagnostic;
use tonic::Status;

use crate::console::show::{self, Line};
use crate::failure::Failure;

const LONGEST_MESSAGE: usize = 2000;
const LINES_AROUND: u32 = 3;

pub struct Refusal {
    pub status: StatusCode,
    pub faults: Vec<Fault>,
}

pub struct Fault {
    /// Empty if it has none.
    pub place: String,
    pub message: String,
    pub hint: String,
    pub lines: Vec<Line>,
}

impl Fault {
    pub fn new(message: &str, hint: &str) -> Self {
        let message = show::sentence(show::cut(message, LONGEST_MESSAGE));
        Self { place: String::new(), message, hint: show::sentence(hint), lines: Vec::new() }
    }

    /// `line` counts from 1, and 0 is none.
    pub fn in_script(self, sql: &str, line: u32) -> Self {
        if line == 0 {
            return self;
        }
        let first = line.saturating_sub(LINES_AROUND).max(1);
        let near: Vec<_> =
            sql.lines().skip(first as usize - 1).take((line - first + LINES_AROUND + 1) as usize).collect();
        Self { place: format!("Line {line}"), lines: show::listing(&near.join("\n"), first, line), ..self }
    }
}

impl Refusal {
    pub fn of(fault: Fault) -> Self {
        Self { status: StatusCode::UNPROCESSABLE_ENTITY, faults: vec![fault] }
    }

    /// `script` is the name that messages give the script in the form, and its text.
    pub fn from_status(status: Status, script: Option<(&str, &str)>) -> Self {
        let Failure { status, message, diagnostics, .. } = status.into();
        let placed = |Diagnostic { file, line, message, hint, .. }| match (Fault::new(&message, &hint), script) {
            (fault, Some((name, sql))) if file == name => fault.in_script(sql, line),
            (fault, _) if line == 0 => fault,
            (fault, _) => Fault { place: format!("{file}:{line}"), ..fault },
        };
        let mut faults: Vec<_> = diagnostics.into_iter().map(placed).collect();
        if faults.is_empty() {
            faults.push(Fault::new(&message, ""));
        }
        Self { status, faults }
    }
}
