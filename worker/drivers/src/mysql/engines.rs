//! Knows what on a server can change it for good without committing the started receipt: tables that no rollback
//! restores, such as MyISAM's, whatever leads to one, and procedures that can roll that receipt back and then commit.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use phaseline_values::Result;

use super::Server;
use super::link::Link;
use super::reach::{Name, Reach, Use};
use crate::pool::lock;

const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// Where there are many tables, asking is slow, and is done that much less often.
const TRUSTED_FOR_ASKINGS: u32 = 100;
/// Each row has a kind, a name and a text. A function whose body is hidden is taken at its word that it changes nothing.
const CATALOG: &str = "SELECT 'database', schema_name, '' FROM information_schema.schemata \
      WHERE schema_name NOT IN ('information_schema', 'performance_schema');\
    SELECT CASE WHEN table_type <> 'SEQUENCE' AND engine NOT IN \
      (SELECT engine FROM information_schema.engines WHERE transactions = 'YES') THEN 'lasting' ELSE 'table' END, \
      table_name, '' FROM information_schema.tables WHERE table_schema = ?;\
    SELECT 'view', table_name, view_definition FROM information_schema.views WHERE table_schema = ?;\
    SELECT 'trigger', event_object_table, action_statement FROM information_schema.triggers \
      WHERE event_object_schema = ?;\
    SELECT 'routine', routine_name, coalesce(nullif(routine_definition, ''), CASE WHEN routine_type = 'FUNCTION' \
      AND sql_data_access IN ('NO SQL', 'READS SQL DATA') THEN 'RETURN' END) \
      FROM information_schema.routines WHERE routine_schema = ?";

/// The catalogs that were read of late, by their database.
#[derive(Default)]
pub struct Engines(Mutex<HashMap<String, (Arc<Catalog>, Instant)>>);

/// What one database holds, by names in lower case.
#[derive(Default)]
struct Catalog {
    objects: HashMap<String, Object>,
    /// All of the server's, as they are spelled.
    databases: HashMap<String, Vec<String>>,
}

#[derive(Default)]
struct Object {
    lasts: bool,
    views: Vec<Reach>,
    triggers: Vec<Reach>,
    routines: Vec<Reach>,
}

/// The catalogs that one piece of work has needed. It keeps them to its end.
#[derive(Default)]
pub struct Lasting {
    catalogs: HashMap<String, Arc<Catalog>>,
    /// In lower case: the databases that a name without one may be in.
    defaults: Vec<String>,
}

impl Engines {
    fn known(&self, database: &str) -> Option<Arc<Catalog>> {
        lock(&self.0).get(database).filter(|(_, until)| Instant::now() < *until).map(|(known, _)| known.clone())
    }

    async fn read(&self, link: &mut Link, database: &str) -> Result<Arc<Catalog>> {
        let (started, mut catalog) = (Instant::now(), Catalog::default());
        for row in link.texts(&CATALOG.replace('?', &format!("_utf8mb4 X'{}'", hex::encode(database)))).await? {
            let [kind, name, text] = &row[..] else { continue };
            if kind == "database" {
                catalog.databases.entry(name.to_lowercase()).or_default().push(name.clone());
                continue;
            }
            let object = catalog.objects.entry(name.to_lowercase()).or_default();
            match kind.as_str() {
                "view" => object.views.push(Reach::of_body(text)),
                "trigger" => object.triggers.push(Reach::of_body(text)),
                "routine" => object.routines.push(Reach::of_body(text)),
                _ => object.lasts |= kind == "lasting",
            }
        }
        let catalog = Arc::new(catalog);
        let until = Instant::now() + TRUSTED_FOR.max(started.elapsed() * TRUSTED_FOR_ASKINGS);
        lock(&self.0).insert(database.to_owned(), (catalog.clone(), until));
        Ok(catalog)
    }

    pub fn forget(&self) {
        lock(&self.0).clear();
    }
}

impl Lasting {
    /// Starts with the URL's database. `link` has no transaction open yet.
    pub async fn new(link: &mut Link) -> Result<Self> {
        let server = link.server.clone();
        let home = &server.address.url.database;
        let catalog = match server.engines.known(home) {
            Some(known) => known,
            None => server.engines.read(link, home).await?,
        };
        Ok(Self { catalogs: [(home.clone(), catalog)].into(), defaults: vec![home.to_lowercase()] })
    }

    /// Takes note of a `USE`.
    pub fn turn_to(&mut self, sql: &str) {
        let mut named = Reach::of_statement(sql).databases;
        named.retain(|name| !self.defaults.contains(name));
        self.defaults.extend(named);
    }

    /// Those of the databases of this name, if there are any.
    async fn catalogs(&mut self, server: &Arc<Server>, name: &str) -> Result<Vec<Arc<Catalog>>> {
        let home = self.catalogs.get(&server.address.url.database);
        let mut found = Vec::new();
        for database in home.and_then(|home| home.databases.get(name)).cloned().unwrap_or_default() {
            let catalog = match self.catalogs.get(&database).cloned().or_else(|| server.engines.known(&database)) {
                Some(known) => known,
                // In the step's session, asking would open its transaction and change what ROW_COUNT() says.
                None => server.engines.read(&mut Link::open(server.clone()).await?, &database).await?,
            };
            self.catalogs.insert(database, catalog.clone());
            found.push(catalog);
        }
        Ok(found)
    }

    /// Whether the statement, or a trigger, view or routine that it leads to, cannot be shown to be safe.
    pub async fn changed_by(&mut self, server: &Arc<Server>, sql: &str) -> Result<bool> {
        let reach = Reach::of_statement(sql);
        if reach.is_unsafe {
            return Ok(true);
        }
        let (mut handles_errors, mut commits, mut seen) = (reach.handles_errors, false, HashSet::new());
        let mut open: Vec<_> = self.defaults.iter().flat_map(|database| placed(&reach, database, None)).collect();
        while let Some(next) = open.pop() {
            let Visit { usage, database, name, must_exist } = &next;
            let catalogs = self.catalogs(server, database).await?;
            let objects: Vec<_> = catalogs.iter().filter_map(|catalog| catalog.objects.get(name)).collect();
            if objects.is_empty() && *must_exist {
                return Ok(true);
            } else if objects.is_empty() || !seen.insert(next.clone()) {
                continue;
            }
            for object in objects {
                let (bodies, through) = match usage {
                    Use::Write if object.lasts || object.views.iter().any(|view| view.is_unsafe) => return Ok(true),
                    Use::Write => (&object.triggers[..], Some(Use::Write)),
                    Use::Call => (&object.routines[..], None),
                    Use::Read => (&[][..], None),
                };
                open.extend(object.views.iter().flat_map(|view| placed(view, database, through)));
                for body in bodies {
                    (handles_errors, commits) = (handles_errors || body.handles_errors, commits || body.commits);
                    // A handler can go on after a deadlock, which rolls back too.
                    if body.is_unsafe || handles_errors && commits {
                        return Ok(true);
                    }
                    open.extend(placed(body, database, None));
                }
            }
        }
        Ok(false)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Visit {
    usage: Use,
    database: String,
    name: String,
    /// If it is not found, it is hidden from this user.
    must_exist: bool,
}

/// What `reach` names, where it stands in `home`. What a view reads is used as the view is, which is `through`.
fn placed<'a>(reach: &'a Reach, home: &'a str, through: Option<Use>) -> impl Iterator<Item = Visit> + 'a {
    let visit = move |usage, name: &Name, must_exist| {
        let database = name.database.as_deref().unwrap_or(home).to_owned();
        let usage = through.filter(|_| usage == Use::Read).unwrap_or(usage);
        Visit { usage, database, name: name.own.clone(), must_exist }
    };
    let named = reach.names.iter().map(move |(usage, name)| visit(*usage, name, false));
    named.chain(reach.needs.iter().map(move |name| visit(Use::Read, name, true)))
}
