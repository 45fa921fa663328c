//! What the command prints. Results go to standard output, the rest to standard error.

pub mod flows;
mod live;
mod look;
mod snippet;
mod steps;
pub mod units;

use std::io::Write;
use std::ops::ControlFlow;

use console::{Alignment, Term, measure_text_width, pad_str, style};
pub use live::Live;
use phaseline_proto::json;
use phaseline_proto::v1::{Job, LogLine, Purpose};
pub use snippet::diagnostic;

/// A longer cell pushes on the rest of its own line, and of no other.
const WIDEST_COLUMN: usize = 72;

/// A reader that has gone away, such as `head`, is no reason to panic.
pub fn to_stdout(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

pub fn to_stderr(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn warn(text: &str) {
    to_stderr(&format!("{}: {}\n", style("warning").yellow().bold().for_stderr(), printable(text)));
}

/// Text from a database or a file must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\t', " ").replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

pub fn report(job: &Job, as_json: bool) {
    let width = Term::stdout().size_checked().map_or(usize::MAX, |(_, width)| width.into());
    to_stdout(&match job.purpose() {
        _ if as_json => json::text(&json::job(job)),
        Purpose::Run => steps::summary(job, width),
        Purpose::Validate => look::validation(job),
        Purpose::Preview => look::preview(job),
    });
}

/// For a job that is not waited for.
pub fn accepted(job: &Job, as_json: bool) {
    if as_json {
        return report(job, true);
    }
    job.warnings.iter().for_each(|warning| warn(warning));
    to_stdout(&format!("{}\n", job.id));
}

pub fn jobs(jobs: &[Job], as_json: bool) {
    if as_json {
        return to_stdout(&json::text(&jobs.iter().map(json::summary).collect()));
    }
    let row = |job: &Job| {
        let state = steps::colour(job.state()).apply_to(job.state().name()).to_string();
        let (created, took) =
            (units::local_time(job.created_at, "%F %T"), units::span(job.timed_from(), job.finished_at));
        let remarks = [steps::origin(job), printable(&job.cause).replace('\n', " ")];
        let remarks: Vec<_> = remarks.into_iter().filter(|remark| !remark.is_empty()).collect();
        vec![job.id.clone(), state, created, took, printable(&job.name), remarks.join("; ")]
    };
    table(&["ID", "STATE", "SUBMITTED", "TOOK", "NAME", ""], jobs.iter().map(row), &[3]);
}

/// Cells that hold users' text must be [`printable`].
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>, to_the_right: &[usize]) {
    let heading = headings.iter().map(|word| style(word).bold().to_string()).collect();
    let rows: Vec<_> = std::iter::once(heading).chain(rows).collect();
    to_stdout(&(columns(&rows, to_the_right).join("\n") + "\n"));
}

/// Breaks once nobody reads.
pub fn log_line(line: &LogLine) -> ControlFlow<()> {
    let step = if line.step.is_empty() { String::new() } else { format!("{}: ", style(&line.step).bold()) };
    let at = style(units::local_time(line.at, "%F %T%.3f")).dim();
    let written = writeln!(std::io::stdout(), "{at}  {step}{}", printable(&line.text));
    written.map_or(ControlFlow::Break(()), ControlFlow::Continue)
}

/// Lines up cells. Those in the columns `to_the_right` end together.
fn columns(rows: &[Vec<String>], to_the_right: &[usize]) -> Vec<String> {
    let room = |cell: &str| Some(measure_text_width(cell)).filter(|&width| width <= WIDEST_COLUMN).unwrap_or(1);
    let width = |column: usize| rows.iter().map(|row| room(&row[column])).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().filter(|(column, _)| widths[*column] > 0).map(|(column, cell)| {
            let alignment = if to_the_right.contains(&column) { Alignment::Right } else { Alignment::Left };
            pad_str(cell, widths[column], alignment, None)
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
