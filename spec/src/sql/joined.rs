//! Turns a PostgreSQL statement for one row into one that is joined to many rows.
//!
//! Only the text is judged here. Whether both mean the same also depends on what its names stand for.

use super::Dialect;
use super::lexer::{Lexeme, Lexer, Shape};

/// Every name that is added starts with this.
const OWN: &str = "phaseline_";
/// Without quotes these are values, even where a column has the name.
const VALUE_WORDS: &str = "user session_user system_user current_user current_role current_catalog current_schema \
    current_date current_time current_timestamp localtime localtimestamp true false null";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Select,
    Insert,
    Update,
    Delete,
}

#[derive(Debug, PartialEq)]
pub struct Joined {
    pub verb: Verb,
    /// Takes an array in place of each parameter, and then one of the rows' numbers. Each row that it finds, updates
    /// or deletes comes back with that number first.
    pub text: String,
    /// Every word and quoted name, as the server would look it up.
    pub names: Vec<String>,
    /// The table that it changes, as written.
    pub table: String,
    /// The columns that an UPDATE sets.
    pub assigned: Vec<String>,
    /// Columns, each with the index of the parameter that it is compared to. A change touches only rows where all
    /// are equal; for a query they are a guess.
    pub keys: Vec<(String, usize)>,
}

/// A statement's lexemes, each with the number of brackets around it.
struct Parts<'a> {
    sql: &'a str,
    lexemes: Vec<Lexeme<'a>>,
    depths: Vec<usize>,
}

fn name(lexeme: &Lexeme<'_>) -> Option<String> {
    match lexeme.shape {
        Shape::Word => Some(lexeme.text.to_ascii_lowercase()),
        Shape::QuotedName => Some(lexeme.content().replace("\"\"", "\"")),
        _ => None,
    }
}

fn parameter(lexemes: &[Lexeme<'_>]) -> Option<usize> {
    let [sign, number] = lexemes else { return None };
    number.text.parse::<usize>().ok().filter(|_| sign.is("$"))?.checked_sub(1)
}

fn column(lexemes: &[Lexeme<'_>]) -> Option<String> {
    match lexemes {
        [only] if VALUE_WORDS.split(' ').any(|word| only.is(word)) => None,
        [last] => name(last),
        [table, dot, last] if name(table).is_some() && dot.is(".") => name(last),
        _ => None,
    }
}

/// `column = $1`, either way round.
fn equality(lexemes: &[Lexeme<'_>]) -> Option<(String, usize)> {
    let at = lexemes.iter().position(|it| it.is("="))?;
    let (left, right) = (&lexemes[..at], &lexemes[at + 1..]);
    column(left).zip(parameter(right)).or_else(|| column(right).zip(parameter(left)))
}

impl<'a> Parts<'a> {
    fn of(sql: &'a str) -> Self {
        let (lexemes, mut depth): (Vec<_>, usize) = (Lexer::new(sql, Dialect::Postgres.rules()).collect(), 0);
        let depths = lexemes.iter().map(|lexeme| {
            let outside = depth.saturating_sub(lexeme.is_any(&[")", "]"]).into());
            depth = outside + usize::from(lexeme.is_any(&["(", "["]));
            outside
        });
        Self { sql, depths: depths.collect(), lexemes }
    }

    fn holds(&self, words: &[&str]) -> bool {
        self.lexemes.iter().any(|it| it.is_any(words))
    }

    /// Where these stand outside all brackets, from `start` on.
    fn outermost(&self, start: usize, words: &[&str]) -> Vec<usize> {
        (start..self.lexemes.len()).filter(|&at| self.depths[at] == 0 && self.lexemes[at].is_any(words)).collect()
    }

    /// The text of the lexemes from `start` to before `end`, with the joined rows' columns for parameters.
    fn text(&self, start: usize, end: usize) -> Option<String> {
        let lexemes = self.lexemes.get(start..end)?;
        let (mut text, mut from) = (String::new(), lexemes.first()?.start);
        for pair in lexemes.windows(2) {
            if let Some(index) = parameter(pair) {
                text += &format!("{}({OWN}rows.{OWN}{index})", &self.sql[from..pair[0].start]);
                from = pair[1].end();
            }
        }
        Some(text + &self.sql[from..lexemes.last()?.end()])
    }

    /// The dotted name that starts at `start`.
    fn table(&self, start: usize) -> Option<String> {
        let dots = self.lexemes.get(start + 1..)?.iter().step_by(2).take_while(|it| it.is(".")).count();
        let parts = self.lexemes.get(start..=start + 2 * dots)?;
        (!parts[0].is("ONLY")).then(|| parts.iter().map(|it| it.text).collect())
    }

    /// The equalities that the condition from `start` on requires.
    fn required(&self, start: usize) -> Vec<(String, usize)> {
        // Each of these would make AND mean something else.
        if !self.outermost(start, &["OR", "BETWEEN", "CASE"]).is_empty() {
            return Vec::new();
        }
        let (ends, mut from) = (self.outermost(start, &["AND"]).into_iter().chain([self.lexemes.len()]), start);
        ends.filter_map(|end| equality(&self.lexemes[std::mem::replace(&mut from, end + 1)..end])).collect()
    }

    /// The columns that the SET at `set` assigns, before the WHERE at `end`.
    fn assigned(&self, set: usize, end: usize) -> Option<Vec<String>> {
        let commas = self.outermost(set, &[","]).into_iter().filter(|&at| at < end);
        [set].into_iter().chain(commas).map(|at| name(&self.lexemes[at + 1])).collect()
    }
}

impl Joined {
    /// `None` for all but a query, an INSERT of one row, and an UPDATE or DELETE by key that reads no other row.
    pub fn of(sql: &str, parameters: usize) -> Option<Self> {
        let parts = Parts::of(sql);
        let (lexemes, end) = (&parts.lexemes, parts.lexemes.len());
        let names: Vec<_> = lexemes.iter().filter_map(name).collect();
        // How the server reads these depends on its settings.
        let is_unsure = |it: &Lexeme<'_>| match it.shape {
            Shape::Word => it.text.chars().any(|letter| !letter.is_ascii() && letter.is_uppercase()),
            Shape::String(_) => it.text.contains('\\'),
            shape => shape == Shape::UnicodeName,
        };
        if parameters == 0 || lexemes.iter().any(is_unsure) || names.iter().any(|it| it.starts_with(OWN)) {
            return None;
        }
        let arrays = (0..=parameters).map(|index| {
            // Hidden from the planner, their size cannot turn it from the plan that suits one row.
            format!("pg_catalog.unnest((SELECT ${})) AS {OWN}{index}", index + 1)
        });
        let rows = format!("(SELECT {}) AS {OWN}rows", arrays.collect::<Vec<_>>().join(", "));
        let number = format!("{OWN}rows.{OWN}{parameters}");
        let (first, mut assigned) = (lexemes.first()?, Vec::new());

        if first.is_any(&["SELECT", "WITH", "VALUES"]) {
            if parts.holds(&["INTO", "UPDATE", "DELETE", "SHARE"]) {
                return None;
            }
            let query = format!("SELECT * FROM ({}) AS {OWN}query OFFSET 0", parts.text(0, end)?);
            let text = format!("SELECT {number}, {OWN}found.* FROM {rows}, LATERAL ({query}) AS {OWN}found");
            let keys = lexemes.windows(4).filter_map(equality).collect();
            return Some(Self { verb: Verb::Select, text, names, table: String::new(), assigned, keys });
        }
        if parts.holds(&["SELECT", "TABLE", "DEFAULT", "RETURNING"]) {
            return None;
        }
        if first.is("INSERT") {
            let [values] = parts.outermost(0, &["VALUES"])[..] else { return None };
            let is_one_row =
                lexemes.get(values + 1)?.is("(") && parts.depths.get(values + 2..end - 1)?.iter().all(|it| *it > 0);
            let text = format!("{} SELECT {} FROM {rows}", parts.text(0, values)?, parts.text(values + 2, end - 1)?);
            let (table, keys) = (parts.table(2)?, Vec::new());
            return is_one_row.then_some(Self { verb: Verb::Insert, text, names, table, assigned, keys });
        }
        let [condition] = parts.outermost(0, &["WHERE"])[..] else { return None };
        let (verb, table, joins) = match parts.outermost(0, &["SET", "FROM", "USING"])[..] {
            [set] if first.is("UPDATE") && lexemes[set].is("SET") => {
                assigned = parts.assigned(set, condition)?;
                (Verb::Update, parts.table(1)?, "FROM")
            }
            [1] if first.is("DELETE") => (Verb::Delete, parts.table(2)?, "USING"),
            _ => return None,
        };
        let mut keys = parts.required(condition + 1);
        keys.retain(|(column, _)| !assigned.contains(column));
        let text =
            format!("{} {joins} {rows} {} RETURNING {number}", parts.text(0, condition)?, parts.text(condition, end)?);
        (!keys.is_empty()).then_some(Self { verb, text, names, table, assigned, keys })
    }
}

#[cfg(test)]
mod tests {
    use super::Joined;

    #[test]
    fn finds_the_keys_that_a_change_requires() {
        for (sql, keys) in [
            (
                "UPDATE s.t x SET a = $1, b[1] = ARRAY[1, 2] WHERE x.\"Id\" = $2 AND f(a AND b) AND $1 = K",
                Some("Id=1 k=0"),
            ),
            ("DELETE FROM t WHERE id = $1 -- or", Some("id=0")),
            ("UPDATE t SET id = $1 WHERE id = $2 AND k = $1", Some("k=0")),
            ("UPDATE t SET a = 1, id = $1 WHERE id = $2", None),
            ("UPDATE t SET (a, id) = (1, $1) WHERE id = $2", None),
            ("UPDATE t SET a = (SELECT 1) WHERE id = $2", None),
            ("UPDATE t SET a = 1 FROM u WHERE id = $2", None),
            ("DELETE FROM t USING u WHERE id = $2", None),
            ("DELETE FROM t WHERE a OR b AND id = $1", None),
            ("DELETE FROM t WHERE a BETWEEN b AND id = $1", None),
            ("DELETE FROM t WHERE CASE WHEN a AND id = $1 AND b THEN c END", None),
            ("DELETE FROM t WHERE NOT id = $1 AND id >= $1 AND id = $1 + 1 AND user = $2", None),
            ("DELETE FROM t WHERE", None),
            ("INSERT INTO t (a) VALUES (f($1), $2)", Some("")),
            ("INSERT INTO t VALUES ($1), ($2)", None),
            ("INSERT INTO t VALUES ($1) ON CONFLICT DO NOTHING", None),
            ("INSERT INTO t VALUES (", None),
            ("SELECT * FROM t WHERE id = $1 FOR UPDATE", None),
            ("SELECT phaseline_0 FROM t WHERE id = $1", None),
        ] {
            let shown =
                |it: Joined| it.keys.iter().map(|(name, at)| format!("{name}={at}")).collect::<Vec<_>>().join(" ");
            assert_eq!(Joined::of(sql, 2).map(shown).as_deref(), keys, "{sql}");
        }
    }
}
