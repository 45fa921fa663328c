//! Files on their way to and from the dataset store.

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, WriteMultipart};
use phaseline_proto::CHUNK_BYTES;
use phaseline_proto::v1::Chunk;
use tonic::Status;

use super::Service;
use crate::janitor::UPLOAD_LIFE;
use crate::paths::{new_id, time_of};

const LARGEST_UPLOAD: u64 = 16 << 30;
/// How much of a download is asked of the store at once.
const RANGE_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 2;

impl Service {
    /// Nothing is kept of a stream that ends before its last chunk.
    pub(super) async fn upload(
        &self,
        project: &str,
        mut chunks: impl Stream<Item = Result<Chunk, Status>> + Unpin,
    ) -> Result<String, Status> {
        let id = new_id();
        let upload =
            self.0.settings.data.put_multipart(&self.0.paths.upload(project, &id)).await.map_err(data_failed)?;
        let (mut writer, mut size) = (WriteMultipart::new(upload), 0);
        let received = async {
            loop {
                let cut_short = || Status::invalid_argument("the upload ended without a chunk marked `last`");
                let chunk = chunks.try_next().await?.ok_or_else(cut_short)?;
                size += chunk.data.len() as u64;
                if size > LARGEST_UPLOAD {
                    return Err(Status::resource_exhausted(format!(
                        "an upload may be {} GiB at most",
                        LARGEST_UPLOAD >> 30
                    )));
                }
                writer.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(data_failed)?;
                writer.put(chunk.data);
                if chunk.last {
                    return Ok(());
                }
            }
        };
        if let Err(status) = received.await {
            let _ = writer.abort().await;
            return Err(status);
        }
        writer.finish().await.map(|_| id).map_err(data_failed)
    }

    pub(super) async fn store_upload(&self, project: &str, content: Vec<u8>) -> Result<String, Status> {
        let id = new_id();
        self.0
            .settings
            .data
            .put(&self.0.paths.upload(project, &id), content.into())
            .await
            .map(|_| id)
            .map_err(data_failed)
    }

    /// `name` is the file's path in the job.
    pub(super) async fn find_upload(&self, project: &str, id: &str, name: &str) -> Result<ObjectMeta, Status> {
        let unknown =
            || Status::invalid_argument(format!("the upload of {name} is unknown or over a day old; upload it again"));
        time_of(id).filter(|&time| self.0.clock.now() < time + UPLOAD_LIFE).ok_or_else(unknown)?;
        self.0.settings.data.head(&self.0.paths.upload(project, id)).await.map_err(|error| match error {
            object_store::Error::NotFound { .. } => unknown(),
            error => data_failed(error),
        })
    }

    pub(super) async fn read_upload(&self, upload: &ObjectMeta) -> Result<Vec<u8>, Status> {
        let object = self.0.settings.data.get(&upload.location).await.map_err(data_failed)?;
        Ok(object.bytes().await.map_err(data_failed)?.into())
    }

    pub(super) async fn download(&self, stored: &str) -> Result<BoxStream<'static, Result<Chunk, Status>>, Status> {
        let (data, path) = (self.0.settings.data.clone(), Path::from(stored));
        let size = data.head(&path).await.map_err(data_failed)?.size;
        let ranges = stream::iter((0..size).step_by(RANGE_BYTES)).then(move |start| {
            let (data, path) = (data.clone(), path.clone());
            async move { data.get_range(&path, start..size.min(start + RANGE_BYTES as u64)).await }
        });
        let chunks = ranges.map_err(data_failed).map_ok(|range| {
            let chunks = range.chunks(CHUNK_BYTES).map(|part| Ok(Chunk { data: range.slice_ref(part), last: false }));
            stream::iter(chunks.collect::<Vec<_>>())
        });
        let chunks = chunks.try_flatten();
        Ok(chunks.chain(stream::iter([Ok(Chunk { last: true, ..Chunk::default() })])).boxed())
    }
}

fn data_failed(error: object_store::Error) -> Status {
    match error {
        object_store::Error::NotFound { .. } => Status::not_found(
            "the file is not in the dataset store; coordinators and workers must share one PHASELINE_DATA_URL",
        ),
        error => Status::unavailable(format!("the dataset store failed: {error}")),
    }
}
