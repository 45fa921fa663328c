//! The files that pages load. Each one's address holds its digest, so browsers may keep it.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use sha2::{Digest, Sha256};

use super::Console;

pub struct Asset {
    pub path: String,
    media_type: &'static str,
    content: &'static str,
}

pub static STYLE: LazyLock<Asset> = LazyLock::new(|| {
    let sheets = concat!(
        include_str!("../../assets/console.css"),
        include_str!("../../assets/job.css"),
        include_str!("../../assets/panels.css"),
    );
    Asset::new("console.css", "text/css; charset=utf-8", sheets)
});
pub static SCRIPT: LazyLock<Asset> = LazyLock::new(|| {
    Asset::new("console.js", "text/javascript; charset=utf-8", include_str!("../../assets/console.js"))
});
pub static ICON: LazyLock<Asset> =
    LazyLock::new(|| Asset::new("icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")));

impl Asset {
    fn new(name: &str, media_type: &'static str, content: &'static str) -> Self {
        Self { path: format!("/assets/{}/{name}", hex::encode(&Sha256::digest(content)[..8])), media_type, content }
    }
}

pub fn routes() -> Router<Console> {
    let kept = (header::CACHE_CONTROL, "public, max-age=31536000, immutable");
    [&STYLE, &SCRIPT, &ICON].into_iter().fold(Router::new(), |router, asset| {
        router.route(&asset.path, get(([(header::CONTENT_TYPE, asset.media_type), kept.clone()], asset.content)))
    })
}
