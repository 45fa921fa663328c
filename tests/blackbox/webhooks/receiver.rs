//! An HTTP server on loopback that keeps what it is sent.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::harness::until;

pub const HANG: u16 = 0;
/// The path of every URL, and the body of every reply.
pub const PRIVATE: &str = "for-our-eyes-only";

#[derive(Debug, Clone)]
pub struct Post {
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Post {
    pub fn id(&self) -> &str {
        &self.headers["webhook-id"]
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().skip(1).map_while(Result::ok);
        let headers: BTreeMap<String, String> =
            lines.map_while(|line| line.split_once(": ").map(|(name, value)| (name.into(), value.into()))).collect();
        let length = headers.get("content-length")?.parse().ok()?;
        Some(Self { headers, body: std::io::read_to_string(reader.take(length)).ok()? })
    }
}

pub struct Receiver {
    pub url: String,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Receiver {
    /// Answers with these statuses in turn, and then always with the last.
    pub fn answering(statuses: &'static [u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/{PRIVATE}", listener.local_addr().unwrap());
        let posts = Arc::new(Mutex::new(Vec::new()));
        let kept = posts.clone();
        std::thread::spawn(move || {
            let mut hanging = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let Some(post) = Post::read(&stream) else { continue };
                let mut kept = kept.lock().unwrap();
                let status = statuses[kept.len().min(statuses.len() - 1)];
                kept.push(post);
                if status == HANG {
                    hanging.push(stream);
                } else {
                    let reply = format!("HTTP/1.1 {status} X\r\nlocation: /\r\nconnection: close\r\n\r\n{PRIVATE}");
                    let _ = stream.write_all(reply.as_bytes());
                }
            }
        });
        Self { url, posts }
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn awaits(&self, count: usize) -> Vec<Post> {
        until(&format!("{count} messages"), || self.posts().len() >= count);
        self.posts()
    }
}
