//! A TCP proxy that holds a chosen request or its reply, or takes its server away.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use url::Url;

use super::{Hold, Side};
use crate::harness::runtime;

/// Longer than any pattern, which may be split between two reads.
const OVERLAP: usize = 64;

pub struct Wire {
    /// The server's URL, by way of the proxy.
    pub url: String,
    shared: Arc<Shared>,
    serving: JoinHandle<()>,
}

struct Shared {
    server: String,
    trap: Mutex<Option<Trap>>,
    up: watch::Sender<bool>,
    silence: watch::Sender<()>,
}

struct Trap {
    side: Side,
    hold: Hold,
    patterns: VecDeque<String>,
    /// By connection.
    searches: HashMap<u64, Search>,
}

struct Search {
    missing: VecDeque<String>,
    unmatched: Vec<u8>,
}

impl Search {
    /// True once the last pattern has been seen.
    fn read(&mut self, bytes: &[u8]) -> bool {
        self.unmatched.extend(bytes);
        while let Some(pattern) = self.missing.front() {
            let Some(at) = self.unmatched.windows(pattern.len()).position(|part| part == pattern.as_bytes()) else {
                self.unmatched.drain(..self.unmatched.len().saturating_sub(OVERLAP));
                return false;
            };
            self.unmatched.drain(..at + pattern.len());
            self.missing.pop_front();
        }
        true
    }
}

impl Wire {
    pub fn before(server_url: &str) -> Self {
        let mut url = Url::parse(server_url).unwrap();
        let (usual_port, in_clear) = match url.scheme() {
            "postgres" | "postgresql" => (5432, Some("sslmode=disable")),
            "mysql" => (3306, Some("ssl-mode=disabled")),
            "http" => (80, None),
            _ => (5672, None),
        };
        let port = url.port().unwrap_or(usual_port);
        let server = format!("{}:{port}", url.host_str().unwrap());
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        if in_clear.is_some() {
            url.set_query(in_clear);
        }
        let shared = Arc::new(Shared {
            server,
            trap: Mutex::default(),
            up: watch::Sender::new(true),
            silence: watch::Sender::new(()),
        });
        Self { url: url.into(), serving: runtime().spawn(shared.clone().serve(listener)), shared }
    }

    /// Holds the request that completes `patterns`, in order and on one connection, or the reply to that request.
    /// Meanwhile the server's end stays open, even if the client dies.
    pub fn hold(&self, side: Side, patterns: &[&str]) -> Hold {
        let (hold, patterns) = (Hold::default(), patterns.iter().map(ToString::to_string).collect());
        *self.shared.trap.lock().unwrap() = Some(Trap { side, hold: hold.clone(), patterns, searches: HashMap::new() });
        hold
    }

    /// Cuts every connection, and each new one at once.
    pub fn take_down(&self) {
        self.shared.up.send_replace(false);
    }

    /// Open connections go quiet and never close, as when their server's address has vanished. New ones work.
    pub fn silence(&self) {
        self.shared.silence.send_replace(());
    }

    pub fn bring_up(&self) {
        self.shared.up.send_replace(true);
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        for number in 0.. {
            let (client, _) = listener.accept().await.unwrap();
            let (shared, mut up) = (self.clone(), self.up.subscribe());
            if *up.borrow() {
                connections.spawn(async move {
                    tokio::select! {
                        _ = up.changed() => {}
                        _ = shared.carry(number, client) => {}
                    }
                });
            }
        }
    }

    async fn carry(&self, number: u64, mut client: TcpStream) -> io::Result<()> {
        let mut server = TcpStream::connect(&self.server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut request, mut reply, mut reply_hold) = (vec![0; 1 << 16], vec![0; 1 << 16], None);
        let mut silence = self.silence.subscribe();
        loop {
            let (bytes, hold, to) = tokio::select! {
                _ = silence.changed() => std::future::pending().await,
                count = client.read(&mut request) => {
                    let bytes = &request[..count?];
                    let hold = match self.spring(number, bytes) {
                        Some(Trap { side: Side::Reply, hold, .. }) => reply_hold.replace(hold),
                        trap => trap.map(|trap| trap.hold),
                    };
                    (bytes, hold, &mut server)
                }
                count = server.read(&mut reply) => (&reply[..count?], reply_hold.take(), &mut client),
            };
            if bytes.is_empty() {
                return Ok(());
            }
            if let Some(hold) = hold
                && !hold.keep().await
            {
                return Ok(());
            }
            to.write_all(bytes).await?;
        }
    }

    fn spring(&self, connection: u64, bytes: &[u8]) -> Option<Trap> {
        self.trap.lock().unwrap().take_if(|trap| {
            let fresh = || Search { missing: trap.patterns.clone(), unmatched: Vec::new() };
            trap.searches.entry(connection).or_insert_with(fresh).read(bytes)
        })
    }
}
