//! PostgreSQL in Redshift's place, behind a proxy that records all that the driver sends.

use std::io;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use phaseline_spec::sql::Dialect;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::Db;
use crate::proxy::{listen_for, to_server};

/// What Redshift lacks, by AWS's lists of unsupported features, types and functions, and what came after PostgreSQL 8.0.
#[rustfmt::skip]
const LACKS: &[&str] = &[
    // Statements and clauses.
    "stdin", "savepoint", "release ", "rollback to", "discard", "unlisten", "close all", "deallocate all",
    "set transaction", "set constraints", "reset role", "on conflict", "on commit", "returning", " mode", "for update",
    "create index", "create unique", "lateral", "ordinality", "is distinct from", "is not distinct from", "(like ",
    "select;", "select from", "pg_temp", "operator(",
    // Functions.
    "advisory", "_is_visible", "txid_", "to_regclass", "format_type", "unnest(", "array[", "array_agg", "string_agg",
    "generate_series", "pg_my_temp_schema", "_privilege(", "clock_timestamp", "encode(", "decode(", "format(",
    // Settings.
    "lock_timeout", "synchronous_commit", "client_connection_check", "standard_conforming", "row_security",
    "intervalstyle", "bytea_output", "transaction_isolation", "transaction_read_only",
    // Catalogs, and the receipt table.
    "pg_range", "pg_enum", "pg_inherits", "pg_roles", "pg_locks", "relispartition", "_phaseline",
    // Types.
    " text", "bytea", "uuid", " json,", " json)", "jsonb", "serial", "regclass", "regtype",
];

/// Query, Parse, Bind, Describe, Execute, Sync, Terminate, and a password.
const MESSAGES: &[u8] = b"QPBDESXp";

#[derive(Default)]
struct Record {
    statements: Vec<String>,
    other_messages: Vec<char>,
    logins: usize,
}

pub struct Redshift {
    pub db: Db,
    record: Arc<Mutex<Record>>,
}

impl Deref for Redshift {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

impl Redshift {
    pub async fn new() -> Self {
        let mut db = Db::postgres().await;
        db.sql(include_str!("stand_in.sql")).await;
        let (listener, record) = (listen_for(&mut db).await, Arc::<Mutex<Record>>::default());
        db.url = format!("redshift:{}", db.url.split_once(':').unwrap().1);
        db.dialect = Dialect::Redshift;
        let shared = record.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, shared.clone()));
            }
        });
        Self { db, record }
    }

    /// Each statement that was parsed, without its label.
    pub fn statements(&self) -> Vec<String> {
        let bare = |text: &String| text.split_once("*/ ").map_or(&**text, |(_, rest)| rest).to_owned();
        self.record.lock().unwrap().statements.iter().map(bare).collect()
    }

    pub fn logins(&self) -> usize {
        self.record.lock().unwrap().logins
    }

    /// `scripted` are the things on the list that the test's own scripts hold.
    #[track_caller]
    pub fn assert_sent_nothing_it_lacks(&self, scripted: &[&str]) {
        assert_eq!(self.record.lock().unwrap().other_messages, [' '; 0]);
        assert!(!self.statements().is_empty(), "nothing was recorded");
        for statement in self.statements() {
            // What stands in quotes is data or a name.
            let code = statement.to_lowercase().split('\'').step_by(2).collect::<Vec<_>>().join("'");
            let lacked = LACKS.iter().find(|lacked| code.contains(**lacked) && !scripted.contains(lacked));
            assert_eq!(lacked, None, "in {statement:.300}");
            assert!(statement.len() <= 16_000_000);
        }
    }
}

async fn relay(client: TcpStream, record: Arc<Mutex<Record>>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.into_split(), to_server().await?.into_split());
    let up = async {
        // The first message has no tag.
        let mut tag = None;
        loop {
            let length = from_client.read_u32().await?;
            let mut body = vec![0; length as usize - 4];
            from_client.read_exact(&mut body).await?;
            record.lock().unwrap().note(tag, &body);
            to_server.write_all(&[tag.as_slice(), &length.to_be_bytes(), &body].concat()).await?;
            tag = Some(from_client.read_u8().await?);
        }
    };
    tokio::select! {
        ended = up => ended,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => ended.map(drop),
    }
}

impl Record {
    fn note(&mut self, tag: Option<u8>, body: &[u8]) {
        let string = |index| String::from_utf8_lossy(body.split(|&byte| byte == 0).nth(index).unwrap()).into_owned();
        match tag {
            None => self.logins += usize::from(body.starts_with(&[0, 3])),
            Some(b'Q') => self.statements.push(string(0)),
            Some(b'P') => self.statements.push(string(1)),
            Some(tag) => self.other_messages.extend((!MESSAGES.contains(&tag)).then_some(char::from(tag))),
        }
    }
}

/// Runs each of these shared tests on Redshift's code path. In brackets: what its own scripts hold that Redshift lacks.
macro_rules! on_redshift {
    ($($test:ident $([$($scripted:literal),*])?),* $(,)?) => {
        mod as_redshift {$(
            #[tokio::test]
            async fn $test() {
                let redshift = $crate::redshift::Redshift::new().await;
                super::$test(&redshift).await;
                redshift.assert_sent_nothing_it_lacks(&[$($($scripted),*)?]);
            }
        )*}
    };
}
pub(crate) use on_redshift;
