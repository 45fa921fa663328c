//! Patterns for the names of files: `*`, `?`, `[a-z]` and `**`.

use globset::{GlobBuilder, GlobSet};

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// The start of the name of a file that is still being written.
const TEMPORARY: &str = ".phaseline-";

/// In its text, `\` makes the next character plain.
pub struct Pattern {
    folder: String,
    /// What follows the folder, without its escapes, unless it holds a `*`.
    exact: Option<String>,
    /// With brackets as plain text, since many a real name has them; then with brackets as classes.
    readings: [GlobSet; 2],
    folders: GlobSet,
    finds_hidden: bool,
    finds_markers: bool,
}

impl Pattern {
    /// `text` as a pattern that matches nothing else.
    pub fn escape(text: &str) -> String {
        text.chars().flat_map(|c| "\\*?[]".contains(c).then_some('\\').into_iter().chain([c])).collect()
    }

    pub fn has_wildcards(text: &str) -> bool {
        characters(text).any(|(c, is_plain)| !is_plain && WILDCARDS.contains(&c))
    }

    pub fn new(text: &str) -> Self {
        let parts: Vec<_> = text.split('/').collect();
        let first = parts.iter().position(|part| Self::has_wildcards(part)).unwrap_or(parts.len() - 1);
        let (folder, parts) = parts.split_at(first);
        let plain = |text: &str| characters(text).map(|(c, _)| c).collect::<String>();
        let rest = parts.join("/");
        let folders = (1..parts.len()).map(|depth| parts[..depth].join("/"));
        let folders = folders.chain(rest.ends_with("**").then(|| rest.clone()));
        Self {
            folder: folder.iter().map(|part| plain(part) + "/").collect(),
            exact: (!characters(&rest).any(|found| found == ('*', false))).then(|| plain(&rest)),
            readings: [false, true].map(|classes| set([glob(&rest, classes)])),
            folders: set(folders.flat_map(|folder| [glob(&folder, false), glob(&folder, true)])),
            finds_hidden: parts.iter().any(|part| part.starts_with('.')),
            finds_markers: parts.iter().any(|part| part.starts_with('_')),
        }
    }

    /// The folder that holds every match: empty, or ending in `/`. Other methods take names within it.
    pub fn folder(&self) -> &str {
        &self.folder
    }

    /// Whether a search must look into this folder.
    pub fn enters(&self, folder: &str) -> bool {
        self.is_seen(folder) && self.folders.is_match(folder)
    }

    /// Whether [`select`](Self::select) might take this file.
    pub fn considers(&self, name: &str) -> bool {
        self.is_seen(name) && self.readings.iter().any(|reading| reading.is_match(name))
    }

    /// Those of `names` that are meant, in order.
    pub fn select(&self, mut names: Vec<String>) -> Vec<String> {
        names.retain(|name| self.considers(name));
        if let Some(exact) = self.exact.as_ref().filter(|exact| names.contains(exact)) {
            return vec![exact.clone()];
        }
        if names.iter().any(|name| self.readings[0].is_match(name)) {
            names.retain(|name| self.readings[0].is_match(name));
        }
        names.sort_unstable();
        names
    }

    /// `~$` starts the name of the lock that Excel keeps beside an open workbook.
    fn is_seen(&self, name: &str) -> bool {
        name.split('/').all(|part| match part {
            "" | "." | ".." => false,
            _ if part.starts_with("~$") || part.starts_with(TEMPORARY) => false,
            _ if is_marker(part) => self.finds_markers,
            _ => self.finds_hidden || !part.starts_with('.'),
        })
    }
}

/// What Spark, Hadoop and their like leave beside their data.
fn is_marker(name: &str) -> bool {
    let names = ["_SUCCESS", "_metadata", "_common_metadata", "_temporary", "_spark_metadata"];
    names.contains(&name) || ["_SUCCESS.", "_started_", "_committed_"].iter().any(|start| name.starts_with(start))
}

/// Each character, and whether it was escaped.
fn characters(text: &str) -> impl Iterator<Item = (char, bool)> {
    let mut rest = text.chars();
    std::iter::from_fn(move || {
        rest.next().map(|c| if c == '\\' { (rest.next().unwrap_or(c), true) } else { (c, false) })
    })
}

/// In the library's notation, which also gives braces a meaning.
fn glob(text: &str, classes: bool) -> String {
    let escaped = |c, is_plain| is_plain || matches!(c, '{' | '}') || (!classes && matches!(c, '[' | ']'));
    characters(text).flat_map(|(c, is_plain)| escaped(c, is_plain).then_some('\\').into_iter().chain([c])).collect()
}

/// A reading that makes no sense, as with a `[` that is never closed, matches nothing.
fn set(globs: impl IntoIterator<Item = String>) -> GlobSet {
    let build = |text: String| GlobBuilder::new(&text).literal_separator(true).backslash_escape(true).build().ok();
    GlobSet::new(globs.into_iter().filter_map(build)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn what_a_pattern_selects() {
        let files = "a1.csv a2.csv a[1].csv b1.csv w?.csv wx.csv {x}.csv .h.csv ~$a.csv .phaseline-1.csv \
                     d/e.csv d/f/g.csv .git/h.csv [o]/p.csv o/q.csv s/_SUCCESS s/_started_1 s/_temporary/t s/_u s/v";
        for (pattern, selected) in [
            ("in/a*.csv", "a1.csv a2.csv a[1].csv"),
            ("in/a[12].csv", "a1.csv a2.csv"),
            ("in/a[1].csv", "a[1].csv"),
            ("in/b[1].csv", "b1.csv"),
            ("in/b\\[1\\].csv", ""),
            ("in/a[*", "a[1].csv"),
            ("in/w?.csv", "w?.csv"),
            ("in/?1.csv", "a1.csv b1.csv"),
            ("in/{x}*", "{x}.csv"),
            ("in/*a.csv", ""),
            ("in/.*.csv", ".h.csv"),
            ("in/*/*.csv", "[o]/p.csv d/e.csv o/q.csv"),
            ("in/**/[egh].csv", "d/e.csv d/f/g.csv"),
            ("in/[o]/*.csv", "[o]/p.csv"),
            ("in/d*/**", "d/e.csv d/f/g.csv"),
            ("in/s*/**", "s/_u s/v"),
            ("in/s*/_S*", "s/_SUCCESS"),
        ] {
            let compiled = Pattern::new(pattern);
            let is_reached = |name: &&str| name.match_indices('/').all(|(end, _)| compiled.enters(&name[..end]));
            let names = compiled.select(files.split(' ').filter(is_reached).map(Into::into).collect());
            assert_eq!((compiled.folder(), &*names.join(" ")), ("in/", selected), "{pattern}");
        }
    }
}
