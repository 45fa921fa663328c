//! The connection to one coordinator, with or without TLS.

use std::io;
use std::sync::Arc;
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
/// Pings find a coordinator that is paused or cut off while a long call waits.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// A coordinator speaks first, but a proxy may not.
const GREETING_TIMEOUT: Duration = Duration::from_millis(500);
/// The kind of error that says what is wrong with TLS.
pub const TLS_FAULT: io::ErrorKind = io::ErrorKind::InvalidData;
const HTTPS_PORT: u16 = 443;
const ADVICE: Advice =
    Advice { authority: "PHASELINE_TLS_CA", identity: "PHASELINE_TLS_CLIENT_CERT", plain: "its address with http://" };

/// Connects at the first call, and again after every failure.
pub fn open(address: &str, tls: &ClientTls) -> Result<Channel, String> {
    if address.contains('@') {
        return Err("a coordinator's address has no user or password; write it as http://HOST:7450".into());
    }
    let scheme = if tls.any_file().is_some() { "https" } else { "http" };
    let url = if address.contains("://") { address.to_owned() } else { format!("{scheme}://{address}") };
    let invalid = || format!("`{address}` is not a coordinator's address; write it as {scheme}://HOST:7450");
    let uri: Uri = url.parse().map_err(|_| invalid())?;
    match (uri.scheme_str(), uri.host(), tls.any_file()) {
        (Some("http"), _, None) => Ok(endpoint(uri).connect_lazy()),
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
            Ok(endpoint(plain).origin(uri).connect_with_connector_lazy(connector))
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

async fn connect(name: ServerName<'static>, port: u16, tls: ClientTls) -> io::Result<TokioIo<TlsStream<TcpStream>>> {
    let mut config = tokio::task::spawn_blocking(move || tls.config()).await?.map_err(io::Error::other)?;
    config.alpn_protocols = vec![b"h2".into()];
    let socket = TcpStream::connect((&*name.to_str(), port)).await?;
    socket.set_nodelay(true)?;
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
