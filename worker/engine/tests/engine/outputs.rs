//! A published file appears whole or not at all.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::StringArray;
use futures::StreamExt;
use phaseline_engine::{Format, WriteOptions, stage_file};
use phaseline_values::Failure;

use crate::support::*;

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn a_local_file_changes_only_at_the_commit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/deep/out.csv");
    let stage = |rows: Rows| stage_file(local(&path), WriteOptions::new(Format::Csv), rows.source());

    let staged = stage(Rows::numbers(2)).await.unwrap();
    assert_eq!((staged.rows(), path.exists()), (2, false));
    staged.commit().await.unwrap();

    drop(stage(Rows::numbers(3)).await.unwrap());
    let failure = Failure::connection("lost").transient();
    let failing = Rows { failure: Some(failure.clone()), ..Rows::numbers(20_000) };
    for format in [WriteOptions::new(Format::Csv), WriteOptions::new(Format::Parquet)] {
        assert_eq!(stage_file(local(&path), format, failing.source()).await.err().as_ref(), Some(&failure));
    }
    assert_eq!(fs::read_to_string(&path).unwrap(), "n\n0\n1\n");
    assert_eq!(names_in(path.parent().unwrap()), ["out.csv"]);
    assert_fails(stage_file(local(folder.path()), WriteOptions::new(Format::Csv), failing.source()).await, "directory");
}

#[cfg(unix)]
#[tokio::test]
async fn links_and_permissions_stay() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let [link, real, other] = ["link.csv", "real.csv", "other"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let publish = async |count| {
        stage_file(local(&link), WriteOptions::new(Format::Csv), Rows::numbers(count).source())
            .await
            .unwrap()
            .commit()
            .await
            .unwrap();
    };
    symlink("real.csv", &link).unwrap();
    fs::write(&other, "").unwrap();
    publish(0).await;
    assert_eq!(mode(&real), mode(&other));

    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    publish(1).await;
    assert!(link.is_symlink());
    assert_eq!((fs::read_to_string(&real).unwrap().as_str(), mode(&real)), ("n\n0\n", 0o640));
}

#[tokio::test]
async fn a_stored_file_is_invisible_until_the_commit() {
    let store = memory_store();
    let long = "x".repeat(17 << 20);
    let rows = Rows::columns(vec![("s", Arc::new(StringArray::from(vec![long.as_str()])))]);
    let staged = stage_file(stored(&store), WriteOptions::new(Format::Csv), rows.source()).await.unwrap();
    assert_eq!(store.list(None).count().await, 0);
    staged.commit().await.unwrap();
    assert_eq!(store.list(None).next().await.unwrap().unwrap().size, long.len() as u64 + 3);
}

#[tokio::test]
async fn a_write_that_is_dropped_midway_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let batch = Rows::numbers(8000).joined();
    let long = Rows { batches: vec![batch.clone(); 100_000], ..Rows::of(batch) };
    let writing =
        tokio::spawn(stage_file(local(folder.path().join("out.csv")), WriteOptions::new(Format::Csv), long.source()));
    let has_begun = || fs::read_dir(&folder).unwrap().any(|entry| entry.unwrap().metadata().unwrap().len() > 0);
    while !has_begun() && !writing.is_finished() {
        tokio::task::yield_now().await;
    }
    writing.abort();
    assert!(writing.await.is_err_and(|error| error.is_cancelled()));
    assert!(names_in(folder.path()).is_empty());
}
