//! `phaseline probe`: a health check for containers, which have no curl.

use std::time::Duration;

use crate::problem::{Exit, Problem, Result};

const TIMEOUT: Duration = Duration::from_secs(3);

/// Fails with code 1, since Docker reserves 2.
pub async fn probe(url: url::Url) -> Result<Exit> {
    let ask = async { reqwest::Client::builder().no_proxy().timeout(TIMEOUT).build()?.get(url).send().await };
    let answer = ask.await.and_then(reqwest::Response::error_for_status);
    answer.map(|_| Exit::Succeeded).map_err(|error| Problem::from(error.without_url()).after_start())
}
