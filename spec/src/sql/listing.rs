//! A script as its author wrote it, for showing: tokens stay unexpanded, and the rows of a COPY are empty lines.

use super::Script;

const MOST_LINES: u32 = 1000;
const LINES_BEFORE: u32 = 200;
/// Past this, each line is cut to its share.
const MOST_BYTES: usize = 512 << 10;
const SUMMARY_CHARACTERS: usize = 120;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listing {
    pub text: String,
    /// From 1, as in [`super::Place::line`].
    pub first_line: u32,
    pub total_lines: u32,
}

impl Script {
    /// The whole script, or of a long one, the part around `line`.
    pub fn listing(&self, line: u32) -> Listing {
        let total_lines = self.numbered_lines().last().map_or(0, |(number, _)| number);
        let last_line = total_lines.min(line.saturating_sub(LINES_BEFORE).max(1).saturating_add(MOST_LINES - 1));
        let first_line = last_line.saturating_sub(MOST_LINES) + 1;
        let mut lines = vec![""; (last_line + 1 - first_line) as usize];
        for (number, text) in self.numbered_lines().filter(|(number, _)| (first_line..=last_line).contains(number)) {
            lines[(number - first_line) as usize] = text;
        }
        let fits = lines.iter().map(|line| line.len()).sum::<usize>() <= MOST_BYTES;
        let share = if fits { MOST_BYTES } else { MOST_BYTES / lines.len() };
        let cut = |line: &&str| match line.floor_char_boundary(share) {
            end if end < line.len() => format!("{}…", &line[..end]),
            _ => (*line).to_owned(),
        };
        Listing { text: lines.iter().map(cut).collect::<Vec<_>>().join("\n"), first_line, total_lines }
    }

    /// The start of the statement at `index`, on one line.
    pub fn summary(&self, index: usize) -> String {
        let text = self.statements.get(index).and_then(|it| self.source.get(it.span.0 as usize..it.span.1 as usize));
        let words = text.unwrap_or_default().split_whitespace();
        let mut characters = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1);
        let mut summary: String = characters.by_ref().take(SUMMARY_CHARACTERS).collect();
        summary.extend(characters.next().map(|_| '…'));
        summary
    }

    /// The source lacks the rows of COPY, so the numbers leap to each statement's own.
    fn numbered_lines(&self) -> impl Iterator<Item = (u32, &str)> {
        let (mut statements, mut number, mut end) = (self.statements.iter().peekable(), 0, 0);
        self.source.split_inclusive('\n').map(move |line| {
            (number, end) = (number + 1, end + line.len());
            while let Some(statement) = statements.next_if(|it| (it.span.0 as usize) < end) {
                number = statement.line.max(number);
            }
            (number, line.trim_end_matches(['\r', '\n']))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Dialect, Origin};
    use super::*;

    fn parse(text: &str) -> Script {
        let origin = Origin { file: "a.sql".into(), line: 1, line_for_line: true };
        Script::parse(text, Dialect::Postgres, origin, None).unwrap()
    }

    #[test]
    fn lines_keep_their_numbers_and_a_long_script_is_cut_around_the_failure() {
        let script = parse("COPY t FROM STDIN;\r\nrow1\r\nrow2\r\n\\.\r\nSELECT\r\n  1;\r\n");
        let listing = script.listing(0);
        assert_eq!((listing.text.lines().nth(4), listing.total_lines), (Some("SELECT"), 6));
        assert!(!listing.text.contains("row1"));
        assert_eq!(script.summary(1), "SELECT 1");

        let script = parse(&(1..=5000).map(|line| format!("SELECT {line};\n")).collect::<String>());
        for (line, first_line) in [(0, 1), (3000, 2800), (5000, 4001), (u32::MAX, 4001)] {
            let listing = script.listing(line);
            assert_eq!((listing.first_line, listing.text.lines().count()), (first_line, 1000));
            assert!(listing.text.starts_with(&format!("SELECT {first_line};")));
        }

        let script = parse(&format!("SELECT '{}'", "é".repeat(1 << 20)));
        assert!(script.listing(1).text.len() < MOST_BYTES + 4);
        assert_eq!(script.summary(0).chars().count(), SUMMARY_CHARACTERS + 1);
        assert_eq!(parse("").listing(0).text, "");
    }
}
