//! CSV as people save it, and as we write it.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use phaseline_engine::{Format, Layout, ReadOptions, WriteOptions};
use phaseline_values::FailureKind;

use crate::support::*;

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

fn format(delimiter: u8, header: bool, columns: Option<&[&str]>, null_values: &[&str]) -> ReadOptions {
    let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
    let mut options = ReadOptions::new(Format::Csv);
    options.layout = Layout {
        delimiter: Some(delimiter),
        header,
        columns: columns.map(owned),
        null_values: owned(null_values),
        ..options.layout
    };
    options
}

#[tokio::test]
async fn reads_files_as_people_save_them() {
    let clean = "id|name / 1|Zoë";
    let cases: Vec<(Vec<u8>, &str)> = vec![
        ("id,name\n1,Zoë\n".into(), clean),
        ("id,name\r\n1,Zoë\r\n".into(), clean),
        ("id,name\r1,Zoë\r".into(), clean),
        ("id,name\n1,Zoë".into(), clean),
        ("\u{feff}\"id\",\"name\"\n\"1\",\"Zoë\"".into(), clean),
        (utf16("\u{feff}id,name\r\n1,Zoë\r\n", u16::to_le_bytes), clean),
        (utf16("\u{feff}id,name\n1,Zoë", u16::to_be_bytes), clean),
        ("sep=;\r\nid;name\r\n1;Zoë\r\n".into(), clean),
        ("\n id ,name \n\n,\n  \n1, \"Zoë\" \n\n".into(), clean),
        ("id,name,\n1,Zoë,\n".into(), clean),
        ("id, name\n1, Zoë\n".into(), clean),
        ("a,b\n\"\",\n,NULL\n".into(), "a|b / |NULL / NULL|NULL"),
        ("a,b\n\"x,\"\"y\"\"\r\nz\",5\" disk\n x , y\n".into(), "a|b / x,\"y\"\r\nz|5\" disk /  x | y"),
        (",a,a,a_2\n1,2,3,4\n".into(), "column_1|a|a_3|a_2 / 1|2|3|4"),
        ("a,b".into(), "a|b"),
        ("\"a;b\"\nx;y\n".into(), "a;b / x;y"),
    ];
    for (content, expected) in cases {
        assert_eq!(parse(content, ReadOptions::new(Format::Csv)).await.unwrap().0.shown(), expected);
    }
}

#[tokio::test]
async fn follows_its_options() {
    let cases = [
        ("a;b\n1,5;2\n", format(b';', true, None, &[]), "a|b / 1,5|2"),
        ("a\tb\n\t2\n", format(b'\t', true, None, &[]), "a|b / NULL|2"),
        ("1,2\n", format(b',', false, None, &[]), "column_1|column_2 / 1|2"),
        ("1,2\n", format(b',', false, Some(&["x", "y"]), &[]), "x|y / 1|2"),
        ("a,b\n1,2\n", format(b',', true, Some(&["x", "y"]), &[]), "x|y / 1|2"),
        ("", format(b',', false, Some(&["x"]), &[]), "x"),
        ("a,b,c\nNA,\"NA\",\n", format(b',', true, None, &["NA"]), "a|b|c / NULL|NA|NULL"),
    ];
    for (content, format, expected) in cases {
        assert_eq!(parse(content, format).await.unwrap().0.shown(), expected);
    }
    assert_fails(parse("a,b\n", format(b',', true, Some(&["x"]), &[])).await, "2 fields but `columns` has 1");
}

#[tokio::test]
async fn remarks_on_what_it_skipped_or_named() {
    let (_, remarks) = parse("a,a\n1,2\n\n,\n", ReadOptions::new(Format::Csv)).await.unwrap();
    assert_eq!(remarks, ["the.file: column 2 repeats a, and is read as a_2", "the.file: skipped 2 empty rows"]);
}

#[tokio::test]
async fn names_the_line_and_the_cause() {
    let far = |last: &[u8]| [b"a,b\r\n", "1,\"x\ny\"\r\n".repeat(100_000).as_bytes(), last].concat();
    let cases: Vec<(Vec<u8>, &str, &str)> = vec![
        ("k,v\n1,x\n2,y\n3,y,z\n".into(), "line 4:", "3 fields"),
        ("k,v\r\r1\r".into(), "line 3:", "1 field "),
        ("sep=;\nk;v\n1\n".into(), "line 3:", "1 field "),
        ("k,v\n1,\"x\n2,y\n".into(), "line 2:", "never closed"),
        ("k,v\n1,\"x\"y\n".into(), "line 2:", "after a closing quote"),
        ("k;v\n1;2\n".into(), "line 1:", "`delimiter: \";\"`"),
        ("k\tv\n1\t2\n".into(), "line 1:", "`delimiter: \"\\t\"`"),
        ("\"k\";\"v\"\n".into(), "line 1:", "`delimiter: \";\"`"),
        ("Sales\nk,v\n".into(), "line 2:", "title"),
        ("Sales,\n,\nk,v\n".into(), "line 3:", "title"),
        (b"k,v\n1,Zo\xeb\n".into(), "line 2:", "encoding"),
        (b"k,v\n1,Zo\xc3".into(), "line 2:", "encoding"),
        (utf16("k,v\n", u16::to_le_bytes), "line 1:", "encoding"),
        ([utf16("\u{feff}k\n", u16::to_le_bytes), vec![0, 0xd8, b'\n', 0]].concat(), "line 2:", "encoding"),
        (far(b"1,2,3"), "line 200002:", "3 fields"),
        (far(b"1,\xff"), "line 200002:", "encoding"),
        ("a,".repeat(20_000).into(), "line 1:", "16384 columns"),
        ([b"a\n\"".to_vec(), vec![b'x'; 65 << 20]].concat(), "line 2:", "64 MiB"),
        ("\n\n".into(), "the.file", "is empty"),
    ];
    for (content, place, cause) in cases {
        let failure = assert_fails(parse(content, ReadOptions::new(Format::Csv)).await, cause);
        assert!(failure.message.contains(place) && failure.kind == FailureKind::Data, "{failure}");
    }
}

#[tokio::test]
async fn refuses_what_is_not_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        (local(folder.path().join("none.csv")), "the.file: it does not exist"),
        (stored(&memory_store()), "the.file: it is not in the dataset store"),
        (local(folder.path()), "directory"),
    ];
    for (file, words) in cases {
        assert!(
            !assert_fails(read_file(file, ReadOptions::new(Format::Csv), &mut Rows::default()).await, words).transient
        );
    }
}

#[tokio::test]
async fn writes_what_it_read() {
    let files =
        ["id,s\n1,\"\"\n2,\n3,NULL\n4,\"a,\"\"b\"\"\nc\"\n", "zip,v\n00123,1.10\n2,1.5\n", "\"a;b\"\n\" \"\n", "a\n"];
    for content in files {
        assert_eq!(
            String::from_utf8(render(csv_dataset(content).await, WriteOptions::new(Format::Csv)).await.unwrap())
                .unwrap(),
            content
        );
    }
}

#[tokio::test]
async fn any_text_survives_a_round_trip_across_chunks() {
    const PIECES: &[&str] =
        &["a", "plain text of some length", ",", ";", "\"", "\n", "\r", "\r\n", " ", "\t", "é", "😀"];
    for (seed, delimiter) in [(1, b','), (2, b';'), (3, b'\t')] {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut column = |nullable: bool| -> ArrayRef {
            let values = (0..20_000).map(|row| {
                let length = if row == 777 { 100_000 } else { random.usize(0..6) };
                let text: String = (0..length).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
                (!nullable || random.u8(..5) > 0).then_some(text)
            });
            Arc::new(values.collect::<StringArray>())
        };
        let rows = Rows::columns(vec![("a", column(true)), ("b", column(false)), ("c", column(true))]);
        let content =
            render(rows.source(), WriteOptions { delimiter, ..WriteOptions::new(Format::Csv) }).await.unwrap();
        let as_utf16 = utf16(&format!("\u{feff}{}", str::from_utf8(&content).unwrap()), u16::to_le_bytes);
        for content in [content, as_utf16] {
            let (read, _) = parse(content, format(delimiter, true, None, &[])).await.unwrap();
            assert!(read.joined().columns() == rows.joined().columns(), "seed {seed}");
        }
    }
}
