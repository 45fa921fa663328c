//! Reads the procedures that a batch calls before it runs, to learn what they can do to the step's transaction.

use std::collections::{HashMap, HashSet};

use phaseline_spec::sql::Reach;
use phaseline_values::{FailureKind, Result};

use super::batch::{literal, missing_call};
use super::link::{Link, Request};

/// The server's own, which leave a transaction as they find it.
const HARMLESS: [&str; 8] = [
    "sp_addextendedproperty",
    "sp_dropextendedproperty",
    "sp_updateextendedproperty",
    "sp_getapplock",
    "sp_releaseapplock",
    "sp_refreshview",
    "sp_rename",
    "sp_set_session_context",
];

/// Of a batch together with all that it calls.
#[derive(Clone, Copy, Default)]
pub struct Steering {
    pub commits: bool,
    rolls_back: bool,
    is_opaque: bool,
}

impl Steering {
    /// It may roll the started receipt back and then commit other work. A rollback alone is followed by an implicit
    /// transaction, which nothing commits.
    pub fn may_escape(self) -> bool {
        self.is_opaque || self.rolls_back && self.commits
    }
}

/// The definitions that have been read, by name. An empty one is hidden or missing.
#[derive(Default)]
pub struct Procedures(HashMap<String, Vec<String>>);

impl Procedures {
    pub fn knows_any(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }

    pub async fn steering(&mut self, link: &mut Link, batch: &str) -> Result<Steering> {
        let (mut steering, mut seen, mut unread) = (Steering::default(), HashSet::new(), vec![batch.to_owned()]);
        while let Some(text) = unread.pop() {
            let reach = Reach::of(&format!("{}{text}", missing_call(&text)));
            steering.commits |= reach.commits;
            steering.rolls_back |= reach.rolls_back;
            steering.is_opaque |= reach.is_opaque || text.is_empty();
            unread.extend(reach.batches);
            for name in reach.procedures {
                if !HARMLESS.contains(&name.to_lowercase().as_str()) && seen.insert(name.clone()) {
                    if !self.0.contains_key(&name) {
                        self.0.insert(name.clone(), definitions(link, &name).await?);
                    }
                    unread.extend_from_slice(&self.0[&name]);
                }
            }
        }
        Ok(steering)
    }
}

/// In every schema, since the one that a name means depends on who calls it.
async fn definitions(link: &mut Link, name: &str) -> Result<Vec<String>> {
    let query = format!(
        "SELECT m.definition FROM sys.objects o LEFT JOIN sys.sql_modules m ON m.object_id = o.object_id \
         WHERE o.name = {} AND o.type NOT IN ('U', 'V')",
        literal(name)
    );
    let found = match link.rows(Request::Batch(&query)).await {
        Err(failure) if failure.kind == FailureKind::Sql && !failure.transient => Vec::new(),
        rows => rows?.concat(),
    };
    Ok(if found.is_empty() { vec![String::new()] } else { found })
}
