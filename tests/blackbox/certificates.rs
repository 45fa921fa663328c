//! Certificates for tests, made with openssl.

use std::process::Command;

use crate::harness::{Cluster, Folder};

/// `ca` has issued `server` and `client`, and the faulty `misnamed` and `expired`. `other` has issued `stranger`.
/// Each is NAME.pem and NAME.key.
const SCRIPT: &str = r#"
request() { openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" -keyout "$1.key" "${@:2}"; }
issue() {
  request "$1" | openssl x509 -req -CA "$2.pem" -CAkey "$2.key" -CAcreateserial -days "$4" -out "$1.pem" \
    -extfile <(echo "subjectAltName=$3")
}
for authority in ca other; do request $authority -x509 -days 2 -out $authority.pem; done
issue expired ca IP:127.0.0.1 0
issue server ca IP:127.0.0.1 2
issue client ca DNS:client.invalid 2
issue misnamed ca DNS:other.invalid 2
issue stranger other IP:127.0.0.1 2
# The test's servers may run as another user.
chmod -R a+rX .
# `expired` is good for the second in which it was made.
sleep 1
"#;

pub struct Certificates(pub Folder);

impl Certificates {
    pub fn new() -> Self {
        let folder = Folder::with(&[]);
        let made = Command::new("bash").args(["-ec", SCRIPT]).current_dir(folder.path("")).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        Self(folder)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path(name).to_str().unwrap().into()
    }

    /// A coordinator with mutual TLS, and a worker.
    pub fn start(&self, cluster: &mut Cluster) {
        for (name, file) in [
            ("TLS_CERT", "server.pem"),
            ("TLS_KEY", "server.key"),
            ("TLS_CLIENT_CA", "ca.pem"),
            ("TLS_CA", "ca.pem"),
            ("TLS_CLIENT_CERT", "client.pem"),
            ("TLS_CLIENT_KEY", "client.key"),
        ] {
            cluster.set(name, &self.path(file));
        }
        cluster.add_coordinator(&[]);
        cluster.set("URL", &format!("https://127.0.0.1:{}", cluster.ports[0]));
        cluster.add_worker(&[]);
    }
}
