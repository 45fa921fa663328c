//! Opens a connection to the broker, with TLS for `amqps://`.

use std::io;

use lapin::tcp::{AMQPUriTcpExt, RustlsConnector};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Connection, ConnectionProperties, ErrorKind};
use phaseline_proto::tls::{Advice, ClientTls};

const ADVICE: Advice =
    Advice { authority: "PHASELINE_AMQP_CA", identity: "PHASELINE_AMQP_CERT", plain: "its URL with amqp://" };

/// Finds at start what no later try could mend.
pub fn check(uri: &AMQPUri, tls: &ClientTls) -> Result<(), String> {
    match (&uri.scheme, tls.any_file()) {
        (AMQPScheme::AMQPS, _) => tls.config().map(drop),
        (AMQPScheme::AMQP, None) => Ok(()),
        (AMQPScheme::AMQP, Some(file)) => {
            Err(format!("{} is set, but the broker's URL is not encrypted; write it with amqps://", file.setting))
        }
    }
}

pub async fn connect(uri: &AMQPUri, tls: &ClientTls, properties: ConnectionProperties) -> lapin::Result<Connection> {
    let (is_plain, tls) = (uri.scheme == AMQPScheme::AMQP, tls.clone());
    let connected = if is_plain {
        Connection::connect_uri(uri.clone(), properties).await
    } else {
        let config = tokio::task::spawn_blocking(move || tls.config()).await.map_err(io::Error::from)?;
        let connector = RustlsConnector::from(config.map_err(io::Error::other)?);
        // lapin's own TLS would go on trusting the system's authorities beside a private one.
        let open = async move |uri: AMQPUri, runtime| {
            let uri = AMQPUri { scheme: AMQPScheme::AMQP, ..uri };
            Ok(uri.connect_async(&runtime).await?.into_rustls(&connector, &uri.authority.host).await?)
        };
        Connection::connector(uri.clone(), lapin::runtime::default_runtime()?, open, properties).await
    };
    connected.map_err(|error| {
        let reason = match error.kind() {
            ErrorKind::IOError(cause) if !is_plain => ADVICE.explain(cause),
            ErrorKind::IOError(cause) if !is_hang_up(cause) => None,
            ErrorKind::IOError(_) | ErrorKind::ParsingError(_) if is_plain => {
                Some(format!("{error}; if this port takes TLS, write its URL with amqps://"))
            }
            _ => None,
        };
        reason.map_or(error, |reason| io::Error::other(reason).into())
    })
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), ConnectionAborted | ConnectionReset | UnexpectedEof)
}
