//! The manual's examples, read from its pages and run. A block that nothing here accounts for fails its page.

mod desk;
mod jobs;
mod page;
mod references;
mod sessions;
mod urls;

use self::page::Page;

/// What these tests do not run: a page, some text of the block, and the reason. Where a test takes the block, only the
/// lines with that text are left out. `references` checks the `phaseline` commands of these blocks too.
const NOT_RUN: &[(&str, &str, &str)] = &[
    ("README.md", "cargo install", "a release build"),
    ("README.md", "tests/run", "it runs these tests"),
    ("docs/architecture.md", "coordinator x N", "a diagram"),
    ("docs/databases/oracle.md", "oracle://", "needs Oracle and its client"),
    ("docs/databases/redshift.md", "cargo test", "needs Redshift"),
    ("docs/databases/sql-server.md", "cargo test", "needs SQL Server"),
    ("docs/grpc.md", "grpcurl", "needs grpcurl; `grpc` tests the calls and reflection"),
    ("docs/http-api.md", "tests/run", "it runs these tests"),
    ("docs/install.md", "cargo install", "a release build; `tests/deploy/install` checks it"),
    ("docs/install.md", "docker build", "needs Docker; `tests/deploy/image` checks the image"),
    ("docs/kubernetes.md", "autoscaling:", "`tests/deploy/chart/run` installs these values"),
    ("docs/monitoring.md", "├ job orders", "a diagram; `traces` tests the spans"),
    ("docs/performance.md", "tests/bench/run", "benchmarks"),
    ("docs/webhooks.md", "def verify", "`webhooks` runs it"),
    ("examples/clients/README.md", "pip install", "`tests/run` has installed those packages"),
    ("examples/clients/README.md", "go build", "needs Go, and modules from the network"),
    ("examples/clients/README.md", "grpcurl", "needs grpcurl; `grpc` tests the calls and reflection"),
];

/// Makes a test of each function, which must take all the blocks of its page that are not in `NOT_RUN`.
macro_rules! pages {
    ($($path:literal => $module:ident::$case:ident,)*) => {
        const TESTED: &[&str] = &[$($path),*];
        $(
            #[test]
            fn $case() {
                let mut page = Page::read($path);
                $module::$case(&mut page);
                assert_eq!(page.unaccounted(), [""; 0]);
            }
        )*
    };
}

pages! {
    "README.md" => sessions::readme,
    "docs/access.md" => sessions::access,
    "docs/cluster.md" => sessions::cluster,
    "docs/command.md" => sessions::command,
    "docs/connections.md" => sessions::connections,
    "docs/databases/mysql.md" => urls::mysql,
    "docs/databases/postgresql.md" => urls::postgresql,
    "docs/databases/redshift.md" => urls::redshift,
    "docs/databases/sql-server.md" => urls::sql_server,
    "docs/engine.md" => jobs::engine,
    "docs/files/json.md" => jobs::json,
    "docs/flows.md" => sessions::flows,
    "docs/http-api.md" => sessions::http_api,
    "docs/install.md" => sessions::install,
    "docs/job-file.md" => jobs::job_file,
    "docs/kubernetes.md" => sessions::kubernetes,
    "docs/monitoring.md" => sessions::monitoring,
    "docs/per-row.md" => jobs::per_row,
    "docs/publishing.md" => jobs::publishing,
    "docs/schedules.md" => sessions::schedules,
    "docs/sql.md" => jobs::sql,
    "docs/storage.md" => jobs::storage,
    "docs/types.md" => jobs::types,
    "docs/webhooks.md" => sessions::webhooks,
    "examples/clients/README.md" => sessions::clients,
}

#[test]
fn other_pages_have_nothing_to_run() {
    let others = Page::all().into_iter().filter(|page| !TESTED.contains(&page.path.as_str()));
    assert_eq!(others.flat_map(|page| page.unaccounted()).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn what_is_not_run_is_still_in_the_manual() {
    let is_gone = |(path, text, _): &&(&str, &str, &str)| !Page::read(path).blocks.iter().any(|it| it.contains(text));
    let gone: Vec<_> = NOT_RUN.iter().filter(is_gone).collect();
    assert!(gone.is_empty(), "{gone:#?}");
}
