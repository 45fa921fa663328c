//! Job files and parts of them, each with the tables, files and steps that it assumes.

use super::desk::Desk;
use super::page::Page;
use crate::harness::{Bucket, Database};

const ONE_ROW: &str = "ingest: [{rows: [{n: 1}]}]";
const TO_CSV: &str = "publish: [{file: out.csv}]";
const ORDERS: &str = "customer_id,amount\n1,10.50\n1,2.00\n";

pub fn job_file(page: &mut Page) {
    let mut desk = Desk::with(&[("refresh.sql", "ANALYZE reports.totals")]);
    let dw =
        Database::postgres("CREATE SCHEMA reports; CREATE TABLE customers AS SELECT 1 AS id, 'DE'::text AS country");
    desk.swap("postgres://etl:${env.DW_PASSWORD}@db.example.com/dw", &dw.url);
    // Yesterday's file, and today's in case midnight passes.
    for day in dw.sql("SELECT (now() AT TIME ZONE 'Europe/Berlin')::date - generate_series(0, 1)").lines() {
        desk.folder.write(&format!("orders-{day}.csv"), ORDERS);
    }
    desk.job(&[&page.take("name: nightly-orders")], "").exits(0);
    assert_eq!(
        dw.sql("TABLE reports.totals; SELECT region, status FROM job_log"),
        "DE|12.50\nEU|started\nEU|succeeded"
    );
    assert!(desk.folder.path("out/totals.parquet").exists());

    let job = [&page.take("api_key:"), ONE_ROW, "transform: [{sql: 'SELECT ${region} r, ${day} d'}]", TO_CSV];
    desk.job(&job, "-p api_key=hush").exits(2).says("day");
    desk.job(&job, "-p api_key=hush -p day=2027-03-01").exits(0);
    assert_eq!(desk.folder.read("out.csv"), "r,d\nEU,2027-03-01\n");

    desk.shell(&[&page.take("phaseline schema")]);
    let first_line = page.take("yaml-language-server");
    assert!(desk.folder.read(first_line.split_once("$schema=").unwrap().1.trim()).contains("json-schema.org"));
    desk.job(&[&first_line, ONE_ROW], "").exits(0);
}

pub fn engine(page: &mut Page) {
    let desk = Desk::with(&[("orders.csv", ORDERS)]);
    let ingest = "ingest: [{name: orders, file: orders.csv}, {name: customers, rows: [{customer_id: 1, country: DE}]}]";
    desk.job(&[ingest, &page.take("transform:"), TO_CSV], "").exits(0);
    assert_eq!(desk.folder.read("out.csv"), "country,mean\nDE,6.25\n");
}

pub fn json(page: &mut Page) {
    let desk = Desk::with(&[("page.json", r#"{"data": {"users": [{"id": 1}, {"id": 2}]}, "next": null}"#)]);
    desk.job(&[&page.take("rows_in"), TO_CSV], "").exits(0);
    assert_eq!(desk.folder.read("out.csv"), "id\n1\n2\n");
}

pub fn per_row(page: &mut Page) {
    let mut desk = Desk::with(&[
        ("scripts.txt", "good.sql\nbad.sql\n"),
        ("migrations/good.sql", "CREATE TABLE t (id int PRIMARY KEY)"),
        ("migrations/bad.sql", "DROP TABLE absent"),
    ]);
    let dw = desk.warehouse("CREATE TABLE sales AS SELECT 'nut'::text AS product, 3 AS quantity, 0.25 AS price");
    desk.job(&["ingest: [{rows: [{product: nut}, {product: bolt}]}]", &page.take("?product?"), TO_CSV], "").exits(0);
    assert_eq!(desk.folder.read("out.csv"), "product,quantity,price\nnut,3,0.25\nbolt,,\n");

    desk.job(&[&page.take("scripts_from"), TO_CSV], "").exits(0);
    assert!(desk.folder.read("out.csv").contains("\ngood.sql,PASSED,,\nbad.sql,FAILED,"));

    desk.job(&["ingest: [{rows: [{id: 1}, {id: 1}, {id: 2}]}]", &page.take("load_errors")], "").exits(0);
    assert_eq!(dw.sql("TABLE t"), "1\n2");
    assert!(desk.folder.read("rejected.csv").starts_with("id,SQLError\n1,"));

    let check = page.take("check:");
    desk.job(&["ingest: [{name: orders, rows: [{id: 7, amount: 1}]}]", &check], "").exits(0);
    desk.job(&["ingest: [{name: orders, rows: [{id: 7, amount: -1}]}]", &check], "").exits(1).says("id = 7");
}

pub fn publishing(page: &mut Page) {
    let mut desk = Desk::with(&[]);
    let dw = desk.warehouse("");
    let start = "params: {day: 2027-03-01}\ningest: [{rows: [{id: 1, day: 2027-03-01}, {day: 2027-03-01}]}]";
    let job = [start, &page.take("publish:")];
    for _ in 0..2 {
        desk.job(&job, "").exits(0);
    }
    let counts = ["events", "totals", "customers"].map(|table| dw.sql(&format!("SELECT count(*) FROM {table}")));
    assert_eq!(counts, ["4", "2", "1"]);
    assert_eq!(desk.folder.read("out/rejected.csv").lines().count(), 2);
}

pub fn sql(page: &mut Page) {
    let mut desk = Desk::with(&[("changed.sql", &page.take("${mark.")), ("paid.sql", &page.take("~region~"))]);
    let dw = desk.warehouse(
        "CREATE TABLE orders (id, changed_at) AS VALUES (1, timestamp '2027-03-01 04:00'), (2, '2027-03-01 05:30');
         CREATE TABLE sales_north AS SELECT 7 AS id, 0.0 AS paid",
    );
    let job = "ingest:
      - {name: mark, rows: [{changed_at: 2027-03-01 06:00:00}]}
      - {name: changed, connection: dw, sql_file: changed.sql}";
    desk.job(&[job, "publish: [{input: changed, file: out.csv}]"], "").exits(0);
    assert_eq!(desk.folder.read("out.csv"), "id,changed_at\n2,2027-03-01 05:30:00\n");

    desk.folder.write("paid.jsonl", r#"{"region": "north", "Amount paid": 9.5, "order": {"id": 7}}"#);
    let post = "post: [{connection: dw, for_each_row: true, sql_file: paid.sql}]";
    desk.job(&["ingest: [{file: paid.jsonl}]", post], "").exits(0);
    assert_eq!(dw.sql("TABLE sales_north"), "7|9.5");
}

pub fn storage(page: &mut Page) {
    let (mut desk, lake) = (Desk::with(&[("orders.csv", ORDERS)]), Bucket::with(&[]));
    let example = page.take("lake:");
    desk.swap(example.split_whitespace().find(|word| word.starts_with("s3://")).unwrap(), &lake.url);
    desk.set("PHASELINE_CONNECTION_SEED", &lake.url);
    desk.job(&["ingest: [{file: orders.csv}]", "publish: [{connection: seed, file: orders/2027-03/a.csv.gz}]"], "")
        .exits(0);
    assert_eq!(desk.job(&[&example], "--json").exits(0).report().counts("publish_1"), [2, 0]);
    assert!(lake.names().contains(&"clean/orders.parquet".into()));
}

pub fn types(page: &mut Page) {
    let mut desk = Desk::with(&[("orders-1.csv", "zip,day\n10115,2027-03-01\n20095,never\n")]);
    let _dw = desk.warehouse("CREATE TABLE sums (amount numeric(10,2))");
    for (csv, publish, code, message) in [
        ("amount\n1.50\n2.005\n", "publish: [{connection: dw, table: sums, mode: append}]", 1, "does not fit"),
        ("id;amount\n1;1.085\n2;2.300,50\n", TO_CSV, 0, "is read as numbers"),
        ("id,day\n1,03/04/2027\n", TO_CSV, 1, "reads two ways"),
    ] {
        desk.folder.write("orders.csv", csv);
        desk.job(&["ingest: [{file: orders.csv}]", publish], "").exits(code).says(page.take(message).trim());
    }

    let ingest = "ingest: [{rows: [{id: 1, code: 007, amount: 1.5, other: x}, {id: two}]}]";
    desk.job(&[ingest, &page.take("transform:"), TO_CSV], "").exits(0);
    assert_eq!(desk.folder.read("out.csv"), "id,code,amount\n1,007,1.50\n");

    desk.job(&[&page.take("orders_errors")], "").exits(0);
    assert!(desk.folder.read("rejected.csv").starts_with("zip,day,SQLError\n20095,never,"));
}
