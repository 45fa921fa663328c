//! Writes a dataset part by part, finding the types of its spelled columns on the way.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use phaseline_values::infer::Inference;
use phaseline_values::notation::{InDoubt, Notation, Stretch, standardised};
use phaseline_values::{BatchSink, Failure, Result};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::encode;
use super::manifest::{Manifest, Part, VERSION, manifest_path, part_path};
use super::reader::Folder;
use crate::columns::conform;
use crate::storage::store_failure;
use phaseline_values::offload::{compute, joined};

const PART_BYTES: usize = 8 << 20;
/// Rows up to this size go into the manifest, so that a small dataset costs one store call each way.
const TAIL_BYTES: usize = 64 << 10;
const PARTS_IN_FLIGHT: usize = 3;
/// Padding and headers, for each column of each batch.
const COLUMN_OVERHEAD: usize = 256;

/// Writes a dataset under one attempt's path. Implements [`BatchSink`].
pub struct DatasetWriter {
    store: Arc<dyn ObjectStore>,
    path: Path,
    result: Option<OpenResult>,
    uploads: JoinSet<Result<Part>>,
    parts: Vec<Part>,
    next_part: usize,
}

struct OpenResult {
    schema: SchemaRef,
    inference: Arc<Mutex<Inference>>,
    /// What it found, once all rows are in.
    inferred: Option<Inference>,
    stretches: Vec<Stretch>,
    rows: u64,
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
}

impl DatasetWriter {
    /// Touches the store only once a result starts.
    pub fn new(store: Arc<dyn ObjectStore>, path: Path) -> Self {
        Self { store, path, result: None, uploads: JoinSet::new(), parts: Vec::new(), next_part: 0 }
    }

    /// Names each spelled column that is text only because of a few values. Call it after the last row.
    pub async fn remarks(&mut self) -> Result<Vec<String>> {
        Ok(self.inferred().await?.map(|inference| inference.remarks()).unwrap_or_default())
    }

    /// Makes the dataset durable and returns its number of rows, or `None` if no result was started.
    pub async fn finish(mut self) -> Result<Option<u64>> {
        let (Some(inference), Some(result)) = (self.inferred().await?, self.result) else { return Ok(None) };
        let typed = inference.finish();
        let manifest = Manifest {
            version: VERSION,
            parts: self.parts,
            tail: hex::encode(encode(&result.schema, &result.pending, result.pending_bytes)?),
            stretches: result.stretches,
            typed: (typed != result.schema).then(|| encode(&typed, &[], 0).map(hex::encode)).transpose()?,
        };
        let json = serde_json::to_vec(&manifest).map_err(|error| Failure::internal(error.to_string()))?;
        put(&self.store, &manifest_path(&self.path), json).await?;
        Ok(Some(result.rows))
    }

    /// Comes after the last row. A column in another notation takes a second pass, since only then is that known.
    async fn inferred(&mut self) -> Result<Option<Inference>> {
        self.upload_pending_over(TAIL_BYTES).await?;
        self.await_uploads(0).await?;
        self.parts.sort_by_key(|part| part.number);
        let Some(result) = &mut self.result else { return Ok(None) };
        if result.inferred.is_some() {
            return Ok(result.inferred.clone());
        }
        let mut inference = result.inference.lock().await.clone();
        let carried = result.schema.fields().iter().filter_map(|field| Notation::of(field));
        let found = result.stretches.iter().flat_map(|stretch| stretch.notations.values().cloned());
        if carried.chain(found).any(|notation| notation.decides_type()) {
            let folder = Folder { store: self.store.clone(), path: self.path.clone() };
            let mut batches = folder.read(self.parts.clone(), result.pending.clone(), result.stretches.clone().into());
            inference = Inference::new(result.schema.clone());
            while let Some(batch) = batches.try_next().await? {
                inference = compute(move || {
                    inference.observe(&standardised(&batch, InDoubt::Pick)?);
                    Ok(inference)
                })
                .await?;
            }
        } else {
            result.pending.iter().for_each(|batch| inference.observe(batch));
        }
        result.inferred = Some(inference);
        Ok(result.inferred.clone())
    }

    async fn upload_pending_over(&mut self, threshold: usize) -> Result<()> {
        self.await_uploads(PARTS_IN_FLIGHT - 1).await?;
        let Some(result) = self.result.as_mut().filter(|result| result.pending_bytes > threshold) else {
            return Ok(());
        };
        // Locking here, not in the task, shows the parts to the inference in order.
        let mut inference = result.inference.clone().lock_owned().await;
        let (batches, size) = (std::mem::take(&mut result.pending), std::mem::take(&mut result.pending_bytes));
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        let schema = result.schema.clone();
        let encoded = compute(move || {
            batches.iter().for_each(|batch| inference.observe(batch));
            drop(inference);
            encode(&schema, &batches, size + TAIL_BYTES)
        });
        let number = self.next_part;
        self.next_part += 1;
        let (store, path) = (self.store.clone(), part_path(&self.path, number));
        self.uploads.spawn(async move {
            let encoded = encoded.await?;
            let bytes = encoded.len() as u64;
            put(&store, &path, encoded).await?;
            Ok(Part { number, rows, bytes })
        });
        Ok(())
    }

    async fn await_uploads(&mut self, at_most: usize) -> Result<()> {
        while self.uploads.len() > at_most
            && let Some(outcome) = self.uploads.join_next().await
        {
            self.parts.push(joined(outcome)?);
        }
        Ok(())
    }
}

#[async_trait]
impl BatchSink for DatasetWriter {
    async fn start(&mut self, schema: SchemaRef) -> Result<()> {
        self.await_uploads(0).await?;
        for part in std::mem::take(&mut self.parts) {
            let deleted = self.store.delete(&part_path(&self.path, part.number)).await;
            deleted.map_err(|error| store_failure("replace a dataset", &error))?;
        }
        let inference = Arc::new(Mutex::new(Inference::new(schema.clone())));
        self.result = Some(OpenResult {
            schema,
            inference,
            inferred: None,
            stretches: Vec::new(),
            rows: 0,
            pending: Vec::new(),
            pending_bytes: 0,
        });
        Ok(())
    }

    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let result = self.result.as_mut().ok_or_else(|| Failure::internal("rows were written before their columns"))?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = conform(&batch, &result.schema)?;
        let sizes = batch.columns().iter().map(|column| {
            COLUMN_OVERHEAD
                + column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size())
        });
        result.pending_bytes += sizes.sum::<usize>();
        result.rows += batch.num_rows() as u64;
        result.pending.push(batch);
        result.inferred = None;
        self.upload_pending_over(PART_BYTES).await
    }

    fn set_notations(&mut self, stretches: Vec<Stretch>) {
        if let Some(result) = &mut self.result {
            (result.stretches, result.inferred) = (stretches, None);
        }
    }
}

async fn put(store: &Arc<dyn ObjectStore>, path: &Path, content: Vec<u8>) -> Result<()> {
    store.put(path, content.into()).await.map(drop).map_err(|error| store_failure("write a dataset", &error))
}
