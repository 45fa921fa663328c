//! The `phaseline` command, run in a folder of its own, and what it prints.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::Process;

/// `PHASELINE_BIN`, or the one built beside this test.
fn binary() -> PathBuf {
    std::env::var_os("PHASELINE_BIN")
        .map(Into::into)
        .unwrap_or_else(|| std::env::current_exe().unwrap().parent().and_then(Path::parent).unwrap().join("phaseline"))
}

/// A working folder, with its own `PHASELINE_HOME` inside.
pub struct Folder(TempDir);

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The files under `name`, at any depth.
    pub fn files(&self, name: impl AsRef<Path>) -> Vec<PathBuf> {
        // What a running server removes meanwhile is left out.
        let entries = fs::read_dir(self.0.path().join(name)).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.flat_map(|path| if path.is_dir() { self.files(path) } else { vec![path] }).collect()
    }

    /// What those files hold, to be searched.
    pub fn contents(&self, name: &str) -> String {
        let bytes: Vec<_> = self.files(name).iter().flat_map(fs::read).flatten().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// `phaseline dev`, with gRPC on `port`.
    pub fn dev(&self, port: u16) -> Command {
        self.command(&["dev", &format!("--listen=127.0.0.1:{port}"), "--http-listen=127.0.0.1:0"])
    }

    /// No setting of the developer's own reaches it.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(args).current_dir(self.0.path()).env_clear().env("PHASELINE_HOME", self.path(".home"));
        command
    }

    #[track_caller]
    pub fn phaseline(&self, args: &[&str]) -> Output {
        Process::start(self.command(args)).wait()
    }
}

#[derive(Debug)]
pub struct Output {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "no {text:?} in:\n{}", self.text());
        self
    }

    /// Exit code 2, nothing on standard output, and one error that holds each of `texts`.
    #[track_caller]
    pub fn refuses(mut self, texts: &[&str]) -> Self {
        self = self.exits(2);
        assert_eq!(self.stdout, "");
        assert_eq!(self.stderr.lines().filter(|line| line.starts_with("error: ")).count(), 1, "{}", self.stderr);
        for text in texts {
            self = self.says(text);
        }
        self
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn report(&self) -> Report {
        match serde_json::from_str(&self.stdout) {
            Ok(report) => Report(report),
            Err(_) => panic!("no report in {self:#?}"),
        }
    }
}

#[derive(Debug)]
pub struct Report(pub Value);

impl Report {
    pub fn id(&self) -> &str {
        self.0["id"].as_str().unwrap()
    }

    pub fn state(&self) -> &str {
        self.0["state"].as_str().unwrap()
    }

    fn steps(&self) -> impl Iterator<Item = &Value> {
        self.0["phases"].as_array().unwrap().iter().flat_map(|phase| phase["steps"].as_array().unwrap())
    }

    #[track_caller]
    pub fn step(&self, name: &str) -> &Value {
        self.steps().find(|step| step["name"] == name).unwrap()
    }

    #[track_caller]
    pub fn error(&self, step: &str) -> &Value {
        &self.step(step)["error"]
    }

    /// A step's `rows` and `row_errors`.
    #[track_caller]
    pub fn counts(&self, step: &str) -> [u64; 2] {
        ["rows", "row_errors"].map(|key| self.step(step)[key].as_u64().unwrap())
    }

    #[track_caller]
    pub fn message(&self, step: &str) -> &str {
        self.error(step)["message"].as_str().unwrap()
    }

    /// One on each line.
    pub fn warnings(&self) -> String {
        self.0["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|warning| format!("{}\n", warning.as_str().unwrap()))
            .collect()
    }

    /// `first` had ended when `second` started.
    #[track_caller]
    pub fn ran_before(&self, first: &str, second: &str) -> bool {
        self.step(first)["finished_at"].as_str().unwrap() <= self.step(second)["started_at"].as_str().unwrap()
    }

    /// Every phase, in order: `pre=succeeded post=failed`.
    pub fn phases(&self) -> String {
        let state = |phase: &Value| format!("{}={}", phase["name"].as_str().unwrap(), phase["state"].as_str().unwrap());
        self.0["phases"].as_array().unwrap().iter().map(state).collect::<Vec<_>>().join(" ")
    }

    /// Every step, in order: `pre_1=succeeded post_1=failed:sql`.
    pub fn outcomes(&self) -> String {
        let outcome = |step: &Value| {
            let (name, state) = (step["name"].as_str().unwrap(), step["state"].as_str().unwrap());
            match step["error"]["kind"].as_str().filter(|_| state == "failed") {
                Some(kind) => format!("{name}={state}:{kind}"),
                None => format!("{name}={state}"),
            }
        };
        self.steps().map(outcome).collect::<Vec<_>>().join(" ")
    }
}
