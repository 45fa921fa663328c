//! One try at posting a message.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use tokio::sync::OnceCell;

use super::Endpoint;
use super::address::{inner_reach, is_public};
use crate::time::Time;

pub const TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_PROBLEM: usize = 300;

/// They are apart, so that no webhook is lent a connection that only the owner's may open. Each is made on first use.
static ANYWHERE: OnceCell<Client> = OnceCell::const_new();
static PUBLIC_ONLY: OnceCell<Client> = OnceCell::const_new();

pub struct Failure {
    /// Holds nothing of the URL past its port, and nothing of the reply but its status.
    pub problem: String,
    /// The receiver is well, and objects to this message.
    pub is_refusal: bool,
}

impl Failure {
    fn unreached(why: impl std::fmt::Display) -> Self {
        let problem = why.to_string().chars().filter(|c| !c.is_control()).take(LONGEST_PROBLEM).collect();
        Self { problem, is_refusal: false }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::unreached(format!("no answer within {} seconds", TIMEOUT.as_secs()));
        }
        Self::unreached(anyhow::Error::new(error.without_url()).root_cause())
    }
}

/// The client connects to these very addresses, so a name cannot change its meaning after the check.
struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            // One answer for both, or it would tell which names the inner network has.
            let found = tokio::net::lookup_host((name.as_str(), 0)).await.into_iter().flatten();
            let public: Vec<SocketAddr> = found.filter(|address| is_public(address.ip())).collect();
            if public.is_empty() {
                return Err("no public address was found for the host; only the owner's webhooks reach others".into());
            }
            Ok(Box::new(public.into_iter()) as Addrs)
        })
    }
}

async fn client(is_owners: bool) -> reqwest::Result<&'static Client> {
    let build = async || {
        // A proxy would resolve the name itself, and a redirect could lead anywhere.
        let builder = Client::builder().no_proxy().redirect(Policy::none()).timeout(TIMEOUT);
        let builder = builder.user_agent(concat!("phaseline/", env!("CARGO_PKG_VERSION")));
        if is_owners { builder } else { builder.dns_resolver(PublicOnly) }.build()
    };
    if is_owners { &ANYWHERE } else { &PUBLIC_ONLY }.get_or_try_init(build).await
}

impl Endpoint {
    pub async fn post(&self, id: &str, body: &str, now: Time) -> Result<(), Failure> {
        let (client, seconds) = (client(self.is_owners).await?, prost_types::Timestamp::from(now).seconds);
        let request = client
            .post(&self.url)
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", self.signature(id, seconds, body))
            .body(body.to_owned())
            .build()?;
        // An address in the URL itself passes no resolver.
        if let Some(reach) = inner_reach(request.url()).filter(|_| !self.is_owners) {
            return Err(Failure::unreached(format!("the URL {reach}")));
        }
        let status = client.execute(request).await?.status();
        if status.is_success() {
            return Ok(());
        }
        let note = if status.is_redirection() { "; redirects are not followed" } else { "" };
        Err(Failure {
            problem: format!("the receiver answered {status}{note}"),
            is_refusal: status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_or_an_address_on_loopback_is_not_connected_to() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let by_name = client(false).await.unwrap().post(format!("https://localhost:{port}/")).send().await;
        assert!(Failure::from(by_name.unwrap_err()).problem.starts_with("no public address"));
        let endpoint = Endpoint::new(format!("https://127.0.0.1:{port}/").parse().unwrap(), false);
        assert!(endpoint.post("id", "{}", Time(0)).await.unwrap_err().problem.contains("not public"));
        assert!(listener.accept().is_err());
    }
}
