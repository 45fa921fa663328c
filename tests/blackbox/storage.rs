//! Patterns, storage connections, and S3 as the dataset store.

use std::os::unix::fs::symlink;

use super::site::Site;
use crate::harness::{Bucket, ClosedPort, Cluster, Folder, until};

on_both_sites!(
    patterns_find_files_in_every_place,
    no_files_add_no_rows,
    files_go_in_and_out_of_a_bucket,
    scripts_come_from_a_connection,
    a_path_stays_under_its_root,
    a_store_that_refuses_fails_at_once_and_a_dead_one_is_tried_again,
    ingests_take_a_schema_and_row_errors,
);

const FILES: &[(&str, &str)] = &[
    ("in/b.csv", "n\n2\n"),
    ("in/a.csv", "n\n1\n"),
    ("in/[a].csv", "n\n3\n"),
    ("in/deep/er/ü #%.csv", "n\n4\n"),
    ("in/.hidden.csv", "n\n5\n"),
    ("in/~$a.csv", "n\n6\n"),
];
/// Over two parts of an upload, once it is written as CSV.
const LARGE: &str = "SELECT value AS n, repeat('x', 4000) AS s FROM generate_series(1, 9000)";

fn folder_url(folder: &Folder, name: &str) -> String {
    format!("file://{}", folder.path(name).display())
}

fn patterns_find_files_in_every_place(site: &mut Site) {
    let (bucket, share) = (Bucket::with(FILES), Folder::with(FILES));
    FILES.iter().for_each(|(name, text)| site.folder.write(name, text));
    site.connect("lake", &bucket.url);
    site.connect("share", &folder_url(&share, ""));
    let cases = [
        ("'in/*.csv'", "312"),
        ("'./in/**/*.csv'", "3124"),
        ("'in/[ab].csv'", "12"),
        ("'in/[a].csv'", "3"),
        ("'*/*/e?/*.csv'", "4"),
        ("'in/deep/er/ü #%.csv'", "4"),
        ("'in/${odd}*.csv'", "3"),
        ("'in/${star}.csv', allow_empty: true, schema: {n: int}", ""),
        ("'none/*.csv', allow_empty: true, columns: [n]", ""),
    ];
    for place in ["", "connection: lake,", "connection: share,"] {
        let steps = |step: &dyn Fn(usize) -> String| (0..cases.len()).map(step).collect::<Vec<_>>().join(", ");
        let ingests = steps(&|at| format!("{{name: i{at}, {place} file: {}}}", cases[at].0));
        let publishes = steps(&|at| format!("{{input: i{at}, file: out/{at}.txt}}"));
        site.succeeds(&format!("params: {{odd: '[a]', star: '*'}}\ningest: [{ingests}]\npublish: [{publishes}]"));
        for (at, (file, found)) in cases.iter().enumerate() {
            let read = site.folder.read(&format!("out/{at}.txt")).replace('\n', "");
            assert_eq!(read, format!("n{found}"), "{place} {file}");
        }
        let report = site.fails(&format!("ingest: [{{{place} file: 'in/z*.csv'}}]"));
        assert!(report.message("ingest_1").contains("allow_empty"), "{report:?}");
    }
}

fn no_files_add_no_rows(site: &mut Site) {
    let db = site.postgres("CREATE TABLE t AS SELECT 1 AS n");
    for (options, mode, rows) in
        [("", "append", "1"), ("", "upsert, key: n", "1"), ("columns: [n],", "replace, allow_empty: true", "")]
    {
        site.succeeds(&format!(
            "ingest: [{{{options} file: '*.csv', allow_empty: true}}]\npublish: [{{connection: db, table: t, mode: {mode}}}]"
        ));
        assert_eq!(db.sql("TABLE t"), rows);
    }
}

fn files_go_in_and_out_of_a_bucket(site: &mut Site) {
    let bucket = Bucket::with(&[("in.csv", "n\n1\n"), ("out/none.jsonl", "old"), ("out/large.csv", "old")]);
    site.connect("lake", &bucket.url);
    let job = format!(
        "ingest: [{{name: src, connection: lake, file: in.csv}}]
transform: [{{name: large, sql: \"{LARGE}\"}}, {{name: none, sql: SELECT * FROM src WHERE n > 1}}]
publish:
  - {{input: src, connection: lake, file: out/a.parquet}}
  - {{input: large, connection: lake, file: out/large.csv}}
  - {{input: none, connection: lake, file: out/none.jsonl}}"
    );
    site.look("validate", &job, &[]).exits(0);
    assert_eq!(bucket.names(), ["in.csv", "out/large.csv", "out/none.jsonl"]);
    site.succeeds(&job);
    assert_eq!(bucket.read("out/none.jsonl"), "");
    site.succeeds(
        "ingest: [{name: a, connection: lake, file: out/a.parquet}, {name: b, connection: lake, file: out/large.csv}]
transform: [{sql: 'SELECT sum(a.n) AS rows, sum(b.n) AS total, sum(length(s)) AS text FROM a, b'}]
publish: [{connection: lake, file: sums.csv}]",
    );
    assert_eq!(bucket.read("sums.csv"), "rows,total,text\n9000,40504500,36000000\n");

    let missing = "ingest: [{connection: lake, file: absent.csv}]";
    assert!(site.fails(missing).message("ingest_1").ends_with("absent.csv: it does not exist"));
    site.look("validate", missing, &[]).exits(2).says("does not exist");
    assert!(!site.traces_left().contains(&bucket.secret));
}

fn scripts_come_from_a_connection(site: &mut Site) {
    let scripts = [("sql/make.sql", "CREATE TABLE t (n int)"), ("sql/fill.sql", "INSERT INTO t VALUES (1)")];
    let files = [scripts[0], scripts[1], ("outside.sql", "DROP TABLE t")];
    let (bucket, share) = (Bucket::with(&files), Folder::with(&files));
    let db = site.postgres("");
    let job = "ingest: [{rows: [{s: make.sql}, {s: fill.sql}, {s: ../outside.sql}, {s: absent.sql}]}]
transform: [{name: ran, connection: db, scripts_from: s, scripts_in: lake/sql, on_row_error: keep}]";
    for url in [&bucket.url, &folder_url(&share, "")] {
        site.connect("lake", url);
        assert_eq!((site.succeeds(job).counts("ran"), &*db.sql("TABLE t")), ([4, 2], "1"));
        db.sql("DROP TABLE t");
    }
    site.folder.write("lake/sql/make.sql", "SELECT 1");
    site.execute(job, &[]).refuses(&["both a folder and a storage connection"]);
}

fn a_path_stays_under_its_root(site: &mut Site) {
    let share = Folder::with(&[("root/real.csv", "n\n1\n"), ("outside/a.csv", "n\nswordfish\n")]);
    for (link, to) in [("a.csv", "../outside/a.csv"), ("door", "../outside"), ("new.csv", "../outside/new.csv")] {
        symlink(to, share.path(&format!("root/{link}"))).unwrap();
    }
    site.connect("share", &folder_url(&share, "root"));
    let read = |file: &str| format!("ingest: [{{connection: share, file: '{file}'}}]");
    let write = |file: &str| format!("ingest: [{{rows: [n: 2]}}]\npublish: [{{connection: share, file: '{file}'}}]");
    for file in ["../outside/a.csv", "x/../../outside/a.csv", share.path("outside/a.csv").to_str().unwrap()] {
        site.execute(&read(file), &[]).refuses(&["outside the connection's root"]);
        site.execute(&write(file), &[]).refuses(&["outside the connection's root"]);
    }
    let reads = ["a.csv", "door/a.csv", "door/*.csv", "d*/a.csv"].map(read);
    for job in reads.into_iter().chain(["a.csv", "new.csv", "door/x/new.csv"].map(write)) {
        site.execute(&job, &[]).exits(1).says("leads outside");
    }
    site.succeeds(&write("made/new.csv"));
    assert_eq!([share.contents("outside"), share.read("root/made/new.csv")], ["n\nswordfish\n", "n\n2\n"]);
}

fn a_store_that_refuses_fails_at_once_and_a_dead_one_is_tried_again(site: &mut Site) {
    let (bucket, closed) = (Bucket::with(FILES), ClosedPort::new());
    let job = "defaults: {retries: 1, retry_interval: 10ms}
ingest: [{name: one, connection: lake, file: in/a.csv}, {name: many, connection: lake, file: in/*.csv}]";
    for (url, attempts, says) in [
        (bucket.url.replace(&bucket.secret, "swordfish"), 1, "denied access"),
        (bucket.url.replacen("s3://", "s3://absent-", 1), 1, "no such bucket"),
        (bucket.url.replace(&bucket.endpoint, &format!("http://{}", closed.address())), 2, "unreachable"),
    ] {
        site.connect("lake", &url);
        let report = site.fails(job);
        assert_eq!(report.outcomes(), "one=failed:connection many=failed:connection", "{report:?}");
        for step in ["one", "many"] {
            assert!(report.step(step)["attempts"] == attempts && report.message(step).contains(says), "{report:?}");
        }
    }
    assert!(!site.traces_left().contains("swordfish"));
}

fn ingests_take_a_schema_and_row_errors(site: &mut Site) {
    let _db = site.postgres("CREATE TABLE t (n text, s text); INSERT INTO t VALUES ('01', 'a'), ('x', 'b')");
    site.folder.write("in.csv", "n,s\n01,a\nx,b\n");
    for source in [
        "file: in.csv",
        "rows: [{n: '01', s: a}, {n: x, s: b}]",
        "connection: db, table: t",
        "connection: db, sql: TABLE t",
    ] {
        let report = site.succeeds(&format!(
            "ingest: [{{name: src, {source}, schema: {{n: int}}, on_row_error: route}}]
publish: [{{input: src, file: good.csv, on_row_error: discard}}, {{input: src_errors, file: bad.csv}}]"
        ));
        assert_eq!((report.counts("src"), &*site.folder.read("good.csv")), ([1, 1], "n,s\n1,a\n"), "{source}");
        assert!(site.folder.read("bad.csv").starts_with("n,s,SQLError\nx,b,"), "{source}");
    }
}

#[test]
fn a_bucket_serves_as_the_dataset_store() {
    let (bucket, mut cluster) = (Bucket::with(&[]), Cluster::empty());
    cluster.set("DATA_URL", &bucket.url);
    cluster.add_coordinator(&[]);
    (0..2).for_each(|_| cluster.add_worker(&[]));
    let mut site = Site::new(Some(cluster));
    let large = format!("s\n{}", format!("{}\n", "x".repeat(4000)).repeat(5000));
    site.folder.write("in.csv", &large);
    site.succeeds("ingest: [{name: a, file: in.csv}]\ntransform: [{sql: SELECT * FROM a}]\npublish: [{file: out.csv}]");
    assert!(site.folder.read("out.csv") == large);
    until("the datasets to go", || !bucket.names().iter().any(|name| name.contains("/datasets-")));

    assert!(bucket.names().iter().any(|name| name.contains("/outputs/")));
    site.cluster.as_mut().unwrap().add_coordinator(&[("RETENTION", "1s")]);
    until("the job's folder to go", || !bucket.names().iter().any(|name| name.contains("/jobs/")));
    assert!(!site.traces_left().contains(&bucket.secret));
}
