//! A reader's folder and shell, in which every address and path of an example is one of the test's own.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::page::{files_under, root};
use crate::harness::{Database, Folder, Output, Process, free_port, server_url, unique, until_listening};

/// `stop` ends the servers that a session has started.
const PRELUDE: &str = "set -euo pipefail
stop() { for pid in $(jobs -p); do kill -KILL $pid || true; done; wait; }
trap stop EXIT
trap 'echo \"failed: $BASH_COMMAND\" >&2' ERR
";

pub struct Desk {
    dev: Option<Process>,
    pub folder: Folder,
    /// For gRPC and for HTTP.
    ports: [u16; 2],
    settings: BTreeMap<String, String>,
    /// What the manual shows, and what stands in for it.
    swaps: Vec<(String, String)>,
}

impl Desk {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let (folder, ports) = (Folder::with(files), [free_port(), free_port()]);
        let mut desk = Self { dev: None, folder, ports, settings: BTreeMap::new(), swaps: Vec::new() };
        for (name, shown, port) in [("LISTEN", 7450, ports[0]), ("HTTP_LISTEN", 7451, ports[1])] {
            let own = format!("127.0.0.1:{port}");
            desk.set(&format!("PHASELINE_{name}"), &own);
            for host in ["127.0.0.1", "0.0.0.0", "phaseline.example.com"] {
                desk.swap(&format!("{host}:{shown}"), &own);
            }
        }
        desk.set("PHASELINE_URL", &format!("http://127.0.0.1:{}", ports[0]));
        desk.set("PHASELINE_HOME", &desk.path(".home"));
        desk.set("HOME", &desk.path(""));

        // The variable that keeps a coordinator off the default port would have a worker listen there too.
        let binary = fs::canonicalize(desk.folder.command(&[]).get_program()).unwrap();
        let program = format!("#!/bin/sh\n[ \"$1\" != worker ] || unset PHASELINE_HTTP_LISTEN\nexec {binary:?} \"$@\"");
        desk.folder.write(".bin/phaseline", program);
        fs::set_permissions(desk.path(".bin/phaseline"), fs::Permissions::from_mode(0o755)).unwrap();
        let python = Path::new(&server_url("PHASELINE_TEST_PYTHON")).with_file_name("");
        desk.set("PATH", &format!("{}:{}:{}", desk.path(".bin"), python.display(), std::env::var("PATH").unwrap()));
        desk
    }

    /// With `phaseline dev` running, and its owner's token in use.
    pub fn serving(files: &[(&str, &str)]) -> Self {
        let (mut desk, token) = (Self::with(files), unique("admin"));
        desk.set("PHASELINE_ADMIN_TOKEN", &token);
        desk.set("PHASELINE_TOKEN", &token);
        let mut command = desk.folder.command(&["dev"]);
        command.envs(&desk.settings);
        let dev = desk.dev.insert(Process::start(command));
        desk.ports.iter().for_each(|port| until_listening(dev, *port));
        desk
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path(name).to_str().unwrap().into()
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.settings.insert(name.into(), value.into());
    }

    pub fn swap(&mut self, shown: &str, own: &str) {
        self.swaps.push((shown.into(), own.into()));
    }

    /// A folder of the repository, to the same place here, without what a run has left in it.
    pub fn copy(&self, folder: &str) {
        for name in files_under(folder).iter().filter(|name| !name.contains("/out/") && !name.ends_with(".db")) {
            self.folder.write(name, fs::read(root().join(name)).unwrap());
        }
    }

    /// A PostgreSQL database, which `run` knows as `dw` and a session as `$PHASELINE_CONNECTION_DW`.
    pub fn warehouse(&mut self, setup: &str) -> Database {
        let database = Database::postgres(setup);
        self.set("PHASELINE_CONNECTION_DW", &database.url);
        database
    }

    pub fn log(&self) -> String {
        self.dev.as_ref().unwrap().stderr()
    }

    /// With the stand-ins in place. An address or an absolute path that has none fails the test.
    #[track_caller]
    pub fn localised(&self, code: &str) -> String {
        let rest = self.swaps.iter().fold(code.to_owned(), |code, (shown, _)| code.replace(shown, "\0"));
        for word in rest.replace("://\0", "").split(|c: char| c.is_whitespace() || "=\"'<>".contains(c)) {
            let is_address = ["://", "127.0.0.1", "0.0.0.0", "localhost"].iter().any(|sign| word.contains(sign));
            let is_absolute = word.strip_prefix('/').is_some_and(|path| path.starts_with(char::is_alphabetic));
            assert!(!is_address && !is_absolute, "nothing stands in for {word}");
        }
        self.swaps.iter().fold(code.to_owned(), |code, (shown, own)| code.replace(shown, own))
    }

    /// Runs the parts in one shell, up to the first command that fails.
    #[track_caller]
    pub fn attempt(&self, parts: &[&str]) -> Output {
        let mut bash = Command::new("bash");
        bash.args(["-c", &[PRELUDE, &self.localised(&parts.join("\n"))].concat()]);
        bash.current_dir(self.path("")).env_clear().envs(&self.settings);
        Process::start(bash).wait()
    }

    #[track_caller]
    pub fn shell(&self, parts: &[&str]) -> Output {
        self.attempt(parts).exits(0)
    }

    /// Joins the parts into `job.yaml`.
    #[track_caller]
    pub fn write_job(&self, parts: &[&str]) {
        self.folder.write("job.yaml", self.localised(&parts.join("\n")));
    }

    #[track_caller]
    pub fn job(&self, parts: &[&str], options: &str) -> Output {
        self.write_job(parts);
        self.attempt(&[&format!("phaseline run job.yaml {options}")])
    }
}

/// Each key that the manual shows is in some JSON value of `real`, with a value of the same type.
#[track_caller]
pub fn assert_shape(shown: &str, real: &str) {
    let shown: Value = serde_json::from_str(shown).unwrap();
    let mut values = serde_json::Deserializer::from_str(real).into_iter().map(Result::unwrap);
    assert!(values.any(|value| has_shape(&shown, &value)), "the manual shows {shown:#}\nbut there is {real}");
}

fn has_shape(shown: &Value, real: &Value) -> bool {
    match (shown, real) {
        (Value::Object(shown), Value::Object(real)) => {
            shown.iter().all(|(key, shown)| real.get(key).is_some_and(|real| has_shape(shown, real)))
        }
        (Value::Array(shown), Value::Array(real)) => {
            shown.iter().all(|shown| real.iter().any(|real| has_shape(shown, real)))
        }
        _ => std::mem::discriminant(shown) == std::mem::discriminant(real),
    }
}
