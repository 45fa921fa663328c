//! Streams files to and from a coordinator.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use futures::{StreamExt, stream};
use phaseline_proto::CHUNK_BYTES;
use phaseline_proto::link::Peer;
use phaseline_proto::v1::{Chunk, DownloadFileRequest, StepRef};
use tempfile::NamedTempFile;
use tokio_util::io::ReaderStream;
use tonic::{Response, Status, Streaming};

use super::Client;
use crate::problem::Result;

impl Client {
    /// Returns the upload's id.
    pub async fn upload(&self, path: &Path) -> Result<String> {
        let read_error = Arc::new(Mutex::new(None));
        let send = async |peer: Peer| {
            let file = tokio::fs::File::open(path).await.map_err(|error| local_failure(path, &error))?;
            let chunks =
                ReaderStream::with_capacity(file, CHUNK_BYTES).map(|data| data.map(|data| Chunk { data, last: false }));
            let chunks = chunks.chain(stream::iter([Ok(Chunk { last: true, ..Chunk::default() })]));
            // A stream that ends without its last chunk is refused by the coordinator.
            let until_error = chunks.scan(read_error.clone(), |read_error, chunk| {
                std::future::ready(
                    chunk.map_err(|error| *read_error.lock().expect("no holder panics") = Some(error)).ok(),
                )
            });
            let uploaded = peer.jobs().upload_file(until_error).await;
            read_error
                .lock()
                .expect("no holder panics")
                .take()
                .map_or(uploaded, |error| Err(local_failure(path, &error)))
        };
        Ok(self.call(send).await?.upload_id)
    }

    pub async fn download(&self, job_id: &str, output: &str, to: &Path) -> Result<()> {
        let request = &DownloadFileRequest { id: job_id.into(), path: output.into() };
        self.save(|peer| async move { peer.jobs().download_file(request.clone()).await }, to).await
    }

    pub async fn download_rejected(&self, job_id: &str, step: &str, to: &Path) -> Result<()> {
        let request = &StepRef { job_id: job_id.into(), step: step.into() };
        self.save(|peer| async move { peer.jobs().download_rejected_rows(request.clone()).await }, to).await
    }

    /// Replaces `to` whole, or leaves it as it was.
    async fn save<F>(&self, open: impl Fn(Peer) -> F, to: &Path) -> Result<()>
    where
        F: Future<Output = std::result::Result<Response<Streaming<Chunk>>, Status>>,
    {
        // Write through a link, as a run in this process does.
        let to = to.canonicalize().or_else(|_| std::path::absolute(to))?;
        let fetch = async |peer: Peer| {
            let mut chunks = open(peer).await?.into_inner();
            let mut file = temporary_beside(&to).map_err(|error| local_failure(&to, &error))?;
            while let Some(chunk) = chunks.message().await? {
                file.write_all(&chunk.data).map_err(|error| local_failure(&to, &error))?;
                if chunk.last {
                    return Ok(Response::new(file));
                }
            }
            Err(Status::unavailable("the download was cut short"))
        };
        let file = self.call(fetch).await?;
        let keep = || {
            if let Ok(old) = to.metadata() {
                file.as_file().set_permissions(old.permissions())?;
            }
            file.as_file().sync_all()?;
            file.persist(&to).map(drop).map_err(|failure| failure.error)
        };
        Ok(keep().with_context(|| format!("cannot write {}", to.display()))?)
    }
}

fn temporary_beside(path: &Path) -> std::io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Not an outage, so the call is not repeated.
fn local_failure(path: &Path, error: &std::io::Error) -> Status {
    Status::aborted(format!("{}: {error}", path.display()))
}
