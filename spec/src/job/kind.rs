//! The kinds of step, and the keys that each one takes.

use super::Reader;
use super::fields::Fields;
use crate::diagnostic::Fault;
use crate::plan::Phase;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// `sql` or `sql_file`.
    Sql,
    /// `scripts_from`.
    Scripts,
    Check,
    Schema,
    File,
    Table,
    Rows,
}

/// What a step is, which decides the keys that it takes.
#[derive(Clone, Copy)]
struct Shape {
    phase: Phase,
    kind: Kind,
    on_database: bool,
}

impl Shape {
    fn runs_scripts(self) -> bool {
        matches!(self.kind, Kind::Sql | Kind::Scripts) && self.on_database
    }

    fn reads_file(self) -> bool {
        self.kind == Kind::File && self.phase == Phase::Ingest
    }

    fn writes_table(self) -> bool {
        self.kind == Kind::Table && self.phase == Phase::Publish
    }

    fn may_run_per_row(self) -> bool {
        self.runs_scripts() && self.phase > Phase::Ingest
    }
}

const PER_ROW: &str = "a transform, post or finally step that runs SQL on a `connection`";

struct KeyGroup {
    keys: &'static [&'static str],
    fits: fn(Shape) -> bool,
    /// Completes "… belongs on".
    place: &'static str,
}

const GROUPS: &[KeyGroup] = &[
    KeyGroup {
        keys: &["name", "needs", "execution", "runs_on", "continue_on_error"],
        fits: |_| true,
        place: "any step",
    },
    KeyGroup {
        keys: &["timeout", "retries", "retry_interval", "retry_on", "idempotent"],
        fits: |_| true,
        place: "any step",
    },
    KeyGroup { keys: &["input"], fits: |step| step.phase > Phase::Ingest, place: "a step that comes after ingest" },
    KeyGroup { keys: &["when"], fits: |step| step.phase == Phase::Finally, place: "a `finally` step" },
    KeyGroup {
        keys: &["connection"],
        fits: |step| !matches!(step.kind, Kind::Rows | Kind::Schema),
        place: "a step with SQL, a `table` or a `file`",
    },
    KeyGroup {
        keys: &["sql", "sql_file"],
        fits: |step| step.kind == Kind::Sql,
        place: "a step that runs SQL, in any phase but publish",
    },
    KeyGroup {
        keys: &["tokens"],
        fits: |step| matches!(step.kind, Kind::Sql | Kind::Scripts | Kind::Check),
        place: "a step that runs SQL",
    },
    KeyGroup {
        keys: &["transaction", "query_type"],
        fits: Shape::runs_scripts,
        place: "a step that runs a script on a `connection`",
    },
    KeyGroup {
        keys: &["replace_dataset"],
        fits: |step| step.phase == Phase::Transform && step.runs_scripts(),
        place: "a transform that runs a script on a `connection`",
    },
    KeyGroup { keys: &["for_each_row", "connection_from"], fits: Shape::may_run_per_row, place: PER_ROW },
    KeyGroup { keys: &["scripts_from"], fits: |step| step.kind == Kind::Scripts, place: PER_ROW },
    KeyGroup { keys: &["scripts_in"], fits: |step| step.kind == Kind::Scripts, place: "a step with `scripts_from`" },
    KeyGroup {
        keys: &["ignore_empty_result", "statement_results", "raw_sql"],
        fits: |step| step.kind == Kind::Sql && step.may_run_per_row(),
        place: "a step with `for_each_row`, a `connection`, and `sql` or `sql_file`",
    },
    KeyGroup {
        keys: &["on_row_error", "max_row_errors"],
        fits: |step| {
            step.kind == Kind::Schema || step.may_run_per_row() || matches!(step.phase, Phase::Ingest | Phase::Publish)
        },
        place: "an ingest, a publish, a `schema` transform, or a step with `for_each_row` and a `connection`",
    },
    KeyGroup { keys: &["check"], fits: |step| step.kind == Kind::Check, place: "a transform" },
    KeyGroup {
        keys: &["schema"],
        fits: |step| step.kind == Kind::Schema || step.phase == Phase::Ingest,
        place: "an ingest or a transform",
    },
    KeyGroup {
        keys: &["file", "format", "delimiter", "header", "encoding", "sheet", "decimal_separator"],
        fits: |step| step.kind == Kind::File,
        place: "an ingest or publish of a `file`",
    },
    KeyGroup {
        keys: &["columns", "null_values", "skip_rows", "skip_footer", "rows_in", "date_format", "thousands_separator"],
        fits: Shape::reads_file,
        place: "an ingest of a `file`",
    },
    KeyGroup { keys: &["table"], fits: |step| step.kind == Kind::Table, place: "an ingest or a publish" },
    KeyGroup {
        keys: &["allow_empty"],
        fits: |step| step.reads_file() || step.writes_table(),
        place: "an ingest of a `file`, or a publish to a `table`",
    },
    KeyGroup {
        keys: &["mode", "quote_names", "where", "key", "on_duplicate", "add_columns"],
        fits: Shape::writes_table,
        place: "a publish to a `table`",
    },
    KeyGroup { keys: &["rows"], fits: |step| step.kind == Kind::Rows, place: "an ingest" },
];

pub fn step_keys() -> Vec<&'static str> {
    GROUPS.iter().flat_map(|group| group.keys).copied().collect()
}

/// Those that some step of this phase takes.
pub fn keys_in(phase: Phase) -> Vec<&'static str> {
    let shapes = leading_keys(phase).iter().map(|&(_, kind)| Shape { phase, kind, on_database: true });
    GROUPS.iter().filter(|group| shapes.clone().any(group.fits)).flat_map(|group| group.keys).copied().collect()
}

/// The keys that say what a step of this phase does. It has exactly one of them.
pub fn leading_keys(phase: Phase) -> &'static [(&'static str, Kind)] {
    const ALL: [(&str, Kind); 8] = [
        ("file", Kind::File),
        ("table", Kind::Table),
        ("rows", Kind::Rows),
        ("sql", Kind::Sql),
        ("sql_file", Kind::Sql),
        ("scripts_from", Kind::Scripts),
        ("check", Kind::Check),
        ("schema", Kind::Schema),
    ];
    match phase {
        Phase::Pre => &ALL[3..5],
        Phase::Ingest => &ALL[..5],
        Phase::Transform => &ALL[3..],
        Phase::Publish => &ALL[..2],
        Phase::Post | Phase::Finally => &ALL[3..6],
    }
}

/// False for the transforms that run in the worker itself.
pub fn is_on_database(fields: &Fields<'_>, phase: Phase) -> bool {
    phase != Phase::Transform
        || ["connection", "connection_from", "scripts_from", "for_each_row"].iter().any(|key| fields.has(key))
}

impl Reader<'_> {
    /// Finds what the step does, and refuses and drops the keys that do not go with that.
    pub(super) fn kind(&mut self, fields: &mut Fields<'_>, phase: Phase) -> Option<Kind> {
        let choices = leading_keys(phase);
        let mut leading = (fields.known.iter())
            .filter_map(|field| choices.iter().find(|(key, _)| *key == field.name).map(|&(_, kind)| (*field, kind)));
        let first = leading.next();
        if let (Some((first, _)), Some((second, _))) = (first, leading.next()) {
            let both = format!("a step cannot have both `{}` and `{}`", first.name, second.name);
            let hint = "keep one, or make two steps, each starting with `- `";
            return self.missing(fields, Fault::new(second.key_at, both).hint(hint));
        }
        let on_database = is_on_database(fields, phase) || !fields.sound;
        let could_be = |kind: &Kind| first.is_none_or(|(_, found)| found == *kind);
        let shapes =
            choices.iter().map(|&(_, kind)| kind).filter(could_be).map(|kind| Shape { phase, kind, on_database });
        fields.known.retain(|field| {
            let group = GROUPS.iter().find(|group| group.keys.contains(&field.name));
            let Some(group) = group.filter(|group| !shapes.clone().any(group.fits)) else { return true };
            let misplaced = format!("`{}` does not apply to this {} step", field.name, phase.name());
            self.faults.add(Fault::new(field.key_at, misplaced).hint(format!("it belongs on {}", group.place)));
            fields.sound = false;
            false
        });
        first.map(|(_, kind)| kind).or_else(|| {
            let keys: Vec<_> = choices.iter().map(|(key, _)| format!("`{key}`")).collect();
            let idle = format!("this {} step needs {}", phase.name(), keys.join(" or "));
            self.missing(fields, Fault::new(fields.at, idle))
        })
    }
}
