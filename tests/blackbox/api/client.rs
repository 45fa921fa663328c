//! A cluster with a flow and a connection, and an HTTP client of it.

use std::io::{Read, Write};
use std::net::TcpStream;

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::harness::{Cluster, Database, PATIENCE, Report, until};

pub const LOG: &str = "CREATE TABLE job_log (entry text)";
const FLOW: &str = "name: nightly
params: {region: EU}
pre: [{connection: warehouse, sql: 'INSERT INTO job_log VALUES (${region})'}]";

pub struct Api {
    pub cluster: Cluster,
    /// An admin's.
    pub token: String,
    client: Client,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    headers: HeaderMap,
    /// Null if it is empty.
    pub body: Value,
}

impl Api {
    /// The flow `nightly` and the connection `warehouse` both have the id 1.
    pub fn start(warehouse: &Database, variables: &[(String, String)]) -> Self {
        let mut cluster = Cluster::empty();
        cluster.settings.extend(variables.iter().cloned());
        cluster.add_coordinator(&[]);
        cluster.add_worker(&[]);

        cluster.connect("warehouse", &warehouse.url);
        cluster.folder.write("nightly.yaml", FLOW);
        cluster.phaseline(&["flow", "apply", "nightly.yaml"]).exits(0);
        let client = Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        Self { token: cluster.token("ana", "admin"), cluster, client }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.cluster.http_ports[0])
    }

    /// `line` is a method and a path.
    pub fn anonymous(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        self.client.request(method.parse().unwrap(), self.url(path))
    }

    /// An empty `body` is none.
    pub fn request_as(&self, token: &str, line: &str, body: impl ToString) -> RequestBuilder {
        let request = self.anonymous(line).bearer_auth(token);
        match body.to_string() {
            body if body.is_empty() => request,
            body => request.header("content-type", "application/json; charset=utf-8").body(body),
        }
    }

    pub fn request(&self, line: &str, body: impl ToString) -> RequestBuilder {
        self.request_as(&self.token, line, body)
    }

    #[track_caller]
    pub fn ask(&self, line: &str, body: impl ToString) -> Answer {
        send(self.request(line, body))
    }

    #[track_caller]
    pub fn ended(&self, job: &Value) -> Report {
        let get = || self.ask(&format!("GET /v4/jobs/{}", job["id"].as_str().unwrap()), "").is(200);
        until("the job to end", || get().get("finished_at").is_some());
        Report(get())
    }

    /// Starts a submit, sends no more of it than `rest`, and reads until the server hangs up.
    pub fn unfinished(&self, token: &str, rest: &[u8]) -> String {
        let mut socket = TcpStream::connect(("127.0.0.1", self.cluster.http_ports[0])).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = "POST /v4/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json";
        socket.write_all(&[format!("{head}\r\nAuthorization: Bearer {token}\r\n").as_bytes(), rest].concat()).unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).unwrap();
        answer
    }
}

/// Also checks what holds for every answer.
#[track_caller]
pub fn send(request: RequestBuilder) -> Answer {
    let response = request.header("origin", "https://elsewhere.example").send().unwrap();
    let (status, headers, text) = (response.status().as_u16(), response.headers().clone(), response.text().unwrap());
    let body = if text.is_empty() { Value::Null } else { serde_json::from_str(&text).expect(&text) };
    let answer = Answer { status, headers, body };
    assert_eq!(answer.header("cache-control"), "no-store");
    assert_eq!(answer.header("x-content-type-options"), "nosniff");
    assert_eq!(answer.header("access-control-allow-origin"), "");
    assert_eq!(answer.header("content-type"), if text.is_empty() { "" } else { "application/json" });
    assert_eq!(answer.header("www-authenticate").starts_with("Bearer"), status == 401);
    answer
}

impl Answer {
    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    /// Returns the exception.
    #[track_caller]
    pub fn fails(self, status: u16, words: &str) -> Value {
        let exception = self.is(status)["exception"].take();
        assert!(exception["name"].is_string(), "{exception}");
        assert!(exception["message"].as_str().unwrap().contains(words), "no {words:?} in {exception}");
        exception
    }
}
