//! Reads a dataset back, fetching the next part while one is in use.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use phaseline_values::notation::{InDoubt, Notation, Stretch, standard_schema, standardised};
use phaseline_values::{BatchSource, BatchStream, Failure, Result, View};
use tokio_util::task::AbortOnDropHandle;

use super::decode;
use super::manifest::{Manifest, Part, manifest_path, part_path};
use super::notations::{mark, overall};
use crate::columns::{flatten, to_inferred};
use crate::storage::{NOT_IN_STORE, store_failure};
use phaseline_values::offload::{compute, joined, map_batches};

struct Dataset {
    folder: Folder,
    written: SchemaRef,
    spelled: SchemaRef,
    stretches: Arc<[Stretch]>,
    typed: SchemaRef,
    parts: Vec<Part>,
    tail: Vec<RecordBatch>,
    size: (u64, u64),
}

#[derive(Clone)]
pub(super) struct Folder {
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
}

/// Opens what a [`DatasetWriter`](super::DatasetWriter) finished at `path`.
pub async fn open_dataset(store: Arc<dyn ObjectStore>, path: Path) -> Result<Arc<dyn BatchSource>> {
    let folder = Folder { store, path };
    let json = folder.get(&manifest_path(&folder.path)).await?;
    let manifest = Manifest::parse(&json).map_err(|reason| folder.unreadable(reason))?;
    let embedded = |hex: &str| {
        let stream = hex::decode(hex).map_err(|error| folder.damaged(error))?;
        decode(Buffer::from_vec(stream)).map_err(|error| folder.damaged(error))
    };
    let (stored, tail) = embedded(&manifest.tail)?;
    let written = overall(&stored, &manifest.stretches);
    let (spelled, stretches) = (standard_schema(&written), manifest.stretches.into());
    let typed = match &manifest.typed {
        Some(typed) => embedded(typed)?.0,
        None => stored,
    };
    let parts = manifest.parts;
    let tail_size = (row_count(&tail), manifest.tail.len() as u64 / 2);
    let size = parts.iter().fold(tail_size, |(rows, bytes), part| (rows + part.rows, bytes + part.bytes));
    Ok(Arc::new(Dataset { folder, written, spelled, stretches, typed, parts, tail, size }))
}

impl BatchSource for Dataset {
    fn schema(&self, view: View) -> SchemaRef {
        match view {
            View::Written => self.written.clone(),
            View::Spelled => self.spelled.clone(),
            View::Typed => self.typed.clone(),
        }
    }

    fn read(&self, view: View) -> BatchStream {
        let batches = self.folder.clone().read(self.parts.clone(), self.tail.clone(), self.stretches.clone());
        match view {
            View::Typed if self.typed != self.written => to_inferred(batches, self.typed.clone()),
            View::Spelled if self.written.fields().iter().any(|field| Notation::of(field).is_some()) => {
                map_batches(batches, |batch, _| standardised(&batch, InDoubt::Fail))
            }
            _ => batches,
        }
    }

    fn size(&self) -> Option<(u64, u64)> {
        Some(self.size)
    }
}

impl Folder {
    /// The rows as they were written.
    pub fn read(self, parts: Vec<Part>, tail: Vec<RecordBatch>, stretches: Arc<[Stretch]>) -> BatchStream {
        // Spawned, so that a fetch goes on while the reader is busy and does not poll.
        let fetch = move |part| AbortOnDropHandle::new(tokio::spawn(self.clone().read_part(part))).map(joined);
        mark(flatten(stream::iter(parts).map(fetch).buffered(2).chain(stream::iter([Ok(tail)]))), stretches)
    }

    async fn read_part(self, part: Part) -> Result<Vec<RecordBatch>> {
        let content = self.get(&part_path(&self.path, part.number)).await?;
        compute(move || {
            let bytes = content.len() as u64;
            let (_, batches) = decode(content.into()).map_err(|error| self.damaged(error))?;
            if (row_count(&batches), bytes) != (part.rows, part.bytes) {
                return Err(self.damaged(format!("part {} is not the size that it was written at", part.number)));
            }
            Ok(batches)
        })
        .await
    }

    async fn get(&self, path: &Path) -> Result<Bytes> {
        let content = async { self.store.get(path).await?.bytes().await };
        content.await.map_err(|error| match error {
            object_store::Error::NotFound { .. } => self.unreadable(NOT_IN_STORE),
            _ => store_failure("read a dataset", &error),
        })
    }

    fn damaged(&self, reason: impl Display) -> Failure {
        self.unreadable(format!("it is damaged ({reason})"))
    }

    fn unreadable(&self, reason: impl Display) -> Failure {
        Failure::data(format!("cannot read the dataset at {}: {reason}", self.path))
    }
}

fn row_count(batches: &[RecordBatch]) -> u64 {
    batches.iter().map(|batch| batch.num_rows() as u64).sum()
}
