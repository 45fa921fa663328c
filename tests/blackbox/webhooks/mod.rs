//! Webhooks. Every address here is that of a receiver of the test's own, on loopback.

pub mod receiver;

use std::collections::BTreeSet;
use std::process::Command;

use phaseline_proto::v1::{AddWebhookRequest, State, SubmitJobRequest};
use serde_json::{Value, json};
use tonic::Code;

use self::receiver::{HANG, PRIVATE, Post, Receiver};
use super::TINY_JOB;
use crate::harness::{ClosedPort, Cluster, Database, Process, server_url, until, until_listening};

/// Its error quotes the parameter.
const FAILING_JOB: &str = "params: {word: {default: hunter2}}\n\
                           pre: [{name: load, connection: db, sql: 'SELECT CAST(${word} || '''' AS integer)'}]";
const NO_LEASES: &str = "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                         CREATE TRIGGER skip BEFORE UPDATE ON webhook_messages FOR EACH ROW EXECUTE FUNCTION skip()";

/// Returns the secret.
fn add(site: &Cluster, name: &str, receiver: &Receiver, options: &[&str]) -> String {
    site.phaseline(&[&["webhook", "add", name, &receiver.url], options].concat()).exits(0).stdout.trim().into()
}

fn listed(site: &Cluster, name: &str) -> Value {
    let all: Vec<Value> =
        serde_json::from_str(&site.phaseline(&["webhook", "list", "--json"]).exits(0).stdout).unwrap();
    all.into_iter().find(|webhook| webhook["name"] == name).unwrap()
}

fn drained(site: &Cluster, name: &str) {
    until("no message to wait", || listed(site, name)["pending"] == 0);
}

/// By the Python of the manual.
fn verifies(secret: &str, post: &Post) -> bool {
    let verify = include_str!("../../../docs/webhooks.md").split("```").find_map(|block| block.strip_prefix("python"));
    let call = "import json, sys\nprint(verify(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3].encode()))";
    let mut python = Command::new(server_url("PHASELINE_TEST_PYTHON"));
    python.args(["-c", &[verify.unwrap(), call].concat(), secret, &json!(post.headers).to_string(), &post.body]);
    Process::start(python).wait().exits(0).stdout.trim() == "True"
}

/// Leaves the webhook `all`, and returns its receiver and its secret.
fn ends_are_told(site: &Cluster) -> (Receiver, String) {
    let db = Database::postgres("");
    site.connect("db", &db.url);
    let [all, failures, others] = [(); 3].map(|()| Receiver::answering(&[204]));
    let (secret, failures_secret) =
        (add(site, "all", &all, &[]), add(site, "failures", &failures, &["--on", "failed"]));
    site.phaseline(&["project", "create", "sales"]).exits(0);
    add(site, "all", &others, &["--project", "sales"]);

    site.phaseline(&["connection", "test", "db"]).exits(0);
    let (good, bad) = (site.submit(TINY_JOB), site.submit(FAILING_JOB));
    assert!(site.wait(&bad).message("load").contains("hunter2"));
    site.phaseline(&["rerun", &bad, "--wait"]).exits(1);
    let idle = site.submit("pre: [{connection: db, sql: 'SELECT pg_sleep(80)'}]");
    site.phaseline(&["cancel", &idle]);
    site.phaseline(&["cancel", &idle]);
    all.awaits(4);
    ["all", "failures"].iter().for_each(|name| drained(site, name));
    let told = |post: &Post| {
        let message = post.json();
        json!([message["data"]["id"], message["type"], message["data"]["reruns"]]).to_string()
    };
    let mut ends: Vec<_> = all.posts().iter().map(told).collect();
    ends.sort();
    let wanted = [(good, "succeeded", 0), (bad.clone(), "failed", 0), (bad, "failed", 1), (idle, "cancelled", 0)];
    assert_eq!(ends, wanted.map(|(id, state, reruns)| json!([id, format!("job.{state}"), reruns]).to_string()));
    assert_eq!((failures.posts().len(), others.posts().len()), (2, 0));

    let failure = &failures.posts()[0];
    let step = json!({"name": "load", "kind": "sql", "code": "22P02", "statement": 1, "line": 1});
    assert_eq!(failure.json()["data"]["failed_step"], step);
    assert_eq!(failure.json()["data"]["cause"], "load: SQL error 22P02 in statement 1, line 1");
    assert!(!failure.body.contains("hunter2") && !failure.body.contains("SELECT"), "{failure:?}");
    assert!(verifies(&failures_secret, failure) && !verifies(&secret, failure));
    site.phaseline(&["webhook", "remove", "failures"]).exits(0);
    site.phaseline(&["webhook", "test", "failures"]).refuses(&["no webhook `failures`"]);
    (all, secret)
}

fn failures_are_retried_and_given_up(site: &Cluster, state: &Database) {
    let (flaky, dead) = (Receiver::answering(&[500, 307, 200]), Receiver::answering(&[503]));
    let secret = add(site, "flaky", &flaky, &[]);
    add(site, "dead", &dead, &[]);
    site.submit(TINY_JOB);
    let posts = flaky.awaits(3);
    assert!(posts.iter().all(|post| (post.id(), &post.body) == (posts[0].id(), &posts[0].body)));
    assert!(posts[1].headers["webhook-timestamp"] < posts[2].headers["webhook-timestamp"], "a redirect was followed");
    assert!(verifies(&secret, &posts[2]));
    drained(site, "flaky");
    site.phaseline(&["webhook", "remove", "flaky"]).exits(0);

    let tested = site.phaseline(&["webhook", "test", "dead"]).exits(1).says("503");
    assert_eq!(listed(site, "dead")["pending"], 1);
    let [list, audit] = [&["webhook", "list"][..], &["audit"]].map(|args| site.phaseline(args).exits(0));
    let audit = audit.says("webhook.add").says("webhook.test").says("webhook.remove");
    let shown = [tested.text(), list.says("503").text(), audit.text(), state.sql("SELECT sealed FROM webhooks")];
    assert!(shown.iter().all(|text| !text.contains(PRIVATE) && !text.contains("whsec_")), "{shown:?}");
    state.sql("UPDATE webhook_messages SET queued_at = queued_at - 86400000000 WHERE tries > 1");
}

fn only_the_owner_reaches_inside(site: &Cluster) {
    let (admin, receiver) = (site.token("ann", "admin"), Receiver::answering(&[200]));
    let secure = |host| receiver.url.replace("http://127.0.0.1", &format!("https://{host}"));
    let hosts = ["127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "localhost"];
    for url in hosts.map(secure).iter().chain([&receiver.url]) {
        let refused = site.phaseline_as(&admin, &site.folder, &["webhook", "add", "inside", url]);
        assert!(!refused.refuses(&["only the owner's token"]).text().contains(PRIVATE));
    }
    let try_adding = |url: &str, states: &[State], key: &str| {
        let (name, states) = ("once".into(), states.iter().map(|&state| state.into()).collect());
        let request = AddWebhookRequest { name, url: url.into(), states, idempotency_key: key.into() };
        let added = site.call(site.setting("TOKEN"), async |peer| peer.webhooks().add_webhook(request.clone()).await);
        added.map(|webhook| webhook.secret).map_err(|status| status.code())
    };
    let url = &receiver.url;
    for bad in ["", PRIVATE, &url.replace("http", "ftp"), &format!("{url}\n{url}"), &url.repeat(200)] {
        assert_eq!(try_adding(bad, &[], ""), Err(Code::InvalidArgument), "{bad}");
    }
    assert_eq!(try_adding(url, &[State::Running], ""), Err(Code::InvalidArgument));
    assert_eq!(try_adding(url, &[], "key").unwrap(), try_adding(url, &[], "key").unwrap());
    assert_eq!(["", "other"].map(|key| try_adding(url, &[], key)), [const { Err(Code::AlreadyExists) }; 2]);
    site.phaseline(&["webhook", "remove", "once"]).exits(0);
}

#[test]
fn ends_reach_their_webhooks_through_failures_a_crash_and_a_new_key() {
    let (mut cluster, proxy) = (Cluster::empty(), ClosedPort::new());
    cluster.settings.insert("ALL_PROXY".into(), format!("http://{}", proxy.address()));
    let (new, old) = ("a7".repeat(32), cluster.setting("SECRET_KEY").to_owned());
    cluster.add_coordinator(&[]);
    cluster.add_coordinator(&[("SECRET_KEY", &format!("{new},{old}"))]);
    cluster.add_worker(&[]);
    only_the_owner_reaches_inside(&cluster);
    let (all, secret) = ends_are_told(&cluster);

    let slow = Receiver::answering(&[HANG, 200]);
    add(&cluster, "slow", &slow, &["--on", "cancelled"]);
    cluster.phaseline(&["cancel", &cluster.submit(&format!("pool: nobody\n{TINY_JOB}"))]);
    slow.awaits(1);
    cluster.submit(TINY_JOB);
    all.awaits(6);
    assert!(listed(&cluster, "slow")["tried_at"].is_null(), "a try that hangs held up another webhook");
    let request = SubmitJobRequest { document: TINY_JOB.into(), ..Default::default() };
    for _ in 0..59 {
        cluster.call(cluster.setting("TOKEN"), async |peer| peer.jobs().submit_job(request.clone()).await).unwrap();
    }
    all.awaits(65);
    failures_are_retried_and_given_up(&cluster, &cluster.state);
    assert_eq!(slow.awaits(2)[0].id(), slow.posts()[1].id());
    ["all", "slow"].iter().for_each(|name| drained(&cluster, name));
    let ids: BTreeSet<_> = all.posts().iter().map(|post| post.id().to_owned()).collect();
    assert_eq!((all.posts().len(), ids.len(), slow.posts().len()), (66, 66, 2), "two coordinators send each once");

    cluster.state.sql(NO_LEASES);
    let unsent = cluster.wait(&cluster.submit(TINY_JOB));
    cluster.coordinators[0].kill();
    cluster.phaseline(&["key", "rotate"]).exits(0);
    cluster.coordinators[1].kill();
    assert_eq!(all.posts().len(), 66);
    cluster.state.sql("DROP TRIGGER skip ON webhook_messages");
    cluster.add_coordinator(&[("SECRET_KEY", &new)]);
    let late = &all.awaits(67)[66];
    assert!(late.json()["data"]["id"] == unsent.id() && verifies(&secret, late));
    until("a message to be given up", || listed(&cluster, "dead")["given_up"] == 1);
    until("a warning", || cluster.coordinators.iter().any(|it| it.stderr().contains("gave up 1 of the messages")));
    assert!(cluster.coordinators.iter().all(|it| !it.stderr().contains(PRIVATE) && !it.stderr().contains(&secret)));
}

#[test]
fn dev_tells_alike_and_bounds_a_backlog() {
    let (site, mut dev, port) = Cluster::dev();
    let state = Database::sqlite_at(site.folder.path(".home/dev.db"));
    only_the_owner_reaches_inside(&site);
    let (all, secret) = ends_are_told(&site);
    failures_are_retried_and_given_up(&site, &state);

    dev.kill();
    state.sql(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100002)
         INSERT INTO webhook_messages SELECT id, '00' || i, '{}', 0, 1 << 62, 0 FROM webhooks, n WHERE name = 'dead'",
    );
    site.folder.write(".home/secret.key", format!("{},{}", "a7".repeat(32), site.folder.read(".home/secret.key")));
    dev.restart();
    until_listening(&mut dev, port);
    until("messages to be given up", || listed(&site, "dead")["given_up"].as_u64() >= Some(3));
    assert!(matches!(listed(&site, "dead")["pending"].as_u64(), Some(99_999 | 100_000)));
    site.phaseline(&["key", "rotate"]).exits(0);
    site.phaseline(&["webhook", "test", "all"]).exits(0);
    let sample = all.posts().pop().unwrap();
    assert!(sample.json()["type"] == "webhook.test" && verifies(&secret, &sample));
}
