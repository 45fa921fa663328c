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
        header: Some(header),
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
        ("\"a;b\"\nx\n".into(), "a;b / x"),
        ("id;name\n1;Zoë\n".into(), clean),
        ("id\tname\n1\tZoë\n".into(), clean),
        ("\"id\"|\"name\"\n1|\"Zoë\"\n".into(), clean),
        ("\"sep=;\";\nid;name\n1;Zoë\n".into(), clean),
        ("id,name\n1,Zoë,\n".into(), clean),
        (",id,name\n,1,Zoë\n".into(), clean),
        ("id,name\r\r\n1,Zoë\r\r\n".into(), clean),
        ("id,name\r\n1,Zoë\r\n\x1a".into(), clean),
        (["id,name\n1,Zoë".as_bytes(), &[0; 600_000]].concat(), clean),
    ];
    for (content, expected) in cases {
        assert_eq!(parse(content, ReadOptions::new(Format::Csv)).await.unwrap().0.shown(), expected);
    }
}

#[tokio::test]
async fn finds_the_delimiter() {
    let cases = [
        ("a;b\n1,5;2,5\n3,5;4,5\n", "a|b / 1,5|2,5 / 3,5|4,5"),
        ("a;net, EUR\nx;1,5\n", "a|net, EUR / x|1,5"),
        ("Sales, May\na;b\n1,5;2\n2,5;3\n", "a|b / 1,5|2 / 2,5|3"),
        ("amount\n1,5\n2\n-2,25\n", "amount / 1,5 / 2 / -2,25"),
        ("name\nBob\nDoe, Jane\nAl\n", "name / Bob / Doe, Jane / Al"),
        ("tags\na;b\nc\n", "tags / a;b / c"),
        ("last,first\tn\nDoe,Jane\t1\n", "last,first|n / Doe,Jane|1"),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", "id|tags / 1|a;b;c / 2|d;e;f"),
        ("a,b,c,d;e\nx,2,3,y;z\nx,4,5,y;z\n", "a|b|c|d;e / x|2|3|y;z / x|4|5|y;z"),
        ("a;\nx;\n", "a / x"),
        ("Total;a;b\nx;1;2\nTotal;;12\n", "Total|a|b / x|1|2 / Total|NULL|12"),
    ];
    for (content, expected) in cases {
        assert_eq!(parse(content, ReadOptions::new(Format::Csv)).await.unwrap().0.shown(), expected, "{content:?}");
    }
}

#[tokio::test]
async fn skips_a_title_and_says_so() {
    let titles = [
        "Sales\n",
        "Sales,\n,\n",
        "\nSales\nMay 2027\n\n",
        "\"Best\" sellers\n",
        "Sales, May, all shops, net\n",
        "Sales, May\n\n",
        "# Exported: 2027-01-02\n# Source: shop, till\n",
        "Account:,Main\nDate:,2027-01-02\n\n",
    ];
    let tables = [("id,name\n1,x\n2,y\n", "id|name / 1|x / 2|y"), ("a,n,c\nx,1,z\n", "a|n|c / x|1|z")];
    let others = [
        ("Staff\na,b,c\nx,y,z\n", "a|b|c / x|y|z"),
        ("Staff\n\na,b\nx,y\n", "a|b / x|y"),
        ("Sales\nshop,2026,2027\nx,1,2\n", "shop|2026|2027 / x|1|2"),
        ("Sales,,\nid,a,b\n1,,\n2,,\n", "id|a|b / 1|NULL|NULL / 2|NULL|NULL"),
        ("Sales of May\n\nn\n1\n2\n", "n / 1 / 2"),
    ];
    let titled = titles.iter().flat_map(|title| tables.map(|(table, shown)| (format!("{title}{table}"), shown)));
    for (content, expected) in titled.chain(others.map(|(content, shown)| (content.to_owned(), shown))) {
        let (rows, remarks) = parse(content.clone(), ReadOptions::new(Format::Csv)).await.expect(&content);
        assert_eq!(rows.shown(), expected, "{content:?}");
        assert!(remarks[0].contains("title line"), "{remarks:?}");
    }
}

#[tokio::test]
async fn skips_the_rows_that_it_is_told_to() {
    let long = format!("n\n{}end,of,file\n", "1\n".repeat(20_000));
    let cases = [
        ("An \"odd,\n\"title\r\nk;v\nx;y\n", Some(2), 0, "k|v / x|y".to_owned()),
        ("Sales\n\nn\n1\n", Some(0), 0, "Sales / n / 1".to_owned()),
        ("name\nDoe, Jane\nRoe, Al\n", Some(0), 0, "name / Doe, Jane / Roe, Al".to_owned()),
        ("k,v\n1,x\n\nTotal\n\"2\" rows\n\n", None, 2, "k|v / 1|x".to_owned()),
        (&long, None, 1, format!("n{}", " / 1".repeat(20_000))),
    ];
    for (content, skip_rows, skip_footer, expected) in cases {
        let mut options = ReadOptions::new(Format::Csv);
        options.layout = Layout { skip_rows, skip_footer, ..options.layout };
        assert_eq!(parse(content, options).await.unwrap().0.shown(), expected);
    }
}

#[tokio::test]
async fn decodes_the_named_encoding() {
    let named = |label: &str| ReadOptions { encoding: Some(label.into()), ..ReadOptions::new(Format::Csv) };
    let cases = [
        (b"a\nZo\xeb\n".to_vec(), "cp1252"),
        (utf16("a\nZoë\n", u16::to_be_bytes), "UTF-16BE"),
        ("\u{feff}a\nZoë\n".into(), "latin1"),
    ];
    for (content, label) in cases {
        assert_eq!(parse(content, named(label)).await.unwrap().0.shown(), "a / Zoë");
    }
    assert_fails(parse(b"a\nx\n\x81\n", named("shift_jis")).await, "line 3: the bytes are not Shift_JIS");
    assert_fails(parse("a\n", named("ebcdic")).await, "encoding");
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
        ("k,v\n1,\"x\n2,\"y\"\n".into(), "line 3:", "starts on line 2"),
        ("k,v\n1,x\n2,y,z\n3,w\n".into(), "line 3:", "The row reads: 2,y,z"),
        ("k,v\n1,x\nTotal\nPrinted today\n".into(), "line 3:", "`skip_footer: 2`"),
        ("a,b;c\nx,y;z\n".into(), "line 1:", "`delimiter: \";\"`"),
        ("name\nDoe, Jane\nRoe, Al\n".into(), "line 2:", "`skip_rows: 1`"),
        ("k,v\nx,y,z\np,q,r\n".into(), "line 2:", "`skip_rows: 1`"),
        ("k,v\n1,x,2\n2,y,3\n".into(), "line 2:", "`skip_rows`"),
        ("a,b,c\nx,y\n1,2\n".into(), "line 2:", "`skip_rows"),
        ("k,v\nx,1\n\na,b,c\n1,2,3\n4,5,6\n7,8,9\n".into(), "line 4:", "`skip_rows: 3`"),
        ("Sales\n\nn\n1\n2\n".into(), "line 3:", "`skip_rows: 2`"),
        ("name,,\nBob,a,b\nAl,c,d\n".into(), "line 2:", "`skip_rows: 1`"),
        ("# of items,price\nnone,free\n1,2\n3,4\n".into(), "line 2:", "`skip_rows: 0`"),
        ("What is your age,n\n\nBob,NA\nAl,1\nEd,2\n".into(), "line 3:", "`skip_rows: 0`"),
        ("id,name\n1,a;b\n2,c;d\n3,e;f,g\n".into(), "line 4:", "3 fields"),
        ("<!DOCTYPE html>\n<p>Sign in".into(), "line 1:", "HTML"),
        ("[\n  {\"a\": 1}\n]".into(), "line 1:", "`format: json`"),
        (b"PK\x03\x04\x14\0".into(), "line 1:", "`format: xlsx`"),
        (b"\x89PNG\0\0\0\x0dIHDR".into(), "line 1:", "binary"),
        (b"\xff\xfe\0\0k\0\0\0".into(), "line 1:", "UTF-32"),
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
