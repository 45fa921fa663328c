//! Shows a source of rows to DataFusion as a streamed table.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use phaseline_values::{BatchSource, BatchStream, Failure, View, column};
use tokio::runtime::Handle;

use super::errors::carried;
use super::names::Names;
use super::serial::SerialExec;
use crate::columns::{conform, distinct_names, plain_type, to_inferred};

#[derive(Clone)]
pub(super) struct Table {
    source: Arc<dyn BatchSource>,
    /// Positions in the source.
    columns: Vec<usize>,
    /// Those columns as DataFusion sees them: with no metadata, which it would copy to values of other types.
    schema: SchemaRef,
    caller: Handle,
}

impl Table {
    pub fn new(source: Arc<dyn BatchSource>, names: &Names, timezone: &str, caller: Handle) -> Self {
        let typed = source.schema(View::Typed);
        let distinct = distinct_names(typed.fields().iter().map(|field| field.name().as_str()));
        let fields = typed.fields().iter().zip(distinct).map(|(field, name)| {
            let data_type = match plain_type(field.data_type()) {
                // Days and hours are taken in the column's zone, so that must be the job's.
                DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(unit, Some(timezone.into())),
                // Like a bare NULL, it then suits any use.
                _ if column::is_untyped(field) => DataType::Null,
                other => other,
            };
            Field::new(names.internal(&name), data_type, true)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self { source, columns: (0..typed.fields().len()).collect(), schema, caller }
    }

    pub fn original(&self, index: usize) -> FieldRef {
        let field = self.source.schema(View::Typed).fields()[index].clone();
        let name = self.schema.field(index).name();
        let is_numbered_repeat = name.to_lowercase() != field.name().to_lowercase();
        if is_numbered_repeat { Arc::new(Field::clone(&field).with_name(name)) } else { field }
    }

    /// Reads the written view, so that only the columns in use are converted.
    fn read(&self) -> Result<BatchStream> {
        let typed = Arc::new(self.source.schema(View::Typed).project(&self.columns)?);
        let is_typed = self.source.schema(View::Written).project(&self.columns)? == *typed;
        let columns = self.columns.clone();
        let project =
            move |batch: RecordBatch| batch.project(&columns).map_err(|error| Failure::internal(error.to_string()));
        let spelled = self.source.read(View::Written).map(move |batch| project(batch?)).boxed();
        Ok(if is_typed { spelled } else { to_inferred(spelled, typed) })
    }

    fn read_on_caller(self) -> SendableRecordBatchStream {
        let mut receiver = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let (sender, caller) = (receiver.tx(), self.caller.clone());
        let reading = async move {
            let mut batches = self.read()?;
            while let Some(batch) = batches.try_next().await.map_err(carried)? {
                if sender.send(Ok(conform(&batch, &self.schema).map_err(carried)?)).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        receiver.spawn_on(reading, &caller);
        receiver.build()
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("columns", &self.columns).finish_non_exhaustive()
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.unwrap_or(&self.columns).to_vec();
        let schema = Arc::new(self.schema.project(&columns)?);
        let mut statistics = Statistics::new_unknown(&schema);
        if let Some((rows, bytes)) = self.source.size() {
            statistics.num_rows = Precision::Inexact(rows as usize);
            statistics.total_byte_size =
                Precision::Inexact(bytes as usize / self.columns.len().max(1) * columns.len().max(1));
        }
        let projected = Arc::new(Self { columns, schema: schema.clone(), ..self.clone() });
        let scan = StreamingTableExec::try_new(schema, vec![projected], None, [], false, limit)?;
        Ok(Arc::new(SerialExec::new(Arc::new(scan), Some(Arc::new(statistics)))))
    }
}

impl PartitionStream for Table {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        // Nothing is read until it is asked for.
        let batches = stream::iter([self.clone()]).flat_map(Self::read_on_caller);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
