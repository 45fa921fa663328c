//! The JSON API under `/v4`.

mod client;

use std::process::Command;

use serde_json::{Value, json};

use self::client::{Api, LOG, send};
use super::traces::Collector;
use crate::harness::{Database, Folder, server_url, until};

const CREATE: &str = "POST /v4/sqlScripts";
const SUBMIT: &str = "POST /v4/jobs";
const LIMIT: usize = 16 << 20;

fn script(entry: &str) -> Value {
    let sql = format!("INSERT INTO job_log VALUES ('{entry}')");
    json!({"sqlScript": sql, "type": "pre", "vendor": "postgres", "outputObjectId": 1, "connectionId": 1})
}

#[test]
fn scripts_flows_and_jobs_work_over_http() {
    let warehouse = Database::postgres(LOG);
    let (collector, variables) = Collector::start();
    let api = Api::start(&warehouse, &variables);
    std::thread::scope(|scope| {
        // It takes half a minute, so the rest goes on meanwhile.
        let stalled = scope.spawn(|| api.unfinished(&api.token, b"Content-Length: 100\r\n\r\n{"));
        ids_can_be_found(&api, &warehouse);
        scripts_are_kept_and_run(&api, &warehouse);
        jobs_are_submitted_and_cancelled(&api, &warehouse);
        bad_requests_are_named(&api);
        bodies_are_bounded(&api);
        the_token_decides(&api);
        a_job_continues_the_trace(&api, &collector);

        let stalled = stalled.join().unwrap();
        assert!(stalled.starts_with("HTTP/1.1 408") && stalled.contains(r#"{"exception":"#), "{stalled}");
    });
}

fn ids_can_be_found(api: &Api, warehouse: &Database) {
    let connections = api.ask("GET /v4/connections", "").is(200);
    let found = &connections["data"][0];
    assert_eq!(json!([connections["count"], found["id"], found["name"]]), json!([1, 1, "warehouse"]));

    api.cluster.folder.write("weekly.yaml", "pre: [{connection: warehouse, sql: SELECT 1}]");
    api.cluster.phaseline(&["flow", "apply", "weekly.yaml"]).exits(0);
    let first = api.ask("GET /v4/flows?limit=1", "").is(200);
    assert_eq!(json!([first["data"][0]["id"], first["data"][0]["name"]]), json!([1, "nightly"]));
    let last = api.ask(&format!("GET /v4/flows?pageToken={}", first["nextPageToken"].as_str().unwrap()), "").is(200);
    assert_eq!(json!([last["data"][0]["name"], last.get("nextPageToken")]), json!(["weekly", null]));

    let run = api.ask("POST /v4/flows/1/run", "").is(201);
    assert_eq!(api.ended(&run).0["flow"]["name"], "nightly");
    assert_eq!(warehouse.sql("DELETE FROM job_log RETURNING entry"), "EU");
}

fn scripts_are_kept_and_run(api: &Api, warehouse: &Database) {
    let create = || send(api.request(CREATE, script("before")).header("idempotency-key", "once"));
    let answer = create();
    let path = answer.header("location").to_owned();
    let made = answer.is(201);
    let (id, at, by) = (made["id"].as_i64().unwrap(), &made["createdAt"], made["creator"]["id"].as_i64().unwrap());
    let expected = json!({
        "id": id, "sqlScript": script("before")["sqlScript"], "type": "pre", "vendor": "postgres", "runsOn": "all",
        "createdAt": at, "updatedAt": at, "creator": {"id": by}, "updater": {"id": by},
        "outputObject": {"id": 1}, "connection": {"id": 1},
    });
    assert_eq!(made, expected);
    assert_eq!(create().is(201), made);
    assert_eq!(api.ask(&format!("GET {path}"), "").is(200), made);

    let nested = |flow: &str| {
        let sql = &script("never")["sqlScript"];
        let (flow, connection) = (json!({"id": flow}), json!({"id": 1}));
        json!({"sqlScript": sql, "type": "post", "runsOn": "scheduled", "outputObject": flow, "connection": connection})
    };
    let second = api.ask(CREATE, format!("\u{feff}{}\r\n", nested("1"))).is(201);
    let third = api.ask(CREATE, nested("2")).is(201);
    for (query, data, count) in [
        ("", json!([made, second, third]), 3),
        ("?limit=1&offset=1", json!([second]), 3),
        ("?offset=7", json!([]), 3),
        ("?outputObjectId=2", json!([third]), 1),
    ] {
        assert_eq!(api.ask(&format!("GET /v4/sqlScripts{query}"), "").is(200), json!({"data": data, "count": count}));
    }

    let (mut edited, patch) = (made.clone(), format!("PATCH {path}"));
    edited["sqlScript"] = script("edited")["sqlScript"].take();
    assert_eq!(api.ask(&patch, &edited).is(200)["sqlScript"], edited["sqlScript"]);
    let patched = api.ask(&patch, json!({"type": "post"})).is(200);
    assert_eq!(json!([patched["type"], patched["sqlScript"]]), json!(["post", edited["sqlScript"]]));
    assert!(patched["updatedAt"].as_str() > patched["createdAt"].as_str());
    edited["connectionId"] = json!(2);
    api.ask(&patch, &edited).fails(422, "`connectionId` is 2 but `connection.id` is 1");

    let run = api.ask("POST /v4/flows/1/run", r#"{"params": {"region": 1.10}}"#).is(201);
    assert_eq!(api.ended(&run).phases(), "pre=succeeded post=succeeded");
    assert_eq!(warehouse.sql("SELECT string_agg(entry, ' ' ORDER BY entry) FROM job_log"), "1.10 edited");

    assert_eq!(api.ask(&format!("DELETE {path}"), "").is(204), Value::Null);
    assert_eq!(api.ask(&format!("GET {path}"), "").fails(404, "script")["name"], "NotFound");
}

fn jobs_are_submitted_and_cancelled(api: &Api, warehouse: &Database) {
    let document = json!({
        "ingest": [{"file": "entries.csv"}],
        "publish": [{"connection": "warehouse", "table": "job_log", "mode": "replace"}],
    });
    let mut job =
        json!({"document": document, "fileName": "load.json", "files": {"./entries.csv": "entry\nGrüße 🙂\n"}});
    let submit = |job: &Value| send(api.request(SUBMIT, job).header("idempotency-key", "monday"));
    let first = submit(&job).is(201);
    let report = api.ended(&first);
    assert_eq!(report.0, api.cluster.phaseline(&["status", report.id(), "--json"]).report().0);
    assert_eq!(
        json!([report.state(), report.0["name"], report.0["submitted_by"]]),
        json!(["succeeded", "load", "ana"])
    );
    assert_eq!(warehouse.sql("SELECT entry FROM job_log"), "Grüße 🙂");
    assert_eq!(submit(&job).is(200)["id"], first["id"]);
    job["purpose"] = json!("preview");
    submit(&job).fails(409, "idempotency key");
    let preview = api.ended(&api.ask(SUBMIT, &job).is(201));
    assert_eq!(preview.step("ingest_1")["samples"][0]["rows"], json!([["Grüße 🙂"]]));

    let refused = api.ask(SUBMIT, json!({"document": "name: x\npree: []"})).fails(422, "pree");
    let fault = &refused["diagnostics"][0];
    assert_eq!(json!([fault["file"], fault["line"], fault["column"]]), json!(["job.yaml", 2, 1]));

    let sleeper = api.ask(SUBMIT, json!({"document": "pre: [{connection: warehouse, sql: SELECT pg_sleep(80)}]"}));
    until("the query to start", || warehouse.sleepers() == 1);
    let cancelled = api.ask(&format!("POST {}/cancel", sleeper.header("location")), "").is(200);
    assert_eq!(api.ended(&cancelled).state(), "cancelled");
}

fn bad_requests_are_named(api: &Api) {
    let deep = format!(r#"{{"document": {}1{}}}"#, r#"{"a":"#.repeat(100_000), "}".repeat(100_000));
    for (line, body, status, words) in [
        (CREATE, "", 400, "no body"),
        (CREATE, "{}", 400, "missing field `sqlScript`"),
        (CREATE, r#"{"sqlScript": "SELECT 1", "type": "pre", "outputObjectId": 1}"#, 400, "`connectionId`"),
        (CREATE, r#"{"sqlscript": ""}"#, 400, "unknown field `sqlscript`"),
        (CREATE, r#"{"type": "during"}"#, 400, "`pre` or `post`"),
        (CREATE, r#"{"type": {"pre": null}}"#, 400, "type: invalid type"),
        (CREATE, r#"{"type": "pre", "type": "post"}"#, 400, "duplicate field `type`"),
        (CREATE, r#"{"connectionId": "+1"}"#, 400, "connectionId: "),
        (CREATE, r#"{"connectionId": 1.5}"#, 400, "connectionId: "),
        (CREATE, r#"{"connection": [1]}"#, 400, "expected an object"),
        (CREATE, r#"{"connection": {"id": 1, "name": "x"}}"#, 400, "unknown field `name`"),
        (CREATE, "{} {}", 400, "not JSON"),
        (CREATE, r#"{"sqlScript": "SELECT 1", "type": "pre", "outputObjectId": 9, "connectionId": 1}"#, 404, "flow"),
        ("PATCH /v4/sqlScripts/2", "[]", 400, "expected an object"),
        ("PATCH /v4/sqlScripts/2", r#"{"sqlScript": null}"#, 400, "sqlScript: invalid type: null"),
        ("PATCH /v4/sqlScripts/99", "{}", 404, "script"),
        ("GET /v4/sqlScripts/one", "", 400, "expected an id"),
        ("GET /v4/sqlScripts/%ff", "", 400, "UTF-8"),
        ("GET /v4/sqlScripts?limit=-1", "", 400, "limit"),
        ("GET /v4/sqlScripts?outputObjectId=0", "", 400, "outputObjectId"),
        ("GET /v4/sqlScripts?outputObjectID=1", "", 400, "unknown field `outputObjectID`"),
        (SUBMIT, r#"{"document": 7}"#, 400, "a string or an object"),
        (SUBMIT, r#"{"document": "", "params": {"day": null}}"#, 400, "params.day: "),
        (SUBMIT, &deep, 422, "job.yaml"),
        ("GET /v4/jobs/7", "", 400, "not a job's id"),
        ("GET /v4/jobs/01a2f0c4-7b1e-7c3a-9d52-6e0f4b8a1c77", "", 404, "no job"),
        ("POST /v4/flows/1/run", r#"{"params": {"regoin": "US"}}"#, 422, "regoin"),
        ("GET /v4", "", 404, "openapi.json"),
        ("GET /v4/", "", 404, "openapi.json"),
        ("POST /v4/sqlScripts/1/run", "{}", 404, "openapi.json"),
    ] {
        api.ask(line, body).fails(status, words);
    }
    let malformed = api.ask(CREATE, "{\n  \"type\" \"pre\"}").fails(400, "not JSON");
    assert_eq!(json!([malformed["diagnostics"][0]["line"], malformed["diagnostics"][0]["column"]]), json!([2, 10]));
    send(api.request(CREATE, "").header("content-type", "text/plain").body("{}")).fails(415, "application/json");
    send(api.request(CREATE, "{}").body(b"\xff\xfe{\0}\0".to_vec())).fails(400, "not UTF-8");
    send(api.request(CREATE, script("x")).header("idempotency-key", "é".as_bytes())).fails(400, "Idempotency-Key");
    let wrong_method = api.ask("PUT /v4/sqlScripts/1", "");
    assert_eq!(wrong_method.header("allow"), "GET,HEAD,PATCH,DELETE");
    wrong_method.fails(405, "PUT");
}

fn bodies_are_bounded(api: &Api) {
    api.ask(CREATE, format!("{{}}{}", " ".repeat(LIMIT - 2))).fails(400, "missing field");
    let announced = format!("Content-Length: {}\r\n\r\n", LIMIT + 1);
    let endless = format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}", 2 * LIMIT, " ".repeat(LIMIT + 1));
    for (token, rest, status) in [(&*api.token, &announced, 413), (&api.token, &endless, 413), ("x", &announced, 401)] {
        let answer = api.unfinished(token, rest.as_bytes());
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(r#"{"exception":"#), "{answer}");
    }
}

fn the_token_decides(api: &Api) {
    let document = send(api.anonymous("GET /v4/openapi.json")).is(200);
    let paths = document["paths"].as_object().unwrap();
    for (path, methods) in paths.iter().filter(|(path, _)| *path != "/v4/openapi.json") {
        for method in methods.as_object().unwrap().keys() {
            // The id, the query and the body are all bad too.
            let line = format!("{} {}?limit=x", method.to_uppercase(), path.replace("{id}", "x"));
            send(api.anonymous(&line).body("{")).fails(401, "no token");
            send(api.request_as(api.cluster.setting("WORKER_TOKEN"), &line, "{")).fails(401, "not known");
        }
    }
    send(api.anonymous("GET /v4/flows").header("authorization", &api.token)).fails(401, "the word `Bearer`");
    let (viewer, owner) = (api.cluster.token("vic", "viewer"), api.cluster.setting("ADMIN_TOKEN"));
    send(api.request_as(&viewer, CREATE, script("x"))).fails(403, "editor");
    assert_eq!(send(api.request_as(&viewer, "GET /v4/sqlScripts", "")).is(200)["count"], 0);
    send(api.request_as(&viewer, "GET /v4/sqlScripts/2", "")).fails(404, "script");

    api.cluster.phaseline(&["project", "create", "other"]).exits(0);
    let elsewhere = |token| send(api.request_as(token, "GET /v4/flows", "").header("phaseline-project", "other"));
    assert_eq!(elsewhere(owner).is(200), json!({"data": []}));
    elsewhere(&api.token).fails(403, "project");
}

fn a_job_continues_the_trace(api: &Api, collector: &Collector) {
    let parent = format!("00-{}-{}-01", "07".repeat(16), "09".repeat(8));
    send(api.request("POST /v4/flows/1/run", "").header("traceparent", parent)).is(201);
    let trace = format!("trace_id:[{}]", "7,".repeat(16));
    until("a worker's span in the caller's trace", || {
        let spans = collector.text().replace(char::is_whitespace, "");
        spans.contains(&format!(r#""phaseline-worker",Span{{{trace}"#))
    });
}

#[test]
fn schemathesis_finds_no_fault() {
    // The one connection is a file of this test's, so no generated SQL can reach a server.
    let warehouse = Database::sqlite(LOG);
    let api = Api::start(&warehouse, &[]);
    api.ask(CREATE, script("first")).is(201);
    let folder = Folder::with(&[("schemathesis.toml", include_str!("schemathesis.toml"))]);
    let seconds = std::env::var("PHASELINE_TEST_FUZZ_SECONDS").unwrap_or_else(|_| "60".into());
    let ran = Command::new(server_url("PHASELINE_TEST_PYTHON"))
        .args(["-m", "schemathesis.cli", "run", &api.url("/v4/openapi.json"), "--max-time", &seconds])
        .args(["--header", &format!("Authorization: Bearer {}", api.token)])
        .current_dir(folder.path(""))
        .env_clear()
        .env("PYTHONUTF8", "1")
        .output()
        .unwrap();
    let said = [ran.stdout, ran.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat();
    println!("{said}");
    assert!(ran.status.success());

    // It got past the refusals.
    let audit = api.cluster.state.sql("SELECT string_agg(DISTINCT action, ' ') FROM audit");
    for action in ["script.update", "script.delete", "job.submit"] {
        assert!(audit.contains(action), "no {action} in: {audit}");
    }
    assert_ne!(warehouse.sql("SELECT count(*) FROM job_log"), "0");
}
