//! Parquet in and out.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int32Type, IntervalMonthDayNano, Schema};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::data_type::{FixedLenByteArrayType, Int96, Int96Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use phaseline_engine::{Format, ReadOptions, WriteOptions};
use phaseline_values::column::{native_type, with_native_type};

use crate::support::*;

async fn read(content: Vec<u8>) -> Rows {
    parse(content, ReadOptions::new(Format::Parquet)).await.unwrap().0
}

async fn round_trip(source: Source) -> Rows {
    read(render(source, WriteOptions::new(Format::Parquet)).await.unwrap()).await
}

#[tokio::test]
async fn values_survive_in_any_type() {
    let rows = Rows::columns(vec![
        ("amount", Arc::new(Decimal128Array::from(vec![Some(-1999), None]).with_precision_and_scale(38, 2).unwrap())),
        ("at", Arc::new(TimestampSecondArray::from(vec![0, 1_800_000_000]).with_timezone("UTC"))),
        ("time", Arc::new(Time32SecondArray::from(vec![0, 86_399]))),
        ("span", Arc::new(IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(1, -2, 3000); 2]))),
        ("took", Arc::new(DurationMicrosecondArray::from(vec![1, -5_000_000]))),
        ("bytes", Arc::new(BinaryArray::from(vec![&b"\0\xff"[..], b""]))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None]))),
        ("nothing", Arc::new(NullArray::new(2))),
    ]);
    assert_eq!(round_trip(rows.source()).await.shown(), rows.shown());
    assert_eq!(round_trip(Rows::numbers(0).source()).await.shown(), "n");
}

#[tokio::test]
async fn inferred_and_native_types_survive() {
    let typed = round_trip(csv_dataset("n,zip\n1,007\n").await).await.joined();
    assert_eq!([0, 1].map(|index| typed.column(index).data_type()), [&DataType::Int64, &DataType::Utf8]);

    let field = with_native_type(Field::new("ip", DataType::Utf8, true), "postgres", "inet");
    let rows = round_trip(Rows::of(RecordBatch::new_empty(Arc::new(Schema::new(vec![field])))).source()).await;
    assert_eq!(native_type(rows.schema.unwrap().field(0), "postgres"), Some("inet"));
}

#[tokio::test]
async fn only_columns_that_repeat_get_a_dictionary() {
    let columns = [("unique", 20_000), ("few", 3000)].into_iter().flat_map(|(name, kinds)| {
        let numbers = arrow::array::Int64Array::from_iter_values((0..20_000).map(|row| row % kinds));
        let texts = arrow::compute::cast(&numbers, &arrow::datatypes::DataType::Utf8).unwrap();
        [(format!("{name}.number"), Arc::new(numbers) as _), (format!("{name} text"), texts)]
    });
    let rows = Rows::of(RecordBatch::try_from_iter(columns).unwrap());
    let content = render(rows.source(), WriteOptions::new(Format::Parquet)).await.unwrap();
    let reader = SerializedFileReader::new(bytes::Bytes::from(content.clone())).unwrap();
    let chunks = reader.metadata().row_group(0).columns().iter();
    assert!(chunks.map(|chunk| chunk.dictionary_page_offset().is_some()).eq([false, false, true, true]));
    assert!(read(content).await.joined().columns() == rows.joined().columns());
}

#[tokio::test]
async fn row_groups_are_bounded() {
    let rows = Rows::numbers(300_000);
    let content = render(rows.source(), WriteOptions::new(Format::Parquet)).await.unwrap();
    assert_eq!(SerializedFileReader::new(bytes::Bytes::from(content.clone())).unwrap().num_row_groups(), 3);
    assert!(read(content).await.joined().columns() == rows.joined().columns());
}

#[tokio::test]
async fn reads_other_writers_codecs_and_layouts() {
    let rows = Rows::columns(vec![
        ("kind", Arc::new(["a", "b", "a"].into_iter().collect::<DictionaryArray<Int32Type>>())),
        ("large", Arc::new(LargeStringArray::from(vec!["x", "y", ""]))),
        ("view", Arc::new(StringViewArray::from(vec![Some("x"), None, Some("z")]))),
    ]);
    for codec in ["uncompressed", "snappy", "gzip(6)", "brotli(1)", "lz4_raw", "zstd(1)"] {
        let properties = WriterProperties::builder().set_compression(codec.parse::<Compression>().unwrap()).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.joined().schema(), Some(properties)).unwrap();
        writer.write(&rows.joined()).unwrap();
        let read = read(writer.into_inner().unwrap()).await;
        assert_eq!(read.shown(), "kind|large|view / a|x|x / b|y|NULL / a||z");
        assert!(read.joined().columns().iter().all(|column| column.data_type() == &DataType::Utf8));
    }
}

/// A file of one value, written below Arrow as other tools write it.
fn one_value<T: parquet::data_type::DataType>(column: &str, value: T::T) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message m {{ required {column}; }}")).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(&[value], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[tokio::test]
async fn other_writers_types_lose_nothing() {
    let legacy = |nanos, julian_day| one_value::<Int96Type>("int96 v", Int96::from(vec![nanos, 0, julian_day]));
    let fixed = |column, bytes: Vec<u8>| one_value::<FixedLenByteArrayType>(column, bytes.into());
    let cases = [
        (legacy(0, 5_373_484), "v / 9999-12-31 00:00:00"),
        (legacy(1, 2_440_588), "v / 1970-01-01 00:00:00.000000001"),
        (fixed("fixed_len_byte_array(12) v (INTERVAL)", [1, 2, 3000].map(u32::to_le_bytes).concat()), "v / P1M2DT3S"),
        (fixed("fixed_len_byte_array(16) v (UUID)", (0..16).collect()), "v / 00010203-0405-0607-0809-0a0b0c0d0e0f"),
    ];
    for (content, expected) in cases {
        assert_eq!(read(content).await.shown(), expected);
    }
}

#[tokio::test]
async fn refuses_what_cannot_be_parquet() {
    let whole = render(Rows::numbers(100).source(), WriteOptions::new(Format::Parquet)).await.unwrap();
    for content in [&b""[..], b"a,b\n1,2\n3,4\n", &whole[..whole.len() - 9]] {
        assert_fails(parse(content, ReadOptions::new(Format::Parquet)).await, "cannot read the.file as Parquet");
    }
    let twice = Rows::of(Rows::numbers(1).joined().project(&[0, 0]).unwrap());
    assert_fails(render(twice.source(), WriteOptions::new(Format::Parquet)).await, "two columns are named n");
}

#[tokio::test]
async fn a_large_stored_file_is_read_by_ranges() {
    // Two columns that are too large together to be held at once.
    let texts = |letter: &str| (0..20_000).map(|row| format!("{row}{}", letter.repeat(1000))).collect::<Vec<_>>();
    let rows =
        Rows::columns(["a", "b"].map(|name| (name, Arc::new(StringArray::from(texts(name))) as ArrayRef)).into());
    assert!(read(plainly_written(&rows.joined())).await.joined().columns() == rows.joined().columns());
}

fn plainly_written(batch: &RecordBatch) -> Vec<u8> {
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

#[tokio::test]
async fn what_would_exhaust_memory_or_the_stack_is_refused() {
    let options = || ReadOptions::new(Format::Parquet);
    // The first page's header follows the magic number: its kind, then its unpacked size.
    let mut huge_page = plainly_written(&Rows::numbers(100).joined());
    huge_page[7..12].copy_from_slice(b"\xfe\xff\xff\xff\x0f");
    huge_page[12] = 0;
    assert_fails(parse(huge_page, options()).await, "unpack to more than 512 MiB");

    // A footer whose schema is 100,000 groups, each with the next as its one child.
    let footer = [&b"\x29\xfc\xa0\x8d\x06"[..], &b"\x35\x00\x18\x01g\x15\x02\x00".repeat(100_000), b"\x00"].concat();
    let deep = [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    assert_fails(parse(deep, options()).await, "nested more than 50 levels");
}
