//! A port that takes only TLS, and picks up renewed certificates.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use futures::Stream;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use phaseline_proto::outage::Outage;
use phaseline_proto::tls::{Identity, PemFile};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);
/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 22;

type Accepted = (TlsStream<TcpStream>, SocketAddr);

#[derive(Clone)]
pub struct Port {
    pub identity: Identity,
    /// The authority from which clients need a certificate.
    pub clients: Option<PemFile>,
    /// For ALPN.
    pub protocol: &'static str,
}

/// Connections whose handshake is done.
pub struct TlsListener {
    accepted: mpsc::Receiver<Accepted>,
    address: SocketAddr,
}

impl Port {
    /// Reads the files.
    pub fn acceptor(&self) -> Result<TlsAcceptor, String> {
        let mut config = self.identity.server_config(self.clients.as_ref())?;
        config.alpn_protocols = vec![self.protocol.into()];
        Ok(Arc::new(config).into())
    }

    pub fn listen(self, listener: TcpListener) -> anyhow::Result<TlsListener> {
        let (address, acceptor) = (listener.local_addr()?, self.acceptor().map_err(anyhow::Error::msg)?);
        let (done, accepted) = mpsc::channel(1);
        tokio::spawn(self.accept(listener, acceptor, done));
        Ok(TlsListener { accepted, address })
    }

    async fn accept(self, mut listener: TcpListener, mut acceptor: TlsAcceptor, done: mpsc::Sender<Accepted>) {
        let outage = Outage::new("cannot load the renewed TLS files, so serves with the earlier ones");
        let mut reloads = tokio::time::interval(RELOAD_INTERVAL);
        loop {
            tokio::select! {
                () = done.closed() => return,
                _ = reloads.tick() => {
                    let port = self.clone();
                    if let Ok(reloaded) = tokio::task::spawn_blocking(move || port.acceptor()).await {
                        acceptor = outage.watch(reloaded).unwrap_or(acceptor);
                    }
                }
                (socket, peer) = Listener::accept(&mut listener) => {
                    // Each on its own, so that one that stalls holds up no other.
                    let (acceptor, done) = (acceptor.clone(), done.clone());
                    tokio::spawn(async move {
                        let greeted = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(socket, acceptor)).await;
                        match greeted.unwrap_or_else(|late| Err(late.into())) {
                            Ok(stream) => drop(done.send((stream, peer)).await),
                            Err(error) => tracing::debug!("no TLS with {peer}: {error}"),
                        }
                    });
                }
            }
        }
    }
}

async fn handshake(socket: TcpStream, acceptor: TlsAcceptor) -> io::Result<TlsStream<TcpStream>> {
    socket.set_nodelay(true)?;
    let mut first = [HANDSHAKE_RECORD];
    socket.peek(&mut first).await?;
    if first == [HANDSHAKE_RECORD] {
        return acceptor.accept(socket).await;
    }
    let refusal = TowerToHyperService::new(axum::Router::new().fallback(refuse_plaintext));
    let _ = auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), refusal).await;
    Err(io::Error::other("it spoke in plain text"))
}

/// In the client's own protocol, since a TLS alert would reach it as noise.
async fn refuse_plaintext(headers: HeaderMap) -> Response {
    const ADVICE: &str = "this port takes only TLS; write its address with https://";
    if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        return tonic::Status::unavailable(ADVICE).into_http();
    }
    (StatusCode::BAD_REQUEST, ADVICE).into_response()
}

impl TlsListener {
    pub fn incoming(mut self) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
        futures::stream::poll_fn(move |context| {
            self.accepted.poll_recv(context).map(|accepted| accepted.map(|(stream, _)| Ok(stream)))
        })
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> Accepted {
        match self.accepted.recv().await {
            Some(accepted) => accepted,
            // The runtime is shutting down.
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}
