//! A job's phases and steps as a table, and the summary that a job ends on.

use console::{Alignment, Style, measure_text_width, pad_str, style, truncate_str};
use phaseline_proto::v1::{ErrorKind, Job, Purpose, State, Step};

use super::snippet::Snippet;
use super::{columns, printable, units};

/// With its mark.
const SHORTEST_NAME: usize = 10;

pub fn colour(state: State) -> Style {
    match state {
        State::Succeeded => Style::new().green(),
        State::Failed => Style::new().red(),
        State::Running => Style::new().cyan(),
        State::Cancelled => Style::new().yellow(),
        _ => Style::new().dim(),
    }
}

fn is_cause(step: &Step) -> bool {
    step.state() == State::Failed && step.error.as_ref().is_some_and(|error| error.kind() != ErrorKind::Upstream)
}

/// A step's line, and the remark that follows it.
pub struct Row {
    pub cells: String,
    pub remark: String,
}

impl Row {
    pub fn line(&self) -> String {
        format!("{}  {}", self.cells, self.remark).trim_end().into()
    }
}

/// A row for each step. `spinner` marks those that run. To fit `width`, the phases go first, and then the names' ends.
pub fn table(job: &Job, spinner: char, width: usize, paint: impl Fn(Style) -> Style) -> Vec<Row> {
    let mut rows = Vec::new();
    for phase in &job.phases {
        for (position, step) in phase.steps.iter().enumerate() {
            let (mark, state) = match step.state() {
                State::Succeeded => ('✓', State::Succeeded),
                State::Running => (spinner, State::Running),
                State::Failed if is_cause(step) => ('✗', State::Failed),
                State::Cancelled => ('⊘', State::Cancelled),
                State::Queued => ('·', State::Queued),
                _ => ('-', State::Skipped),
            };
            rows.push(vec![
                format!("  {}", if position == 0 { &phase.name } else { "" }),
                format!("{} {}", paint(colour(state)).apply_to(mark), printable(&step.name)),
                if step.rows > 0 || step.state() == State::Succeeded { units::rows(step.rows) } else { String::new() },
                units::span(step.started_at, step.finished_at),
            ]);
        }
    }
    let widest = |lines: &[String]| lines.iter().map(|line| measure_text_width(line)).max().unwrap_or(0);
    let mut lines = columns(&rows, &[2, 3]);
    if widest(&lines) > width {
        rows.iter_mut().for_each(|row| row[0].clear());
        let excess = widest(&columns(&rows, &[2, 3])).saturating_sub(width);
        let longest = rows.iter().map(|row| measure_text_width(&row[1])).max().unwrap_or(0);
        let room = longest.saturating_sub(excess).max(SHORTEST_NAME);
        rows.iter_mut().for_each(|row| row[1] = truncate_str(&row[1], room, "…").into());
        lines = columns(&rows, &[2, 3]);
    }
    let widest = widest(&lines);
    let row = |(line, step): (&String, &Step)| Row {
        cells: pad_str(line, widest, Alignment::Left, None).into(),
        remark: remark(step).map(|text| paint(Style::new().dim()).apply_to(text).to_string()).unwrap_or_default(),
    };
    lines.iter().zip(job.steps()).map(row).collect()
}

pub fn remark(step: &Step) -> Option<String> {
    let mut remarks = step.notes.clone();
    match (step.state(), &step.error) {
        (State::Failed, Some(error)) if is_cause(step) => {
            remarks.push(format!("failed: {}", phaseline_proto::json::kind(error)))
        }
        (State::Failed, Some(error)) => remarks.push(error.message.clone()),
        (State::Running, Some(error)) => {
            remarks.push(format!("after: {}", error.message.lines().next().unwrap_or_default()))
        }
        (State::Cancelled | State::Skipped, _) => remarks.push(step.state().name().into()),
        _ => {}
    }
    if step.partly_committed {
        remarks.push("partly committed".into());
    }
    if step.attempts > 1 {
        remarks.insert(0, format!("attempt {}", step.attempts));
    }
    (!remarks.is_empty()).then(|| printable(&remarks.join("; ")))
}

/// The id gets a line of its own where it would be cut in two.
pub fn heading(job: &Job, width: usize, paint: impl Fn(Style) -> Style) -> String {
    let state = paint(colour(job.state()).bold()).apply_to(job.state().name());
    let took = match units::span(job.timed_from(), job.finished_at) {
        span if span.is_empty() => span,
        span => format!(" {} {span}", if job.state().has_ended() { "in" } else { "for" }),
    };
    let name = paint(Style::new().bold()).apply_to(printable(&job.name));
    let (title, id) = (format!("{name} {state}{took}"), paint(Style::new().dim()).apply_to(&job.id));
    let line = format!("{title}  {id}");
    if measure_text_width(&line) <= width { line } else { format!("{title}\n{id}") }
}

/// The job's flow and tick, and who started it. Empty for a job file that the owner ran, as all of `phaseline run` are.
pub fn origin(job: &Job) -> String {
    let (by, tick) = (&job.submitted_by, units::local_time(job.scheduled_for, "%F %T %:z"));
    printable(&match &job.flow {
        Some(flow) if tick.is_empty() => format!("flow {} version {}, run by {by}", flow.name, job.flow_version),
        Some(flow) => format!("flow {} version {}, scheduled for {tick} by {by}", flow.name, job.flow_version),
        None if ["", "owner"].contains(&by.as_str()) => String::new(),
        None => format!("submitted by {by}"),
    })
}

pub fn summary(job: &Job, width: usize) -> String {
    let (mut out, origin) = (heading(job, width, |style| style) + "\n", origin(job));
    if !origin.is_empty() {
        out += &format!("{}\n", style(origin).dim());
    }
    for row in table(job, '…', width, |style| style) {
        out += &match row.line() {
            line if row.remark.is_empty() || measure_text_width(&line) <= width => line + "\n",
            _ => format!("{}\n    {}\n", row.cells.trim_end(), row.remark),
        };
    }
    out + &troubles(job)
}

/// The job's warnings, and each failure that is a cause, at its line.
pub fn troubles(job: &Job) -> String {
    let mut out = String::new();
    for warning in &job.warnings {
        out += &format!("{}: {}\n", style("warning").yellow().bold(), printable(warning));
    }
    let causes = job.steps().filter(|step| is_cause(step) && job.state() != State::Succeeded);
    let mut hinted = false;
    for (step, error) in causes.filter_map(|step| Some((step, step.error.as_ref()?))) {
        let code = if error.kind() == ErrorKind::Sql && !error.code.is_empty() {
            format!(" [{}]", error.code)
        } else {
            String::new()
        };
        let source = error.source.as_ref();
        let snippet = Snippet {
            message: &format!("{}{code}: {}", step.name, error.message),
            place: match source {
                Some(source) => Some(format!("{}:{}, statement {}", source.file, source.line, error.statement)),
                None => (error.statement > 0).then(|| format!("statement {}, line {}", error.statement, error.line)),
            },
            line: source.map(|source| (source.line, source.text.as_str(), source.column)),
            hint: &error.hint,
            for_stderr: false,
        };
        out += &format!("\n{}", snippet.render());
        hinted |= !error.hint.is_empty();
    }
    for step in job.steps().filter(|step| !step.committed.is_empty()) {
        out += &format!("{} by {}: {}\n", style("committed").yellow().bold(), printable(&step.name), step.committed);
    }
    if job.state() == State::Failed && job.purpose() == Purpose::Run && !hinted {
        out += "\nIf you change the job or its input files, start it anew. To go on with the same SQL and data:\n";
        out += &format!("  phaseline rerun {}\n", job.id);
    }
    out
}

#[cfg(test)]
mod tests {
    use phaseline_proto::v1::Phase;

    use super::*;

    #[test]
    fn a_narrow_terminal_keeps_counts_remarks_and_the_id_whole() {
        let state = State::Succeeded.into();
        let notes = vec!["created the table sales".into()];
        let steps = vec![Step { name: "load_all_of_the_sales".into(), state, rows: 1234, notes, ..Step::default() }];
        let phases = vec![Phase { name: "publish".into(), state, steps }];
        let job = Job { id: "0190-0000-7000-8000".into(), name: "nightly".into(), state, phases, ..Job::default() };
        let shown = |width| console::strip_ansi_codes(&summary(&job, width)).into_owned();
        assert_eq!(
            shown(80),
            "nightly succeeded  0190-0000-7000-8000\n  publish  ✓ load_all_of_the_sales  1,234 rows  created the table sales\n"
        );
        assert_eq!(
            shown(30),
            "nightly succeeded\n0190-0000-7000-8000\n✓ load_all_of_the…  1,234 rows\n    created the table sales\n"
        );
    }
}
