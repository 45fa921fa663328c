//! Rows in memory, and ways to fill and show them.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use phaseline_engine::{
    DatasetWriter, File, Format, Location, ReadOptions, WriteOptions, open_dataset, read_files, stage_file,
};
use phaseline_values::notation::Stretch;
use phaseline_values::row_errors::{Policy, RowErrors};
use phaseline_values::text::Texts;
use phaseline_values::{BatchSink, BatchSource, BatchStream, Failure, Result, View};

pub type Source = Arc<dyn BatchSource>;

/// A sink and a source.
#[derive(Clone, Default)]
pub struct Rows {
    pub schema: Option<SchemaRef>,
    pub batches: Vec<RecordBatch>,
    /// Ends each read, and refuses each write.
    pub failure: Option<Failure>,
    pub stretches: Vec<Stretch>,
}

impl Rows {
    pub fn of(batch: RecordBatch) -> Self {
        Self { schema: Some(batch.schema()), batches: vec![batch], ..Self::default() }
    }

    pub fn columns(columns: Vec<(&str, ArrayRef)>) -> Self {
        Self::of(RecordBatch::try_from_iter(columns).unwrap())
    }

    /// The column `n`, from 0.
    pub fn numbers(count: i64) -> Self {
        let batch = |start| {
            let numbers = Int64Array::from_iter_values(start..count.min(start + 8000));
            RecordBatch::try_from_iter([("n", Arc::new(numbers) as ArrayRef)]).unwrap()
        };
        Self { batches: (0..count).step_by(8000).map(batch).collect(), ..Self::of(batch(0)) }
    }

    pub async fn read_from(source: &Source, view: View) -> Result<Self> {
        Ok(Self {
            schema: Some(source.schema(view)),
            batches: source.read(view).try_collect().await?,
            ..Self::default()
        })
    }

    pub fn source(&self) -> Source {
        Arc::new(self.clone())
    }

    pub fn joined(&self) -> RecordBatch {
        arrow::compute::concat_batches(self.schema.as_ref().unwrap(), &self.batches).unwrap()
    }

    /// The names, then each row, as in `a|b / 1|NULL`.
    pub fn shown(&self) -> String {
        let batch = self.joined();
        let names: Vec<_> = batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
        let columns: Vec<_> = batch.columns().iter().map(|column| Texts::new(column).unwrap()).collect();
        let rows = (0..batch.num_rows()).map(|row| {
            let cells = columns.iter().map(|column| {
                let mut text = Vec::new();
                if column.write(row, &mut text).unwrap() { String::from_utf8(text).unwrap() } else { "NULL".into() }
            });
            cells.collect::<Vec<_>>().join("|")
        });
        std::iter::once(names.join("|")).chain(rows).collect::<Vec<_>>().join(" / ")
    }

    pub async fn write_to(&self, sink: &mut dyn BatchSink) -> Result<()> {
        sink.start(self.schema.clone().unwrap()).await?;
        for batch in &self.batches {
            sink.write(batch.clone()).await?;
        }
        sink.set_notations(self.stretches.clone());
        Ok(())
    }

    pub async fn dataset(&self) -> Source {
        let store = memory_store();
        let mut writer = DatasetWriter::new(store.clone(), "set".into());
        self.write_to(&mut writer).await.unwrap();
        writer.finish().await.unwrap();
        open_dataset(store, "set".into()).await.unwrap()
    }
}

#[async_trait]
impl BatchSink for Rows {
    async fn start(&mut self, schema: SchemaRef) -> Result<()> {
        self.schema = Some(schema);
        self.batches.clear();
        Ok(())
    }

    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.batches.push(batch);
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn set_notations(&mut self, stretches: Vec<Stretch>) {
        self.stretches = stretches;
    }
}

impl BatchSource for Rows {
    fn schema(&self, _: View) -> SchemaRef {
        self.schema.clone().unwrap()
    }

    fn read(&self, _: View) -> BatchStream {
        stream::iter(self.batches.clone().into_iter().map(Ok).chain(self.failure.clone().map(Err))).boxed()
    }

    fn size(&self) -> Option<(u64, u64)> {
        let rows: usize = self.batches.iter().map(RecordBatch::num_rows).sum();
        Some((rows as u64, self.batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>() as u64))
    }
}

pub fn memory_store() -> Arc<dyn ObjectStore> {
    Arc::new(InMemory::new())
}

pub fn stored(store: &Arc<dyn ObjectStore>) -> File {
    File { name: "the.file".into(), location: Location::Stored(store.clone(), "the.file".into()) }
}

pub fn local(path: impl Into<std::path::PathBuf>) -> File {
    File { name: "the.file".into(), location: Location::Local(path.into()) }
}

pub async fn read_file(file: File, options: ReadOptions, rows: &mut Rows) -> Result<Vec<String>> {
    read_files(vec![file], options, jiff::tz::TimeZone::UTC, &mut RowErrors::new(Policy::Fail, None), rows).await
}

/// The rows of a file with this content, and the remarks on it.
pub async fn parse(content: impl Into<Vec<u8>>, format: ReadOptions) -> Result<(Rows, Vec<String>)> {
    let store = memory_store();
    store.put(&"the.file".into(), content.into().into()).await.unwrap();
    let mut rows = Rows::default();
    let remarks = read_file(stored(&store), format, &mut rows).await?;
    Ok((rows, remarks))
}

pub async fn render(source: Source, format: WriteOptions) -> Result<Vec<u8>> {
    let store = memory_store();
    stage_file(stored(&store), format, source).await?.commit().await?;
    Ok(store.get(&"the.file".into()).await.unwrap().bytes().await.unwrap().into())
}

pub async fn csv_dataset(content: &str) -> Source {
    parse(content, ReadOptions::new(Format::Csv)).await.unwrap().0.dataset().await
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, words: &str) -> Failure {
    let failure = outcome.err().unwrap_or_else(|| panic!("no failure, where one should say {words:?}"));
    assert!(failure.message.contains(words), "{:?} does not say {words:?}", failure.message);
    failure
}
