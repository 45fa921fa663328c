//! TLS from PEM files, for every link. Certificates and host names are always verified.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, Error, RootCertStore, ServerConfig};

/// A file, with the name of the setting that gives it, for messages.
#[derive(Clone)]
pub struct PemFile {
    pub setting: &'static str,
    pub path: PathBuf,
}

/// A certificate, followed by any intermediates, and its key.
#[derive(Clone)]
pub struct Identity {
    pub certificate: PemFile,
    pub key: PemFile,
}

/// The connecting side of a link.
#[derive(Clone, Default)]
pub struct ClientTls {
    /// Trusted instead of the system's authorities.
    pub authority: Option<PemFile>,
    pub identity: Option<Identity>,
}

/// What a link's settings are called, for advice after a failed handshake.
pub struct Advice {
    pub authority: &'static str,
    pub identity: &'static str,
    /// How an address without TLS is written.
    pub plain: &'static str,
}

impl fmt::Display for PemFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.setting, self.path.display())
    }
}

impl PemFile {
    fn read(&self) -> Result<Vec<u8>, String> {
        let bytes = std::fs::read(&self.path).map_err(|error| format!("cannot read {self}: {error}"))?;
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let found = CertificateDer::pem_slice_iter(&self.read()?).collect::<Result<Vec<_>, _>>();
        found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
            format!(
                "{self} holds no whole PEM certificate, which is ASCII text from a line -----BEGIN CERTIFICATE-----"
            )
        })
    }

    fn roots(&self) -> Result<RootCertStore, String> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|error| format!("{self} holds a damaged certificate: {error}"))?;
        }
        Ok(roots)
    }
}

impl Identity {
    fn load(&self) -> Result<Arc<SingleCertAndKey>, String> {
        let Self { certificate, key } = self;
        let chain = certificate.certificates()?;
        // The parser's own message could quote a line of the key.
        let secret = PrivateKeyDer::from_pem_slice(&key.read()?)
            .map_err(|_| format!("{key} holds no PEM private key, or one with a passphrase"))?;
        match CertifiedKey::from_der(chain, secret, &provider()) {
            Ok(pair) => Ok(Arc::new(pair.into())),
            Err(Error::InconsistentKeys(_)) => Err(format!("{key} is not the key of the certificate in {certificate}")),
            Err(error) => Err(format!("cannot use {certificate} with {key}: {error}")),
        }
    }

    /// Reads the files. With `clients`, only those whose certificate it issued may connect.
    pub fn server_config(&self, clients: Option<&PemFile>) -> Result<ServerConfig, String> {
        let verifier = match clients {
            Some(file) => WebPkiClientVerifier::builder_with_provider(file.roots()?.into(), provider())
                .build()
                .map_err(|error| format!("cannot use {file}: {error}"))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        Ok(builder.expect(VERSIONS).with_client_cert_verifier(verifier).with_cert_resolver(self.load()?))
    }
}

impl ClientTls {
    /// The first file that is given. Any of them shows that TLS is meant.
    pub fn any_file(&self) -> Option<&PemFile> {
        self.authority.as_ref().or(self.identity.as_ref().map(|identity| &identity.certificate))
    }

    /// Reads the files. Called for each connection, so that renewed ones are picked up.
    pub fn config(&self) -> Result<ClientConfig, String> {
        let roots = self.authority.as_ref().map_or_else(|| Ok(system_roots()), PemFile::roots)?;
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.expect(VERSIONS).with_root_certificates(roots);
        Ok(match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(identity.load()?),
            None => builder.with_no_client_auth(),
        })
    }
}

impl Advice {
    /// Why a connection failed, if TLS is the reason.
    pub fn explain(&self, error: &io::Error) -> Option<String> {
        use AlertDescription as Alert;
        let Self { authority, identity, plain } = self;
        Some(match error.get_ref()?.downcast_ref::<Error>()? {
            Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
                format!("its certificate is not from a trusted authority; give its issuer's certificate in {authority}")
            }
            Error::InvalidCertificate(fault) => format!("its certificate is refused: {fault}"),
            Error::InvalidMessage(_) => format!("it does not speak TLS; turn TLS on there, or write {plain}"),
            Error::AlertReceived(Alert::NoApplicationProtocol) => crate::link::NOT_GRPC.into(),
            Error::AlertReceived(Alert::CertificateRequired) => {
                format!("it requires a client certificate; give one in {identity}")
            }
            Error::AlertReceived(Alert::CertificateExpired) => {
                format!("it says that the client certificate in {identity} has expired")
            }
            Error::AlertReceived(
                alert
                @ (Alert::UnknownCA | Alert::BadCertificate | Alert::UnsupportedCertificate | Alert::DecryptError),
            ) => format!("it does not trust the client certificate in {identity} ({alert:?})"),
            other => format!("the TLS handshake failed: {other}"),
        })
    }
}

const VERSIONS: &str = "the default provider has the default versions";

fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}
