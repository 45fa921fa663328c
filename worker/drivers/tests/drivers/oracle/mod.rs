//! Oracle: what holds with no server. The feature `test-oracle` adds the tests that need one.

#[cfg(feature = "test-oracle")]
pub mod server;

use phaseline_spec::plan::Access;
use phaseline_values::{Effect, FailureKind};
use tokio::net::TcpListener;

use crate::harness::{Try, assert_says, databases};

#[tokio::test]
async fn a_missing_client_is_named_and_not_retried() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("oracle://etl:hush@{}/sales", listener.local_addr().unwrap());
    let (databases, attempt) = (databases(false), Try::new());
    let mut reached = false;
    let failure = tokio::select! {
        opened = databases.open(&url, Access::Transaction, attempt.for_driver()) => opened.err().unwrap(),
        () = async { loop { reached |= listener.accept().await.is_ok() } } => unreachable!(),
    };
    assert_eq!((failure.kind, failure.effect), (FailureKind::Connection, Effect::None));
    assert!(!failure.message.contains("hush"), "{failure}");
    // Only a machine that has the client gets as far as the listener, which hangs up.
    if reached {
        assert_says(&failure, &["the Oracle service \"sales\"", "ORA-"]);
    } else {
        assert!(!failure.transient);
        assert_says(&failure, &["the Oracle service \"sales\"", "Install Oracle Instant Client", "LD_LIBRARY_PATH"]);
    }
}
