//! A process that can be signalled and started again. It is killed when dropped.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::NamedTempFile;

use super::command::Output;
use super::until;

pub struct Process {
    command: Command,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let file = || tempfile::Builder::new().append(true).tempfile().unwrap();
        let (stdout, stderr) = (file(), file());
        command.stdin(Stdio::null());
        command.stdout(stdout.as_file().try_clone().unwrap()).stderr(stderr.as_file().try_clone().unwrap());
        Self { child: command.spawn().unwrap(), command, stdout, stderr }
    }

    /// `name` is as `kill` takes it: `TERM`, `STOP`, `CONT`.
    pub fn signal(&self, name: &str) {
        let kill = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id())).status();
        assert!(kill.unwrap().success());
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }

    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        until("a process to end", || self.ended().is_some());
        let code = self.ended().and_then(|status| status.code());
        Output { code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ending = self.ended().map_or("running".into(), |status| status.to_string());
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- {:?} ({ending}) said:\n{}", self.command.get_args(), self.stderr());
        }
    }
}
