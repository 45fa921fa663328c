//! Against a real server, each test in a database of its own.

mod load;
mod query;
mod round_trip;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream};
use jiff::tz::TimeZone;
use phaseline_values::text::Texts;
use phaseline_values::{BatchSink, BatchStream, convert};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::Error;
use crate::postgres::connect::Link;
use crate::postgres::url::{Address, Product};

async fn connect(address: &Address) -> Link {
    crate::postgres::connect::connect(address, "the test server").await.unwrap()
}

async fn in_new_database(setup: &str, test: impl AsyncFnOnce(&Link)) {
    let url = std::env::var("PHASELINE_TEST_POSTGRES_URL").expect("tests/run sets PHASELINE_TEST_POSTGRES_URL");
    let mut address = Address::parse(url.split_once(':').unwrap().1, Product::PostgreSQL).unwrap();
    let (admin, name) = (connect(&address).await, format!("data_{}", uuid::Uuid::new_v4().simple()));
    admin.client.batch_execute(&format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'")).await.unwrap();
    address.config.dbname(&name);
    let link = connect(&address).await;
    let run = async {
        link.client.batch_execute(setup).await.unwrap();
        test(&link).await;
    };
    let outcome = std::panic::AssertUnwindSafe(run).catch_unwind().await;
    admin.client.batch_execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await.unwrap();
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// The rows as the server itself writes them, in the form of [`Rows::text`].
async fn server_text(client: &Client, sql: &str) -> String {
    let messages = client.simple_query(sql).await.unwrap();
    let rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|index| row.get(index).unwrap_or("NULL"))),
        _ => None,
    });
    rows.map(|row| row.collect::<Vec<_>>().join("|")).collect::<Vec<_>>().join("\n")
}

#[derive(Default)]
struct Rows {
    schema: Option<SchemaRef>,
    batches: Vec<RecordBatch>,
}

#[async_trait]
impl BatchSink for Rows {
    async fn start(&mut self, schema: SchemaRef) -> phaseline_values::Result<()> {
        *self = Self { schema: Some(schema), batches: Vec::new() };
        Ok(())
    }

    async fn write(&mut self, batch: RecordBatch) -> phaseline_values::Result<()> {
        assert_eq!(Some(batch.schema()), self.schema);
        self.batches.push(batch);
        Ok(())
    }
}

impl Rows {
    async fn read(link: &Link, sql: &str) -> Result<Self, Error> {
        let mut rows = Self::default();
        super::query(link, &"db".into(), sql, &mut rows).await?;
        Ok(rows)
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        for batch in &self.batches {
            let columns: Vec<_> = batch.columns().iter().map(|array| Texts::new(array).unwrap()).collect();
            for row in 0..batch.num_rows() {
                let value = |texts: &Texts| {
                    let mut out = Vec::new();
                    if texts.write(row, &mut out).unwrap() { String::from_utf8(out).unwrap() } else { "NULL".into() }
                };
                lines.push(columns.iter().map(value).collect::<Vec<_>>().join("|"));
            }
        }
        lines.join("\n")
    }

    fn stream(&self) -> BatchStream {
        stream::iter(self.batches.clone()).map(Ok).boxed()
    }
}

/// Describes, converts and loads, as publishing does.
async fn publish(client: &Client, table: &str, batches: BatchStream) -> Result<u64, Error> {
    let columns = super::describe(client, table).await?.unwrap();
    super::load(client, table, columns.clone(), convert::to_schema(batches, columns, TimeZone::UTC)).await
}

fn message(error: &Error) -> String {
    match error {
        Error::Server(error) => {
            let error = error.as_db_error().unwrap();
            format!("{} ({})", error.message(), error.where_().unwrap_or_default())
        }
        Error::Other(failure) => failure.message.clone(),
    }
}
