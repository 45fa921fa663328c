//! The certificate files of each link.

use std::path::PathBuf;

use clap::Args;
use phaseline_proto::tls::{ClientTls, Identity, PemFile};

/// For the ports that a coordinator serves.
#[derive(Args)]
pub struct ServingTls {
    /// Serve gRPC and HTTP over TLS, with this PEM certificate chain
    #[arg(long, env = "PHASELINE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "PHASELINE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Take gRPC only from clients and workers with a certificate from this authority
    #[arg(long, env = "PHASELINE_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
}

/// For calls to a coordinator.
#[derive(Args)]
pub struct CallingTls {
    /// The authority that issued the coordinators' certificates [default: the system's]
    #[arg(long, env = "PHASELINE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A certificate to show to coordinators that ask for one
    #[arg(long, env = "PHASELINE_TLS_CLIENT_CERT", value_name = "FILE", requires = "tls_client_key")]
    tls_client_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "PHASELINE_TLS_CLIENT_KEY", value_name = "FILE", requires = "tls_client_cert")]
    tls_client_key: Option<PathBuf>,
}

/// For an amqps:// broker.
#[derive(Args)]
pub struct BrokerTls {
    /// The authority that issued the broker's certificate [default: the system's]
    #[arg(long, env = "PHASELINE_AMQP_CA", value_name = "FILE")]
    amqp_ca: Option<PathBuf>,
    /// A certificate to show to the broker
    #[arg(long, env = "PHASELINE_AMQP_CERT", value_name = "FILE", requires = "amqp_key")]
    amqp_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "PHASELINE_AMQP_KEY", value_name = "FILE", requires = "amqp_cert")]
    amqp_key: Option<PathBuf>,
}

impl ServingTls {
    pub fn identity(&self) -> Option<Identity> {
        identity(file("PHASELINE_TLS_CERT", &self.tls_cert), file("PHASELINE_TLS_KEY", &self.tls_key))
    }

    pub fn clients(&self) -> Option<PemFile> {
        file("PHASELINE_TLS_CLIENT_CA", &self.tls_client_ca)
    }
}

impl CallingTls {
    pub fn files(&self) -> ClientTls {
        let certificate = file("PHASELINE_TLS_CLIENT_CERT", &self.tls_client_cert);
        let identity = identity(certificate, file("PHASELINE_TLS_CLIENT_KEY", &self.tls_client_key));
        ClientTls { authority: file("PHASELINE_TLS_CA", &self.tls_ca), identity }
    }
}

impl BrokerTls {
    pub fn files(&self) -> ClientTls {
        let identity =
            identity(file("PHASELINE_AMQP_CERT", &self.amqp_cert), file("PHASELINE_AMQP_KEY", &self.amqp_key));
        ClientTls { authority: file("PHASELINE_AMQP_CA", &self.amqp_ca), identity }
    }
}

fn file(setting: &'static str, path: &Option<PathBuf>) -> Option<PemFile> {
    Some(PemFile { setting, path: path.clone()? })
}

fn identity(certificate: Option<PemFile>, key: Option<PemFile>) -> Option<Identity> {
    Some(Identity { certificate: certificate?, key: key? })
}
