//! Reads a form, once it is known to come from one of the console's own pages.

use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Console;
use super::page::Problem;
use super::viewer::Viewer;
use crate::failure::Failure;

/// Encoding can triple a script's size.
const LARGEST_FORM: usize = 4 << 20;
const TIME_TO_ARRIVE: Duration = Duration::from_secs(30);

/// A signed-in person's form. `T` is a struct, or `Vec<(String, String)>` for every field, `csrf` among them.
pub struct Posted<T>(pub Viewer, pub T);

/// A form that is only a button.
#[derive(Deserialize)]
pub struct NoFields {}

#[derive(Deserialize)]
struct Proof {
    csrf: String,
}

impl<T: DeserializeOwned> FromRequest<Console> for Posted<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, console: &Console) -> Result<Self, Problem> {
        let viewer = Viewer::of(request.headers(), request.uri(), console).await?;
        let fields = read(request, &viewer.csrf, LARGEST_FORM).await?;
        Ok(Self(viewer, fields))
    }
}

/// What a form must hold, from a random value that only the browser's cookie has.
pub fn csrf(nonce: &str) -> String {
    hex::encode(Sha256::digest(nonce))
}

pub fn forged() -> Failure {
    let message = "the form is out of date, or came from another site; go back, reload the page and send it again";
    Failure::new(StatusCode::FORBIDDEN, "PermissionDenied", message)
}

pub async fn read<T: DeserializeOwned>(request: Request, csrf: &str, limit: usize) -> Result<T, Failure> {
    if !is_same_origin(request.headers()) {
        return Err(forged());
    }
    let body = tokio::time::timeout(TIME_TO_ARRIVE, to_bytes(request.into_body(), limit)).await;
    let body = body
        .map_err(|_| Failure::new(StatusCode::REQUEST_TIMEOUT, "RequestTimeout", "the form did not arrive in time"))?
        .map_err(|_| Failure::too_large(format!("this form is at most {} KiB", limit >> 10)))?;
    let proof: Proof = serde_urlencoded::from_bytes(&body).map_err(|_| forged())?;
    if !bool::from(proof.csrf.as_bytes().ct_eq(csrf.as_bytes())) {
        return Err(forged());
    }
    serde_urlencoded::from_bytes(&body).map_err(|error| Failure::invalid(format!("the form is not whole: {error}")))
}

/// Browsers send `Sec-Fetch-Site` only over TLS and to loopback. A client that sends neither header is no browser.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin
            .split_once("://")
            .is_some_and(|(_, host)| [text("host"), text("x-forwarded-host")].contains(&Some(host))),
        (None, None) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_must_come_from_the_same_origin() {
        for (headers, wanted) in [
            (&[("sec-fetch-site", "same-origin"), ("origin", "https://proxy.example")][..], true),
            (&[("sec-fetch-site", "same-site"), ("origin", "http://here:7451")], false),
            (&[("sec-fetch-site", "cross-site")], false),
            (&[("origin", "http://here:7451")], true),
            (&[("origin", "http://here:8000")], false),
            (&[("origin", "null")], false),
            (&[("origin", "http://proxy.example"), ("x-forwarded-host", "proxy.example")], true),
            (&[], true),
        ] {
            let all = headers.iter().chain(&[("host", "here:7451")]);
            let all = all.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(is_same_origin(&all), wanted, "{headers:?}");
        }
    }
}
