//! Which `?column?` stand where text belongs, on SQL Server and on Oracle.
//!
//! Neither server gives a placeholder the type of its place. A file's `1.5e+3` must be a number to fill a decimal
//! column, yet text to keep its spelling in a text column.

mod find;
mod tokens;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use phaseline_spec::sql::Dialect;

use self::find::Place;
pub use self::tokens::parts;
use crate::pipeline::{Parameter, Template};

pub struct Column {
    pub name: String,
    pub is_text: bool,
    /// An INSERT with no list of columns gives it a value.
    pub is_filled: bool,
}

/// The columns of tables, by their names as statements write them. What is no table has none.
pub type Tables = HashMap<String, Vec<Column>>;

/// The places of a statement's parameters that were written as text, and have another type.
pub struct Places<'a>(Vec<(usize, Place<'a>)>);

impl<'a> Places<'a> {
    pub fn of(template: &'a Template, dialect: Dialect) -> Self {
        let is_typed = |it: &Arc<Parameter>| it.values.data_type().is_string() && !it.field.data_type().is_string();
        let wanted = |index| template.parameters.get(index).is_some_and(is_typed);
        let is_needed = template.parameters.iter().any(is_typed);
        Self(if is_needed { find::places(&template.text, dialect, wanted) } else { Vec::new() })
    }

    /// A table that has yet to be looked up.
    pub fn unknown(&self, tables: &Tables) -> Option<&'a str> {
        self.0.iter().flat_map(|(_, place)| place.tables()).copied().find(|name| !tables.contains_key(*name))
    }

    fn of_text(&self, tables: &Tables) -> impl Iterator<Item = usize> {
        let is_text = |place: &Place<'_>| {
            let mut columns = place.tables().iter().filter_map(|name| tables.get(*name)).flatten();
            let column = match place {
                Place::Text => return true,
                Place::Named(_, name) => columns.find(|it| it.name.to_lowercase() == name.to_lowercase()),
                Place::Filled(_, position) => columns.filter(|it| it.is_filled).nth(*position),
            };
            column.is_some_and(|column| column.is_text)
        };
        self.0.iter().filter(move |(_, place)| is_text(place)).map(|(index, _)| *index)
    }

    /// The template's parameters, each as text where that belongs.
    pub fn parameters(&self, template: &Template, tables: &Tables) -> Vec<Arc<Parameter>> {
        let mut parameters = template.parameters.clone();
        for index in self.of_text(tables) {
            let typed = &*template.parameters[index];
            let field = Field::new(typed.field.name(), DataType::Utf8, true);
            parameters[index] = Arc::new(Parameter { values: typed.values.clone(), field, ..*typed });
        }
        parameters
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `T` is a placeholder that must go as text, and `N` one that must keep its type.
    const EITHER: &[&str] = &[
        "INSERT INTO a VALUES (T, N), (T, N)",
        "INSERT INTO b VALUES (N, T); INSERT INTO a (y, \"X\") VALUES (N, T); SELECT N, N",
        "INSERT INTO a (x, y) SELECT T, N FROM b WHERE x = N UNION ALL SELECT T, N FROM b",
        "INSERT INTO a VALUES (coalesce(T, 'none'), round(N, 1)); INSERT INTO a VALUES (N + 1, coalesce(N, 0))",
        "UPDATE a SET x = T, y = N WHERE T = x AND x NOT IN (T, T) AND y <> N; UPDATE b SET x = N",
        "SELECT 1 FROM b, a z WHERE z.x = T AND b.x = N AND b.y IN (SELECT x FROM a WHERE x = T)",
        "DELETE FROM a WHERE x = N * 2 OR x > N OR y LIKE T OR '7' = T /* x = :1 */ -- '\n OR x = T",
        "SELECT concat('(', T), substr(T, N), CAST(T AS varchar(9)), CAST(N AS int), T || 'x'",
        "MERGE INTO a USING (SELECT T AS x, N y) s ON (a.x = s.x) WHEN MATCHED THEN UPDATE SET y = N \
         WHEN NOT MATCHED THEN INSERT (y, x) VALUES (N, T)",
        "INSERT INTO absent VALUES (N); UPDATE a SET absent = N",
    ];
    const T_SQL: &[&str] = &[
        "INSERT a WITH (TABLOCK) ([x]) OUTPUT inserted.x VALUES (T) SELECT N UPDATE b SET x = N UPDATE a SET x = T",
        "MERGE a USING (VALUES (N, T)) AS s (y, x) ON 1 = 0 WHEN NOT MATCHED THEN INSERT VALUES (T, N);",
        "SELECT N'é''' + T, CONVERT(varchar(9), T), CONVERT(varchar(9), N, 112) /* /* */ ' */ FROM a WHERE x = T",
    ];
    const ORACLE: &[&str] = &["BEGIN v := N; IF q'[it's]' = T THEN UPDATE a SET x = T; END IF; END;"];

    fn tables() -> Tables {
        let columns =
            |text| ["x", "y"].map(|name| Column { name: name.into(), is_text: name == text, is_filled: true });
        [("a".into(), columns("x").into()), ("b".into(), columns("y").into())].into()
    }

    #[test]
    fn text_goes_only_where_text_belongs() {
        for (dialect, own, prefix) in [(Dialect::SqlServer, T_SQL, "@phaseline_"), (Dialect::Oracle, ORACLE, ":")] {
            for marked in EITHER.iter().chain(own) {
                let (mut sql, mut marks) = (String::new(), Vec::new());
                for piece in marked.split_inclusive(|it: char| !it.is_alphanumeric()) {
                    match piece.trim_end_matches([' ', ',', ')', ';']) {
                        mark @ ("T" | "N") => {
                            marks.push(mark);
                            sql += &format!("{prefix}{}{}", marks.len(), &piece[1..]);
                        }
                        _ => sql += piece,
                    }
                }
                let found: Vec<_> = Places(find::places(&sql, dialect, |_| true)).of_text(&tables()).collect();
                assert_eq!(found, (0..marks.len()).filter(|&at| marks[at] == "T").collect::<Vec<_>>(), "{sql}");
            }
        }
    }

    #[test]
    fn any_text_is_read_without_a_panic() {
        let mut pieces: Vec<_> = [EITHER, T_SQL, ORACLE].concat().iter().flat_map(|it| it.split(' ')).collect();
        pieces.extend(["(", ")", ",", ":1", "@phaseline_1", "[", "\"", "q'é", "."].repeat(20));
        let mut random = fastrand::Rng::with_seed(5);
        for dialect in [Dialect::SqlServer, Dialect::Oracle].repeat(2000) {
            let sql =
                (0..random.usize(..12)).filter_map(|_| random.choice(&pieces).copied()).collect::<Vec<_>>().join(" ");
            assert!(find::places(&sql, dialect, |index| index == 0).iter().all(|(index, _)| *index == 0), "{sql}");
        }
    }
}
