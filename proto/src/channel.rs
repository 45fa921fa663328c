//! The connection to one coordinator, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::tls::{Advice, ClientTls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MOST_SHARES: usize = 4;
/// Pings find a coordinator that is paused or cut off while a long call waits.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// A coordinator speaks first, but a proxy may not.
const GREETING_TIMEOUT: Duration = Duration::from_millis(500);
/// The kind of error that says what is wrong with TLS.
pub const TLS_FAULT: io::ErrorKind = io::ErrorKind::InvalidData;
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;
const ADVICE: Advice =
    Advice { authority: "PHASELINE_TLS_CA", identity: "PHASELINE_TLS_CLIENT_CERT", plain: "its address with http://" };

/// Connects at the first call, and again whenever the connection has ended. Each time the name is resolved anew.
pub struct Line {
    open: Box<dyn Fn() -> Channel + Send + Sync>,
    channel: Mutex<Channel>,
}

impl Line {
    fn new(open: impl Fn() -> Channel + Send + Sync + 'static) -> Self {
        Self { channel: Mutex::new(open()), open: Box::new(open) }
    }

    pub fn channel(&self) -> Channel {
        self.channel.lock().expect("no holder panics").clone()
    }

    /// Later calls get a new connection, which a balancer may give to another coordinator. Those under way go on.
    pub fn redial(&self) {
        *self.channel.lock().expect("no holder panics") = (self.open)();
    }
}

pub fn open(address: &str, tls: &ClientTls) -> Result<Line, String> {
    if address.contains('@') {
        return Err("a coordinator's address has no user or password; write it as http://HOST:7450".into());
    }
    let scheme = if tls.any_file().is_some() { "https" } else { "http" };
    let url = if address.contains("://") { address.to_owned() } else { format!("{scheme}://{address}") };
    let invalid = || format!("`{address}` is not a coordinator's address; write it as {scheme}://HOST:7450");
    let uri: Uri = url.parse().map_err(|_| invalid())?;
    match (uri.scheme_str(), uri.host(), tls.any_file()) {
        (Some("http"), Some(host), None) => {
            let (host, port) = (host.trim_matches(['[', ']']).to_owned(), uri.port_u16().unwrap_or(HTTP_PORT));
            let connector = tower::service_fn(move |_| {
                let host = host.clone();
                async move { dial(&host, port).await.map(TokioIo::new) }
            });
            let endpoint = endpoint(uri);
            Ok(Line::new(move || endpoint.connect_with_connector_lazy(connector.clone())))
        }
        (Some("http"), _, Some(file)) => {
            Err(format!("{} is set, but `{address}` is not encrypted; write it with https://", file.setting))
        }
        (Some("https"), Some(host), _) => {
            tls.config()?;
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(|_| invalid())?;
            let (port, tls) = (uri.port_u16().unwrap_or(HTTPS_PORT), tls.clone());
            // Given https, tonic would add TLS of its own, from files that it reads only once.
            let plain = format!("http://{host}:{port}").parse().map_err(|_| invalid())?;
            let connector = tower::service_fn(move |_| connect(name.clone(), port, tls.clone()));
            let endpoint = endpoint(plain).origin(uri);
            Ok(Line::new(move || endpoint.connect_with_connector_lazy(connector.clone())))
        }
        _ => Err(invalid()),
    }
}

fn endpoint(uri: Uri) -> Endpoint {
    Endpoint::from(uri)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
}

async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    dial_any(tokio::net::lookup_host((host, port)).await?.collect()).await
}

/// In random order, since resolvers sort. Each gets a share of the time, so that a silent one leaves some for the rest.
async fn dial_any(mut addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    fastrand::shuffle(&mut addresses);
    let mut failure = io::Error::other("its name has no address");
    for address in &addresses {
        let share = CONNECT_TIMEOUT / addresses.len().min(MOST_SHARES) as u32;
        match tokio::time::timeout(share, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return socket.set_nodelay(true).map(|()| socket),
            Ok(Err(error)) => failure = error,
            Err(_) => failure = io::ErrorKind::TimedOut.into(),
        }
    }
    Err(failure)
}

async fn connect(name: ServerName<'static>, port: u16, tls: ClientTls) -> io::Result<TokioIo<TlsStream<TcpStream>>> {
    let mut config = tokio::task::spawn_blocking(move || tls.config()).await?.map_err(io::Error::other)?;
    config.alpn_protocols = vec![b"h2".into()];
    let socket = dial(&name.to_str(), port).await?;
    let handshake = async {
        let mut stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
        // TLS 1.3 refuses a client's certificate after the handshake, and a write would lose the reason to a reset.
        if let Ok(greeting) = tokio::time::timeout(GREETING_TIMEOUT, stream.fill_buf()).await {
            greeting?;
        }
        Ok(TokioIo::new(stream))
    };
    handshake.await.map_err(|error: io::Error| {
        let cut_short = || format!("it hung up during the TLS handshake ({error}), so it may not speak TLS");
        io::Error::new(TLS_FAULT, ADVICE.explain(&error).unwrap_or_else(cut_short))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tokio::net::TcpSocket;

    use super::*;

    fn bound() -> (SocketAddr, TcpSocket) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        (socket.local_addr().unwrap(), socket)
    }

    #[tokio::test]
    async fn connections_spread_over_the_addresses_that_answer() {
        fastrand::seed(1);
        let (live, dead) = ([bound(), bound()], [bound(), bound()]);
        let live = live.map(|(address, socket)| (address, socket.listen(64).unwrap()));
        let mut reached = BTreeSet::new();
        for _ in 0..20 {
            let socket = dial_any(vec![dead[0].0, live[0].0, dead[1].0, live[1].0]).await.unwrap();
            reached.insert(socket.peer_addr().unwrap());
        }
        assert_eq!(reached, BTreeSet::from([live[0].0, live[1].0]));
        let refusal = dial_any(vec![dead[0].0, dead[1].0]).await.unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);
    }
}
