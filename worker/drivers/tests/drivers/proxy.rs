//! A loopback proxy before the test server, which can cut connections, fall silent, or pass for a pooler.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::harness::{Db, server_url};

const CANCEL_REQUEST: [u8; 8] = [0, 0, 0, 16, 4, 210, 22, 46];
const EXECUTE: &[u8] = b"E\0\0\0\x09\0\0\0\0\0";

#[derive(Clone, Copy, PartialEq, Debug, Default)]
pub enum Fault {
    #[default]
    None,
    /// Once: passes on the message with this text, and closes the client's side instead of giving the reply.
    CutReplyTo(&'static str),
    /// Once: closes the client's side instead of passing on the message with this text. The server's side stays open.
    Swallow(&'static str),
    /// Passes nothing on.
    Silence,
    /// Acts as a pooler: makes up the process id at login, and drops a cancel request whose sender hangs up.
    Disguise,
}

#[derive(Default)]
pub struct State {
    pub fault: Fault,
    /// Each simple query that was passed on.
    pub queries: Vec<String>,
    pub connections: usize,
    /// How often the client spoke after the server had.
    pub round_trips: usize,
    /// The Execute messages to PostgreSQL.
    pub executions: usize,
}

pub struct Proxy(Arc<Mutex<State>>);

pub async fn to_server() -> io::Result<TcpStream> {
    connect(&server_url()).await
}

async fn connect(url: &url::Url) -> io::Result<TcpStream> {
    let server = TcpStream::connect((url.host_str().unwrap(), url.port().unwrap_or(5432))).await?;
    server.set_nodelay(true).map(|()| server)
}

/// Points `db` at a new listener.
pub async fn listen_for(db: &mut Db) -> TcpListener {
    let (listener, mut url) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), url::Url::parse(&db.url).unwrap());
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    url.set_query(Some(if db.is_mysql() { "ssl-mode=disabled" } else { "sslmode=disable" }));
    db.url = url.into();
    listener
}

impl Proxy {
    pub async fn before(db: &mut Db) -> Self {
        let (listener, state) = (listen_for(db).await, Arc::<Mutex<State>>::default());
        let (shared, server) = (state.clone(), if db.is_mysql() { crate::mysql::server_url() } else { server_url() });
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                shared.lock().unwrap().connections += 1;
                tokio::spawn(relay(client, server.clone(), shared.clone()));
            }
        });
        Self(state)
    }

    pub fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    #[track_caller]
    pub fn assert_fired(&self) {
        assert_eq!(self.state().fault, Fault::None, "the fault did not fire");
    }
}

async fn relay(mut client: TcpStream, server: url::Url, state: Arc<Mutex<State>>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (mut server, mut answered) = (connect(&server).await?, false);
    let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        tokio::select! {
            count = client.read(&mut up) => {
                let bytes = &mut up[..count?];
                let text = String::from_utf8_lossy(bytes).into_owned();
                state.lock().unwrap().round_trips += usize::from(std::mem::take(&mut answered));
                state.lock().unwrap().executions += memchr::memmem::find_iter(bytes, EXECUTE).count();
                let fault = state.lock().unwrap().fault;
                match fault {
                    _ if bytes.is_empty() => return Ok(()),
                    Fault::Silence => continue,
                    Fault::CutReplyTo(part) | Fault::Swallow(part) if text.contains(part) => {
                        state.lock().unwrap().fault = Fault::None;
                        if fault == Fault::CutReplyTo(part) {
                            server.write_all(bytes).await?;
                            server.read_u8().await?;
                        }
                        drop(client);
                        return tokio::io::copy(&mut server, &mut tokio::io::sink()).await.map(drop);
                    }
                    Fault::Disguise if bytes.starts_with(&CANCEL_REQUEST) => {
                        bytes[8] ^= 0x40;
                        if timeout(Duration::from_millis(50), client.read_u8()).await.is_ok() {
                            return Ok(());
                        }
                    }
                    _ if bytes[0] == b'Q' => state.lock().unwrap().queries.push(text),
                    _ => {}
                }
                server.write_all(bytes).await?;
            }
            count = server.read(&mut down) => {
                let bytes = &mut down[..count?];
                answered = true;
                let fault = state.lock().unwrap().fault;
                match (fault, bytes.windows(5).position(|header| header == b"K\0\0\0\x0c")) {
                    _ if bytes.is_empty() => return Ok(()),
                    (Fault::Silence, _) => continue,
                    (Fault::Disguise, Some(key_data)) => bytes[key_data + 5] ^= 0x40,
                    _ => {}
                }
                client.write_all(bytes).await?;
            }
        }
    }
}
