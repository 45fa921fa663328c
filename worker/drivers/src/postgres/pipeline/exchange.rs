//! The extended protocol on a borrowed socket.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};
use fallible_iterator::FallibleIterator;
use phaseline_values::{Failure, FailureKind, Result};
use postgres_protocol::Oid;
use postgres_protocol::message::backend::{Message, RowDescriptionBody};
use postgres_protocol::message::frontend;
use tokio::io::AsyncWrite;

use crate::Observer;
use crate::pool::lock;
use crate::postgres::connect::Link;
use crate::postgres::errors::{self, Report};
use crate::postgres::socket::{Io, Socket};

const READ_BYTES: usize = 16 << 10;

/// Dropping it while answers are due closes the connection.
pub struct Exchange {
    socket: Socket,
    io: Option<Box<dyn Io>>,
    pub inbox: BytesMut,
    pub outbox: BytesMut,
    /// How many times the server has yet to say that it is ready.
    due: usize,
    pub in_transaction: bool,
    pub database: Arc<str>,
    pub observer: Option<Arc<dyn Observer>>,
    /// Without them, a refusal to describe a statement ends the open transaction.
    pub has_savepoints: bool,
}

#[derive(PartialEq)]
pub struct Column {
    pub name: String,
    pub oid: Oid,
    pub modifier: i32,
}

/// What the server makes of a statement's text.
#[derive(Default)]
pub struct Description {
    pub parameters: Vec<Oid>,
    pub columns: Option<Vec<Column>>,
}

pub fn malformed(error: io::Error) -> Failure {
    Failure::internal(format!("a message to or from the server is malformed: {error}"))
}

pub fn columns(body: &RowDescriptionBody) -> Result<Vec<Column>> {
    let fields = body.fields();
    let columns =
        fields.map(|it| Ok(Column { name: it.name().into(), oid: it.type_oid(), modifier: it.type_modifier() }));
    columns.collect().map_err(malformed)
}

impl Exchange {
    pub async fn open(link: &Link, database: &Arc<str>, in_transaction: bool) -> Result<Self> {
        let (io, inbox) = match link.socket.lend(false) {
            Some(lent) => lent,
            None => {
                let idle = link.client.check_connection().await;
                idle.map_err(|error| errors::in_statement(&error, database, "", 0))?;
                link.socket.lend(true).ok_or_else(|| errors::lost(database, Failure::connection("it is closed")))?
            }
        };
        let (socket, database, observer) = (link.socket.clone(), database.clone(), lock(&link.observer).clone());
        let (io, outbox) = (Some(io), BytesMut::new());
        Ok(Self { socket, io, inbox, outbox, due: 0, in_transaction, database, observer, has_savepoints: true })
    }

    /// After an error the server skips everything up to this.
    pub fn sync(&mut self) {
        frontend::sync(&mut self.outbox);
        self.due += 1;
    }

    pub fn query(&mut self, sql: &str) -> Result<()> {
        self.due += 1;
        frontend::query(sql, &mut self.outbox).map_err(malformed)
    }

    /// Sends what is waiting, and gives the next message. `None` once everything is answered.
    pub async fn next(&mut self) -> Result<Option<Message>> {
        while self.due > 0 {
            match Message::parse(&mut self.inbox).map_err(malformed)? {
                None => {
                    let moved = poll_fn(|context| self.poll_transfer(context)).await;
                    moved.map_err(|error| errors::lost(&self.database, Failure::connection(error.to_string())))?;
                }
                Some(Message::ReadyForQuery(ready)) => {
                    self.in_transaction = ready.status() != b'I';
                    self.due -= 1;
                }
                Some(Message::NoticeResponse(notice)) => {
                    let notice = Report::read(notice.fields()).map_err(malformed)?;
                    self.observer.iter().for_each(|observer| observer.log(notice.as_notice()));
                }
                Some(Message::ErrorResponse(error)) => {
                    let failure = Report::read(error.fields()).map_err(malformed)?.failure(&self.database, "", 0);
                    let has_verdict = failure.kind == FailureKind::Sql;
                    return if has_verdict { Ok(Some(Message::ErrorResponse(error))) } else { Err(failure) };
                }
                message => return Ok(message),
            }
        }
        Ok(None)
    }

    /// Reads while it writes, since the server stops reading when its answers pile up.
    fn poll_transfer(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut io = Pin::new(self.io.as_mut().ok_or(io::ErrorKind::NotConnected)?);
        while !self.outbox.is_empty()
            && let Poll::Ready(count) = io.as_mut().poll_write(context, &self.outbox)?
        {
            self.outbox.advance(Some(count).filter(|&count| count > 0).ok_or(io::ErrorKind::WriteZero)?);
        }
        let _ = io.as_mut().poll_flush(context)?;
        self.inbox.reserve(READ_BYTES);
        let read = tokio_util::io::poll_read_buf(io, context, &mut self.inbox)?;
        read.map(|count| if count > 0 { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) })
    }

    /// Parses a statement and runs nothing. Neither a refusal nor a lock outlasts this. Nothing else may be waiting.
    pub async fn describe(&mut self, sql: &str, types: &[Oid]) -> Result<Result<Description, Report>> {
        let guarded = self.in_transaction && self.has_savepoints;
        if guarded {
            self.query("SAVEPOINT phaseline_describe")?;
        }
        frontend::parse("", sql, types.iter().copied(), &mut self.outbox).map_err(malformed)?;
        frontend::describe(b'S', "", &mut self.outbox).map_err(malformed)?;
        self.sync();
        if guarded {
            self.query("ROLLBACK TO phaseline_describe;RELEASE phaseline_describe")?;
        }
        let mut outcome = Ok(Description::default());
        while let Some(message) = self.next().await? {
            match (message, &mut outcome) {
                (Message::ParameterDescription(body), Ok(description)) => {
                    description.parameters = body.parameters().collect().map_err(malformed)?;
                }
                (Message::RowDescription(body), Ok(description)) => description.columns = Some(columns(&body)?),
                (Message::ErrorResponse(error), Ok(_)) => {
                    outcome = Err(Report::read(error.fields()).map_err(malformed)?)
                }
                _ => {}
            }
        }
        Ok(outcome)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.socket.give_back(self.io.take().filter(|_| self.due == 0), self.inbox.split());
    }
}
