//! Synapse's code path on SQL Server, behind a proxy that records all that the driver sends.

use std::io;
use std::sync::{Arc, Mutex};

use phaseline_spec::plan::Access::{Read, Transaction};
use phaseline_spec::plan::OnRowError::{Discard, Route};
use phaseline_spec::plan::WriteMode::{Append, Replace, Upsert};
use phaseline_spec::plan::WriteTable;
use phaseline_spec::sql::Dialect;
use phaseline_values::row_errors::{Policy, RowErrors};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{in_new_database, server_url};
use crate::harness::{BINDINGS, Db, Try, assert_says, target};
use crate::per_row::{Step, numbers, temporary};
use crate::rows::csv;

/// What a dedicated SQL pool lacks, by Microsoft's lists, and the receipt table.
#[rustfmt::skip]
const LACKS: &[&str] = &[
    "save tran", "transaction phaseline", "primary key", "unique", "foreign", "applock", "tablock",
    "lock_timeout", "@@spid", "@@rowcount", "output ", "merge ", "),(", "create index", "offset ", "select top 1 @",
    "object_definition", "database_default", "[_phaseline]",
];
const DEFINITIONS: [&str; 4] = ["create table", "alter table", "drop table", "truncate "];
const TABLE_OPTIONS: &str = " WITH (DISTRIBUTION = ROUND_ROBIN, HEAP)";
const BATCH: u8 = 1;
const CALL: u8 = 3;

/// Each request in lower case, and whether a transaction was open.
type Record = Arc<Mutex<Vec<(String, bool)>>>;

/// Synapse's own ways to make a table, in SQL Server's.
fn portable(batch: &str) -> String {
    let batch = batch.replace(TABLE_OPTIONS, "");
    let copy = batch.split_once("CREATE TABLE ").and_then(|(head, rest)| Some((head, rest.split_once(" AS SELECT ")?)));
    match copy {
        Some((head, (table, query))) => {
            format!("{head}SELECT {}", query.replacen("FROM ", &format!("INTO {table} FROM "), 1))
        }
        None => batch,
    }
}

async fn relay(client: TcpStream, record: Record) -> io::Result<()> {
    let url = server_url();
    let server = TcpStream::connect((url.host_str().unwrap(), url.port().unwrap_or(1433))).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut answers, mut to_server)) = (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut answers, &mut to_client).await });
    let (mut header, mut in_transaction) = ([0; 8], false);
    loop {
        requests.read_exact(&mut header).await?;
        let mut body = vec![0; usize::from(u16::from_be_bytes([header[2], header[3]])) - header.len()];
        requests.read_exact(&mut body).await?;
        if [BATCH, CALL].contains(&header[0]) {
            let text = String::from_utf8_lossy(&body).replace('\0', "");
            if text.contains(TABLE_OPTIONS) {
                let units = body.split_off(body[0].into());
                let batch: String = units.iter().step_by(2).map(|&ascii| char::from(ascii)).collect();
                body.extend(portable(&batch).encode_utf16().flat_map(u16::to_le_bytes));
                header[2..4].copy_from_slice(&(8 + body.len() as u16).to_be_bytes());
            }
            let text = text.to_lowercase();
            let (begins, ends) =
                (text.contains("begin transaction"), text.contains("commit") || text.contains("rollback"));
            record.lock().unwrap().push((text, in_transaction));
            in_transaction = (in_transaction || begins) && !ends;
        }
        to_server.write_all(&[&header[..], &body].concat()).await?;
    }
}

async fn each_kind_of_work(db: &Db) {
    let rows = async || db.result(Read, "SELECT * FROM t ORDER BY id").await.unwrap().text();
    let upsert = WriteTable { key: vec!["id".into()], add_columns: true, ..target("t", Upsert) };
    assert_eq!(db.publish(&upsert, &csv("id,s", &["1,a"])).await, Ok(true));
    db.publish(&target("t", Append), &numbers("id", 40, 40)).await.unwrap();
    assert_eq!(db.sql("SELECT count(*) FROM t").await, "41");
    db.publish(&target("t", Replace), &csv("id,s", &["1,a", "2,b"])).await.unwrap();
    db.publish(&upsert, &csv("id,s,n", &["2,c,5", "3,d,6"])).await.unwrap();
    assert_eq!(rows().await, "1|a|NULL,2|c|5,3|d|6");

    let (mut work, mut lenient) = (db.open(Transaction, &Try::new()).await.unwrap(), target("t", Replace));
    assert_says(work.no_receipt().unwrap(), &["cannot keep receipts"]);
    lenient.row_errors.on_error = Discard;
    let (source, mut errors) = (csv("id", &["4", "x", "5"]), RowErrors::new(Policy::Discard, None));
    work.write_table(&lenient, &source, &BINDINGS, &mut errors).await.unwrap();
    work.commit("").await.unwrap();
    db.step(Transaction, "DELETE FROM t; SELECT absent FROM t").await.unwrap_err();
    assert_eq!(rows().await, "4|NULL|NULL,5|NULL|NULL");

    let sql = "UPDATE t SET n = ?id? WHERE id = ?id?; SELECT sum(n) AS total FROM t";
    let (step, ids) = (Step::new(db, Transaction, sql), csv("id", &["4", "5"]));
    assert_eq!(step.run(db, &ids).await.unwrap().output.text(), "4|4|1,5|9|1");
    assert_says(step.on_error(Route).failure(db, &ids).await, &["no savepoints"]);
    for access in [Read, Transaction] {
        let joined = "SELECT sum(t.n) FROM t JOIN @pipelinedata() p ON p.id = t.id";
        assert_eq!(temporary::run(db, access, joined, csv("id", &["5"])).await.unwrap().0.text(), "5");
    }
}

#[tokio::test]
async fn sends_nothing_that_synapse_lacks() {
    let (listener, record) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Record::default());
    let (address, shared) = (listener.local_addr().unwrap(), record.clone());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, shared.clone()));
        }
    });
    in_new_database(async |db| {
        let url = url::Url::parse(&db.url).unwrap();
        let (user, password) = (url.username(), url.password().unwrap());
        let url = format!("synapse://{user}:{password}@{address}{}?encrypt=false", url.path());
        each_kind_of_work(&Db::other(url, Dialect::Synapse)).await;
    })
    .await;
    let record = record.lock().unwrap();
    assert!(record.iter().any(|(text, in_transaction)| *in_transaction && text.contains("insert into")));
    for (text, in_transaction) in record.iter() {
        assert_eq!(LACKS.iter().find(|lacked| text.contains(**lacked)), None, "{text}");
        let mut outside_only = DEFINITIONS.iter().chain(&["begin transaction"]);
        assert!(!in_transaction || !outside_only.any(|words| text.contains(words)), "in a transaction: {text}");
    }
}
