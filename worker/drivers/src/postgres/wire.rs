//! Sends text as psql does, and reads the answers in flat memory.

use std::pin::pin;

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use tokio_postgres::{Client, Error, SimpleQueryMessage, SimpleQueryStream};

use crate::driver::Executed;

const COPY_CHUNK: usize = 64 << 10;

/// What the server has said to one message, also when that ends in an error.
#[derive(Default)]
pub struct Answer {
    /// How many of its statements succeeded.
    pub completed: usize,
    pub last: Executed,
    pub rows: Vec<Vec<String>>,
    keep_rows: bool,
}

impl Answer {
    pub fn keeping_rows() -> Self {
        Self { keep_rows: true, ..Self::default() }
    }

    /// The server runs the statements of one message in order, and skips those after an error.
    pub async fn to(&mut self, client: &Client, statements: &str) -> Result<(), Error> {
        self.read(client.simple_query_raw(statements).await?).await
    }

    pub async fn read(&mut self, messages: SimpleQueryStream) -> Result<(), Error> {
        let mut messages = pin!(messages);
        let mut had_result = false;
        while let Some(message) = messages.try_next().await? {
            match message {
                SimpleQueryMessage::RowDescription(_) => had_result = true,
                SimpleQueryMessage::Row(row) if self.keep_rows => {
                    let text = |index| row.try_get(index).map(|text| text.unwrap_or_default().to_owned());
                    self.rows.push((0..row.len()).map(text).collect::<Result<_, _>>()?);
                }
                SimpleQueryMessage::CommandComplete(rows) => {
                    self.completed += 1;
                    self.last = Executed { rows, had_result: std::mem::take(&mut had_result) };
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// With `standard_conforming_strings` off, the server could see several statements in this text.
pub fn may_split(sql: &str) -> bool {
    sql.contains('\\') && sql.contains(';')
}

/// Runs exactly one statement.
pub async fn execute(client: &Client, sql: &str) -> Result<Executed, Error> {
    if may_split(sql) {
        // The extended protocol refuses a second statement.
        return Ok(Executed { rows: client.execute_typed(sql, &[]).await?, had_result: false });
    }
    let mut answer = Answer::default();
    answer.to(client, sql).await?;
    Ok(answer.last)
}

pub async fn copy_in(client: &Client, sql: &str, data: &str) -> Result<Executed, Error> {
    let mut sink = pin!(client.copy_in(sql).await?);
    for chunk in data.as_bytes().chunks(COPY_CHUNK) {
        sink.feed(Bytes::copy_from_slice(chunk)).await?;
    }
    Ok(Executed { rows: sink.finish().await?, had_result: false })
}

pub async fn copy_out(client: &Client, sql: &str) -> Result<Executed, Error> {
    let rows = client.copy_out(sql).await?.try_fold(0, |rows, _| async move { Ok(rows + 1) }).await?;
    Ok(Executed { rows, had_result: true })
}
