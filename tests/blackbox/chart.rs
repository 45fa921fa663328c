//! The Helm chart's pods as processes, with only their addresses and paths changed.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use phaseline_proto::tls::{ClientTls, PemFile};
use rustls::{ClientConnection, StreamOwned};
use serde_json::Value;

use super::certificates::Certificates;
use super::tls::start_servers;
use crate::harness::{Bucket, Cluster, Database, Folder, Process, amqp_url, free_port, server_url, until};

const RENDER: &str = r#"set -o pipefail
KUBECONFIG=/dev/null "$HELM" template phaseline ../deploy/helm/phaseline -n data -f deploy/chart/least.yaml "$@" |
  "$PYTHON" -c 'import json, sys, yaml; json.dump(list(yaml.safe_load_all(sys.stdin)), sys.stdout)'"#;

/// By Secret and key.
type Secrets = BTreeMap<(String, String), String>;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn named<'a>(list: &'a Value, name: &Value) -> &'a Value {
    items(list).find(|item| item["name"] == *name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

struct Pod {
    container: Value,
    /// The loopback port in place of each of the container's, by name.
    ports: BTreeMap<String, u16>,
    process: Process,
    _root: Folder,
}

impl Pod {
    /// `addresses` holds what to put in place of the Service's.
    fn start(spec: &Value, secrets: &Secrets, addresses: &[(String, String)]) -> Self {
        let (container, root) = (&spec["containers"][0], Folder::with(&[]));
        assert!(container["command"].is_null(), "the image's entry point is the binary");
        let secret = |name: &Value, key: &Value| &secrets[&(text(name).into(), text(key).into())];
        for mount in items(&container["volumeMounts"]) {
            let (folder, source) =
                (&text(&mount["mountPath"])[1..], &named(&spec["volumes"], &mount["name"])["secret"]);
            std::fs::create_dir_all(root.path(folder)).unwrap();
            for item in items(&source["items"]) {
                root.write(&format!("{folder}/{}", text(&item["path"])), secret(&source["secretName"], &item["key"]));
            }
            let whole =
                secrets.iter().filter(|((name, _), _)| source["secretName"] == **name && source["items"].is_null());
            whole.for_each(|((_, key), content)| root.write(&format!("{folder}/{key}"), content));
        }

        let mut changes = addresses.to_vec();
        changes.push(("/etc/".into(), root.path("etc/").display().to_string()));
        let mut ports = BTreeMap::new();
        for port in items(&container["ports"]) {
            let free = free_port();
            changes.push((format!("0.0.0.0:{}", port["containerPort"]), format!("127.0.0.1:{free}")));
            ports.insert(text(&port["name"]).into(), free);
        }
        let mut command = root.command(&items(&container["args"]).map(text).collect::<Vec<_>>());
        // As under a read-only root, there is a temporary folder only if one is mounted.
        command.env("TMPDIR", root.path("tmp"));
        for variable in items(&container["env"]) {
            let from = &variable["valueFrom"]["secretKeyRef"];
            let value = variable["value"].as_str().unwrap_or_else(|| secret(&from["name"], &from["key"]));
            let value = changes.iter().fold(value.to_owned(), |value, (old, new)| value.replace(old, new));
            assert!(!value.contains("0.0.0.0") && !value.contains(".svc"), "{value} is no port of a pod or Service");
            command.env(text(&variable["name"]), value);
        }
        Self { container: container.clone(), ports, process: Process::start(command), _root: root }
    }

    fn passes(&mut self, probe: &str, files: &Certificates) -> bool {
        fn is_ok(mut stream: impl Read + Write, path: &str) -> bool {
            let mut reply = String::new();
            let _ = write!(stream, "GET {path} HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut reply));
            reply.split(' ').nth(1) == Some("200")
        }
        assert_eq!(self.process.ended(), None);
        let get = &self.container[probe]["httpGet"];
        let Ok(socket) = TcpStream::connect(("127.0.0.1", self.ports[text(&get["port"])])) else { return false };
        if get["scheme"] != "HTTPS" {
            return is_ok(socket, text(&get["path"]));
        }
        // A kubelet has no client certificate.
        let authority = Some(PemFile { setting: "the authority", path: files.0.path("ca.pem") });
        let config = ClientTls { authority, identity: None }.config().unwrap();
        let connection = ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap();
        is_ok(StreamOwned::new(connection, socket), text(&get["path"]))
    }
}

/// Starts the release's pods and waits for their probes. Also returns the coordinators' addresses.
fn install(options: &[&str], secrets: &Secrets, files: &Certificates, scheme: &str) -> (Vec<Pod>, String) {
    let mut render = Command::new("bash");
    render.args(["-c", RENDER, "render"]).args(options).current_dir(env!("CARGO_MANIFEST_DIR"));
    render.env("HELM", server_url("PHASELINE_TEST_HELM")).env("PYTHON", server_url("PHASELINE_TEST_PYTHON"));
    let objects: Value = serde_json::from_str(&Process::start(render).wait().exits(0).stdout).unwrap();
    let of_kind = |kind: &'static str| items(&objects).filter(move |object| object["kind"] == kind);

    let service = of_kind("Service").next().unwrap();
    let selector = service["spec"]["selector"].as_object().unwrap();
    let start = |behind_service: bool, addresses: &[(String, String)]| -> Vec<Pod> {
        let replicas = of_kind("Deployment").flat_map(|deployment| {
            let spec = &deployment["spec"];
            (0..spec["replicas"].as_u64().unwrap_or(1)).map(|_| &spec["template"])
        });
        let is_selected = |pod: &Value| selector.iter().all(|(name, value)| pod["metadata"]["labels"][name] == *value);
        let chosen = replicas.filter(|pod| is_selected(pod) == behind_service);
        chosen.map(|pod| Pod::start(&pod["spec"], secrets, addresses)).collect()
    };
    let coordinators = start(true, &[]);
    let grpc = items(&service["spec"]["ports"]).find(|port| text(&port["name"]).ends_with("grpc")).unwrap();
    let urls = coordinators.iter().map(|pod| format!("{scheme}://127.0.0.1:{}", pod.ports[text(&grpc["targetPort"])]));
    let urls = urls.collect::<Vec<_>>().join(",");
    let address = format!("{scheme}://{}.data.svc:{}", text(&service["metadata"]["name"]), grpc["port"]);
    let mut pods = start(false, &[(address, urls.clone())]);
    pods.extend(coordinators);
    for pod in &mut pods {
        until("a pod to be ready", || pod.passes("readinessProbe", files));
        assert!(pod.passes("livenessProbe", files));
    }
    (pods, urls)
}

/// Those that the values in `deploy/chart` name.
fn secrets(cluster: &Cluster, bucket: &Bucket, broker: &str, state: &str, files: &Certificates) -> Secrets {
    let mut secrets = Secrets::new();
    let mut add = |name: &str, key: &str, content: &str| secrets.insert((name.into(), key.into()), content.into());
    for key in ["secret-key", "admin-token", "worker-token"] {
        add("phaseline", key, cluster.setting(&key.replace('-', "_").to_uppercase()));
    }
    add("phaseline", "amqp-url", broker);
    add("phaseline", "data-url", &bucket.url);
    add("phaseline", "database-url", state);
    add("postgres-app", "uri", state);
    for name in ["authority", "broker-ca", "postgres-tls"] {
        add(name, "ca.crt", &files.0.read("ca.pem"));
    }
    for name in ["phaseline-tls", "worker-tls", "broker-tls", "postgres-tls"] {
        let holder = if name == "phaseline-tls" { "server" } else { "client" };
        add(name, "tls.crt", &files.0.read(&format!("{holder}.pem")));
        add(name, "tls.key", &files.0.read(&format!("{holder}.key")));
    }
    secrets
}

/// An upload and a download pass through the bucket, and a workbook through the worker's temporary folder.
fn runs_a_job(cluster: &Cluster, pool: &str) {
    let job = format!("pool: {pool}\ningest: [{{file: in.csv}}]\npublish: [{{file: out.csv}}, {{file: out.xlsx}}]");
    let folder = Folder::with(&[("job.yaml", &job), ("in.csv", "n\n7\n")]);
    cluster.phaseline_in(&folder, &["submit", "job.yaml", "--wait"]).exits(0);
    assert_eq!(folder.read("out.csv"), "n\n7\n");
}

#[test]
fn every_pool_runs_jobs_with_tls_on_every_link_to_its_own_broker() {
    let (files, bucket, mut cluster) = (Certificates::new(), Bucket::with(&[]), Cluster::empty());
    let (_servers, broker, state) = start_servers(&files);
    let at = "/etc/phaseline/database";
    let state = format!("{state}?sslmode=verify-full&sslrootcert={at}/ca.crt&sslcert={at}/tls.crt&sslkey={at}/tls.key");
    let secrets = secrets(&cluster, &bucket, &broker, &state, &files);
    let (_pods, urls) = install(&["-f", "deploy/chart/most.yaml"], &secrets, &files, "https");
    cluster.set("URL", &urls);
    cluster.set("TLS_CA", &files.path("ca.pem"));
    cluster.phaseline(&["list"]).says("certificate");
    cluster.set("TLS_CLIENT_CERT", &files.path("client.pem"));
    cluster.set("TLS_CLIENT_KEY", &files.path("client.key"));
    runs_a_job(&cluster, "default");
    runs_a_job(&cluster, "Night_Loads");
}

#[test]
fn in_plain_text_pods_run_a_job_and_drain_without_failing_their_liveness() {
    let (files, bucket, mut cluster) = (Certificates::new(), Bucket::with(&[]), Cluster::empty());
    let secrets = secrets(&cluster, &bucket, &amqp_url(), &cluster.state.url, &files);
    let prefix = cluster.setting("NAMESPACE");
    let values = format!("tls.secretName=,tls.allowPlaintext=true,worker.replicas=1,broker.queuePrefix={prefix}");
    let (mut pods, urls) = install(&["--set", &values], &secrets, &files, "http");
    cluster.set("URL", &urls);
    runs_a_job(&cluster, "default");

    let db = Database::postgres("CREATE TABLE gate (open bool)");
    cluster.connect("db", &db.url);
    let wait = "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.1); END LOOP; END $$";
    let id = cluster.submit(&format!("pre: [{{connection: db, sql: '{wait}', retries: 0}}]"));
    until("the step to start", || db.sleepers() == 1);
    let worker = &mut pods[0];
    worker.process.signal("TERM");
    until("the worker to turn unready", || !worker.passes("readinessProbe", &files));
    assert!(worker.passes("livenessProbe", &files));
    db.sql("INSERT INTO gate VALUES (true)");
    worker.process.wait().exits(0);
    assert_eq!(cluster.wait(&id).state(), "succeeded");
}
