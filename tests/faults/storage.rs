//! A worker that is paused on its way to replacing a file in a bucket.

use super::tools::Mishap::Paused;
use super::tools::{SHORT_LEASE, Scene, Side, Wire, attempts, cases};
use crate::harness::Bucket;

/// The request that is held has left the worker, so only the store can still refuse it.
fn a_paused_worker_does_not_replace_a_newer_file(old: &[(&str, &str)], rows: u32, request: [&str; 2]) {
    let (bucket, mut scene) = (Bucket::with(old), Scene::start(&[SHORT_LEASE]));
    let wire = Wire::before(&bucket.endpoint);
    scene.cluster.connect("lake", &bucket.url.replace(&bucket.endpoint, &wire.url));
    let publish =
        |sql: &str| format!("transform: [{{sql: \"{sql}\"}}]\npublish: [{{connection: lake, file: out.csv}}]");
    let victim = scene.add_relayed_worker();
    let hold = wire.hold(Side::Request, &request);
    let id = scene.cluster.submit(&publish(&format!("SELECT repeat('x', 4000) AS s FROM generate_series(1, {rows})")));
    hold.caught();
    scene.strike(&victim, Paused);
    assert!(old.iter().all(|(name, text)| bucket.read(name) == *text) && bucket.names().len() == old.len());

    scene.add_worker();
    let report = scene.cluster.wait(&id);
    assert_eq!((report.state(), attempts(&report, "publish_1")), ("succeeded", 2));
    let newer = scene.cluster.submit(&publish("SELECT 'newer' AS s"));
    assert_eq!(scene.cluster.wait(&newer).state(), "succeeded");
    hold.pass();
    scene.revive(&victim);
    assert!(bucket.read("out.csv") == "s\nnewer\n");
}

const OLD: &[(&str, &str)] = &[("out.csv", "old")];

cases! { a_paused_worker_does_not_replace_a_newer_file:
    before_the_lease_is_checked(OLD, 1, ["HEAD ", "out.csv"]);
    creating_a_small_file(&[], 1, ["PUT ", "out.csv"]);
    replacing_a_small_file(OLD, 1, ["PUT ", "out.csv"]);
    creating_a_large_file(&[], 4500, ["POST ", "out.csv?uploadId="]);
    replacing_a_large_file(OLD, 4500, ["POST ", "out.csv?uploadId="]);
}
