//! Databases, job folders and Phaseline processes for tests. Each test has its own, and they go when it ends.

mod bucket;
mod cluster;
mod command;
mod database;
mod process;

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use bucket::Bucket;
pub use cluster::Cluster;
pub use command::{Folder, Output, Report};
pub use database::{Database, Rows};
pub use process::Process;

/// Generous, since tests share two cores. A passing test never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn server_url(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run the tests with tests/run"))
}

pub fn amqp_url() -> String {
    server_url("PHASELINE_TEST_AMQP_URL")
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}_{:016x}", fastrand::u64(..))
}

/// A port below the range that the kernel hands to outgoing connections, so that it stays free across a restart.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    loop {
        let offset = NEXT.fetch_add(1, Ordering::Relaxed);
        let port = 15_000 + (std::process::id() % 17) as u16 * 1000 + offset % 1000;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// A loopback port that refuses connections, and that nothing else can take while this lives.
pub struct ClosedPort(tokio::net::TcpSocket);

impl ClosedPort {
    pub fn new() -> Self {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}

#[track_caller]
pub fn until_listening(server: &mut Process, port: u16) {
    until("a server to listen", || {
        assert_eq!(server.ended(), None);
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "waited too long for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Tests are synchronous; their few asynchronous parts share this runtime.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> =
        std::sync::LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    &RUNTIME
}
