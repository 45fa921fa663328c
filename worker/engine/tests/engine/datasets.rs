//! Datasets in the object store.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use futures::StreamExt;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt};
use phaseline_engine::{DatasetWriter, Format, ReadOptions, open_dataset};
use phaseline_values::{FailureKind, Result, View};

use crate::support::*;

async fn write(store: &Arc<dyn ObjectStore>, results: &[&Rows]) -> Result<Option<u64>> {
    let mut writer = DatasetWriter::new(store.clone(), "set".into());
    for rows in results {
        rows.write_to(&mut writer).await?;
    }
    writer.finish().await
}

async fn read(store: &Arc<dyn ObjectStore>) -> Result<Rows> {
    Rows::read_from(&open_dataset(store.clone(), "set".into()).await?, View::Typed).await
}

#[tokio::test]
async fn keeps_the_last_result_in_order_with_few_objects() {
    let large = Rows::numbers(3_000_000);
    for (count, objects) in [(0, 1), (3, 1), (50_000, 2), (3_000_000, 4)] {
        let (store, rows) = (memory_store(), Rows::numbers(count));
        assert_eq!(write(&store, &[&large, &rows]).await.unwrap(), Some(count as u64));
        assert_eq!(store.list(None).count().await, objects);
        assert!(read(&store).await.unwrap().joined() == rows.joined());
        assert_eq!(open_dataset(store, "set".into()).await.unwrap().size().unwrap().0, count as u64);
    }
}

#[tokio::test]
async fn no_result_is_no_dataset() {
    let store = memory_store();
    assert_eq!(write(&store, &[]).await.unwrap(), None);
    assert!(!assert_fails(read(&store).await, "PHASELINE_DATA_URL").transient);
}

#[tokio::test]
async fn types_hold_for_the_whole_dataset() {
    let dataset = csv_dataset(&format!("a,b\n{}2,x\n", "1,1\n".repeat(50_000))).await;
    for (view, types) in
        [(View::Typed, [DataType::Int64, DataType::Utf8]), (View::Spelled, [DataType::Utf8, DataType::Utf8])]
    {
        let batch = Rows::read_from(&dataset, view).await.unwrap().joined();
        assert_eq!(batch.num_rows(), 50_001);
        assert!(batch.columns().iter().map(|column| column.data_type()).eq(&types));
    }
}

#[tokio::test]
async fn columns_of_one_name_stay_apart() {
    let text = |value: &str| Arc::new(StringArray::from(vec![value])) as ArrayRef;
    let dataset = Rows::columns(vec![("a", text("x")), ("a", text("y"))]).dataset().await;
    assert_eq!(Rows::read_from(&dataset, View::Typed).await.unwrap().shown(), "a|a / x|y");
}

#[tokio::test]
async fn damage_and_newer_formats_are_refused() {
    type Edit = fn(Vec<u8>) -> Vec<u8>;
    let cases: [(&str, Edit, &str); 4] = [
        ("manifest.json", |_| br#"{"version": 2, "other": 1}"#.into(), "format version 2"),
        ("manifest.json", |json| [br#"{"zipped": true,"#, &json[1..]].concat(), "zipped"),
        ("part-000000.arrows", |part| part[..part.len() / 2].into(), "damaged"),
        ("part-000000.arrows", |part| part[..part.len() - 8].into(), "damaged"),
    ];
    for (name, edit, words) in cases {
        let (store, path) = (memory_store(), format!("set/{name}").into());
        write(&store, &[&Rows::numbers(50_000)]).await.unwrap();
        let content = store.get(&path).await.unwrap().bytes().await.unwrap();
        store.put(&path, edit(content.into()).into()).await.unwrap();
        assert!(!assert_fails(read(&store).await, words).transient);
    }
}

#[tokio::test]
async fn a_failing_store_is_worth_another_try() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("set"), "in the way").unwrap();
    let store: Arc<dyn ObjectStore> = Arc::new(LocalFileSystem::new_with_prefix(&folder).unwrap());
    let failure = assert_fails(write(&store, &[&Rows::numbers(50_000)]).await, "cannot write a dataset");
    assert!(failure.transient && failure.kind == FailureKind::Connection);
}

#[tokio::test]
async fn a_column_that_is_text_for_a_few_values_is_remarked_on() {
    let content = format!("v,name,zip\nN/A,a,01234\n{}", "5,b,12345\n".repeat(30_000));
    let mut writer = DatasetWriter::new(memory_store(), "set".into());
    parse(content, ReadOptions::new(Format::Csv)).await.unwrap().0.write_to(&mut writer).await.unwrap();
    let [remark] = &writer.remarks().await.unwrap()[..] else { panic!("not one remark") };
    assert!(
        remark.contains("\"v\" is text") && remark.contains("30000 of its 30001 values are numbers: row 1 has \"N/A\"")
    );
    assert_eq!(writer.finish().await.unwrap(), Some(30_001));
}
