//! A job's files, passed on as they arrive.

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::stream;
use phaseline_proto::v1::{Chunk, DownloadFileRequest, StepRef};
use tonic::{Status, Streaming};

use super::Named;
use crate::console::page::Page;
use crate::console::show;
use crate::console::viewer::Viewer;

const WORKBOOK: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";

pub async fn output(viewer: Viewer, Path(id): Path<String>, Query(Named { name }): Query<Named>) -> Page {
    let request = DownloadFileRequest { id, path: name.clone() };
    let chunks = viewer.session.call(request, async |peer, request| peer.jobs().download_file(request).await).await?;
    Ok(attachment(name.rsplit('/').next().unwrap_or_default(), "application/octet-stream", whole(chunks)))
}

pub async fn rejected_rows(viewer: Viewer, Path(job_id): Path<String>, Query(Named { name }): Query<Named>) -> Page {
    let request = StepRef { job_id, step: name.clone() };
    let chunks = viewer.session.call(request, async |peer, request| peer.jobs().download_rejected_rows(request).await);
    Ok(attachment(&format!("{name}-rejected.xlsx"), WORKBOOK, whole(chunks.await?)))
}

pub fn attachment(name: &str, media_type: &str, body: Body) -> Response {
    let disposition = format!("attachment; filename*=UTF-8''{}", show::encoded(name));
    ([(header::CONTENT_TYPE, media_type), (header::CONTENT_DISPOSITION, &disposition)], body).into_response()
}

/// Breaks the connection if the last chunk does not come, so that the browser keeps no part of a file.
fn whole(chunks: Streaming<Chunk>) -> Body {
    Body::from_stream(stream::try_unfold(Some(chunks), |chunks| async {
        let Some(mut chunks) = chunks else { return Ok::<_, Status>(None) };
        let chunk = chunks.message().await?.ok_or_else(|| Status::data_loss("the file was cut short"))?;
        Ok(Some((chunk.data, (!chunk.last).then_some(chunks))))
    }))
}
