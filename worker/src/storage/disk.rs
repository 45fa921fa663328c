//! Files on this machine: finding those that a pattern means, and keeping within a folder.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use phaseline_spec::Pattern;
use walkdir::WalkDir;

/// The names that match, as the job would write them. A file that links give several names is taken once.
pub fn matching_files(base: &Path, pattern: &Pattern) -> io::Result<Vec<String>> {
    let folder = base.join(pattern.folder());
    let name = |path: &Path| path.strip_prefix(&folder).unwrap_or(path).to_string_lossy().into_owned();
    let entries = WalkDir::new(&folder).follow_links(true).min_depth(1).into_iter();
    let mut names = Vec::new();
    for entry in entries.filter_entry(|entry| !entry.file_type().is_dir() || pattern.enters(&name(entry.path()))) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                names.extend(Some(name(entry.path())).filter(|name| pattern.considers(name)));
                check_count(names.len())?;
            }
            Err(error) if hides_a_match(&error, pattern, &name(error.path().unwrap_or(&folder))) => {
                return Err(io::Error::other(error.to_string()));
            }
            _ => {}
        }
    }
    let (mut seen, mut matches) = (HashSet::new(), Vec::new());
    for name in pattern.select(names) {
        let real = folder.join(&name).canonicalize().map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        matches.extend(seen.insert(real).then(|| [pattern.folder(), &name].concat()));
    }
    Ok(matches)
}

fn hides_a_match(error: &walkdir::Error, pattern: &Pattern, name: &str) -> bool {
    match error.io_error().map(io::Error::kind) {
        // A link to a folder above, whose files are found there.
        None => false,
        Some(ErrorKind::NotFound) => pattern.considers(name),
        Some(_) => error.depth() == 0 || pattern.enters(name) || pattern.considers(name),
    }
}

pub(super) fn check_count(files: usize) -> io::Result<()> {
    const MOST_MATCHES: usize = 100_000;
    match files > MOST_MATCHES {
        true => Err(io::Error::other(format!("more than {MOST_MATCHES} files match; narrow the pattern"))),
        false => Ok(()),
    }
}

/// The real path of `name`, which need not exist yet. No link may lead it out of `root`.
pub(super) fn confined(root: &Path, name: &str) -> io::Result<PathBuf> {
    let no_root = |error| io::Error::other(format!("the folder {} cannot be opened: {error}", root.display()));
    let root = root.canonicalize().map_err(no_root)?;
    let path = root.join(name);
    let existing = path.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(&root);
    // A link that leads nowhere fails here too, since a write would follow it.
    let real = existing.canonicalize().ok().filter(|real| real.starts_with(&root));
    let real = real.ok_or_else(|| io::Error::other("a symbolic link leads outside the folder"))?;
    Ok(real.components().chain(path.components().skip(existing.components().count())).collect())
}
