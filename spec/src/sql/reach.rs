//! What T-SQL says that it runs, and what it says of transactions.

use super::Dialect;
use super::lexer::{Lexer, Shape};

#[derive(Debug, Default, PartialEq)]
pub struct Reach {
    pub commits: bool,
    /// By ROLLBACK, or by going on after an error that can have done so.
    pub rolls_back: bool,
    /// It runs SQL that it makes up, or that lies in another database.
    pub is_opaque: bool,
    /// Without their schemas.
    pub procedures: Vec<String>,
    /// Dynamic SQL that is one literal.
    pub batches: Vec<String>,
}

impl Reach {
    /// Of a batch, or of a procedure's definition.
    pub fn of(text: &str) -> Self {
        let (mut reach, mut rest) = (Self::default(), Lexer::new(text, Dialect::SqlServer.rules()));
        while let Some(word) = rest.next() {
            // With these settings off, each statement commits.
            reach.commits |= word.is_any(&["COMMIT", "IMPLICIT_TRANSACTIONS", "ANSI_DEFAULTS"]);
            reach.rolls_back |= word.is_any(&["ROLLBACK", "CATCH"]);
            if word.is_any(&["EXEC", "EXECUTE"]) && !rest.eat(&["AS", "ON", "TO", "FROM", ","]) {
                reach.is_opaque |= reach.call(rest.clone()).is_none();
            }
        }
        reach
    }

    /// `None` if what follows EXEC does not show what runs.
    fn call(&mut self, mut rest: Lexer<'_>) -> Option<()> {
        let mut assigned = rest.clone();
        if assigned.next()?.text.starts_with('@') && assigned.eat(&["="]) {
            rest = assigned;
        }
        if rest.eat(&["("]) {
            self.batch(&mut rest)?;
            return (rest.eat(&[")"]) && !rest.eat(&["AT"])).then_some(());
        }
        let mut name = rest.next()?;
        if rest.eat(&["."]) {
            name = rest.next()?;
        }
        if name.text.starts_with('@') || !matches!(name.shape, Shape::Word | Shape::QuotedName) || rest.eat(&["."]) {
            return None;
        }
        if name.names_any(&["sp_executesql"]) {
            return self.batch(&mut rest);
        }
        self.procedures.push(name.content().to_owned());
        Some(())
    }

    fn batch(&mut self, rest: &mut Lexer<'_>) -> Option<()> {
        let literal = rest.next().filter(|it| it.is_string() && it.text.len() > 1 && it.text.ends_with('\''))?;
        self.batches.push(literal.text.split_once('\'')?.1.strip_suffix('\'')?.replace("''", "'"));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::Reach;

    #[test]
    fn finds_what_a_batch_runs() {
        for (text, runs) in [
            ("EXEC @r = dbo.[my proc] 1 EXECUTE other -- EXEC no", Some("my proc|other")),
            ("EXEC (N'PRINT ''a''') EXEC sys.sp_executesql N'DELETE t', N'@n int', 1", Some("PRINT 'a'|DELETE t")),
            ("EXECUTE AS USER = 'u' GRANT EXECUTE ON p TO u PRINT 'EXEC p'", Some("")),
            ("EXEC ('a' + @b)", None),
            ("EXEC ('a') AT other", None),
            ("EXEC sp_executesql @sql", None),
            ("EXEC @name", None),
            ("EXEC other.dbo.p", None),
            ("EXEC other..p", None),
        ] {
            let Reach { is_opaque, procedures, batches, .. } = Reach::of(text);
            assert_eq!((!is_opaque).then(|| [procedures, batches].concat().join("|")).as_deref(), runs, "{text}");
        }
    }
}
