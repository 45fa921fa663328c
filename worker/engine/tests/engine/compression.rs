//! The bytes of a file on their way in and out: compression, and downloads.

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use object_store::{ObjectStore, ObjectStoreExt};
use phaseline_engine::{Compression, Format, ReadOptions, WriteOptions, read_files};
use phaseline_values::row_errors::{Policy, RowErrors};
use phaseline_values::{BatchSink, Result};

use crate::support::*;

const BOTH: [Compression; 2] = [Compression::Gzip, Compression::Zstd];

fn packed(content: &[u8], compression: Compression) -> Vec<u8> {
    if compression == Compression::Zstd {
        return zstd::encode_all(content, 3).unwrap();
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_format_is_packed_and_unpacked_and_a_damaged_stream_fails() {
    let rows = Rows::numbers(9000);
    for format in [Format::Csv, Format::Json, Format::JsonLines, Format::Parquet, Format::Xlsx] {
        for compression in BOTH {
            let options = WriteOptions { compression: Some(compression), ..WriteOptions::new(format) };
            let mut content = render(rows.source(), options).await.unwrap();
            let read = async |content: &[u8]| parse(content, ReadOptions::new(format)).await;
            assert!(read(&content).await.unwrap().0.shown() == rows.shown(), "{format:?} {compression:?}");
            for length in [6, content.len() / 2, content.len() - 1] {
                assert_fails(read(&content[..length]).await, "cut short or damaged");
            }
            *content.last_mut().unwrap() ^= 1;
            assert_fails(read(&content).await, "cut short or damaged");
        }
    }
}

#[tokio::test]
async fn members_are_joined_and_a_long_file_is_checked_to_its_end() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..2_000_000).map(|_| random.alphanumeric()).collect();
    for compression in BOTH {
        let content = ["a\nx\n", &noise, "\ny\n"].map(|part| packed(part.as_bytes(), compression)).concat();
        let (rows, _) = parse(content.clone(), ReadOptions::new(Format::Csv)).await.unwrap();
        assert!(rows.shown() == format!("a / x / {noise} / y"));
        assert_fails(parse(&content[..content.len() - 2], ReadOptions::new(Format::Csv)).await, "cut short or damaged");
    }
}

#[tokio::test]
async fn a_bomb_is_refused_before_its_first_row() {
    let bomb = packed(&b"1\n".repeat(2 << 20), Compression::Zstd).repeat(1000);
    let (store, mut rows) = (memory_store(), Rows::default());
    store.put(&"the.file".into(), bomb.into()).await.unwrap();
    assert_fails(read_file(stored(&store), ReadOptions::new(Format::Csv), &mut rows).await, "500 times its size");
    assert!(rows.schema.is_none());

    let huge_window = b"\x28\xb5\x2f\xfd\x00\xa0\x01\x00\x00";
    assert_fails(parse(*huge_window, ReadOptions::new(Format::Csv)).await, "its window is over 128 MiB");
}

/// Puts a new version of the file when the rows start.
struct Replacer(Arc<dyn ObjectStore>, Vec<u8>);

#[async_trait]
impl BatchSink for Replacer {
    async fn start(&mut self, _: SchemaRef) -> Result<()> {
        self.0.put(&"the.file".into(), self.1.clone().into()).await.unwrap();
        Ok(())
    }

    async fn write(&mut self, _: RecordBatch) -> Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_stored_file_that_is_replaced_midway_fails() {
    let content = format!("{}\n", "x".repeat(10_000)).repeat(5000).into_bytes();
    let store = memory_store();
    store.put(&"the.file".into(), content.clone().into()).await.unwrap();
    let (mut errors, mut sink) = (RowErrors::new(Policy::Fail, None), Replacer(store.clone(), content));
    let options = ReadOptions::new(Format::Csv);
    let outcome = read_files(vec![stored(&store)], options, jiff::tz::TimeZone::UTC, &mut errors, &mut sink).await;
    assert!(assert_fails(outcome, "replaced while it was being read").transient);
}
