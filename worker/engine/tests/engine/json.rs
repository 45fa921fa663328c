//! JSON Lines in and out.

use phaseline_engine::{Format, ReadOptions, WriteOptions};
use phaseline_values::View;
use phaseline_values::column::type_name;

use crate::support::*;

async fn dataset(content: impl Into<Vec<u8>>) -> Source {
    parse(content, ReadOptions::new(Format::JsonLines)).await.unwrap().0.dataset().await
}

async fn written(source: Source) -> String {
    String::from_utf8(render(source, WriteOptions::new(Format::JsonLines)).await.unwrap()).unwrap()
}

#[tokio::test]
async fn a_column_has_the_type_of_its_values_and_is_written_back_the_same() {
    let cases = [
        (["9007199254740993", "-0"], "bigint"),
        (["12345678901234567.89", "1.5"], "decimal(19,2)"),
        (["1e5", "2"], "bigint"),
        (["1e300", "0.5"], "double"),
        (["true", "null"], "boolean"),
        (["\"7\"", "\"é\\n\\\"\""], "text"),
        (["\"7\"", "\"8\""], "text"),
        (["\"2027-01-31\"", "null"], "date"),
        (["\"2027-01-31T10:00:00Z\"", "null"], "timestamptz(6)"),
        (["{\"a\": [1.10]}", "\"x\""], "json"),
        (["null", "null"], "text"),
    ];
    for (values, expected) in cases {
        let content = values.map(|value| format!("{{\"c\":{value}}}\n")).concat();
        let source = dataset(content.clone()).await;
        assert_eq!(type_name(source.schema(View::Typed).field(0)), expected, "{content}");
        Rows::read_from(&source, View::Typed).await.unwrap();
        assert_eq!(written(source).await, content);
    }
}

#[tokio::test]
async fn the_last_row_can_add_a_column_and_a_mix_is_text() {
    let content = "{\"a\":1}\n".repeat(50_000) + r#"{"z":true,"\u0061":"N/A"}"#;
    let (rows, remarks) = parse(content, ReadOptions::new(Format::JsonLines)).await.unwrap();
    let shown = rows.shown();
    assert!(shown.starts_with("a|z / 1|NULL") && shown.ends_with("1|NULL / N/A|true"));
    assert!(remarks[0].contains("a number on line 1 and a string on line 50001"), "{remarks:?}");
}

#[tokio::test]
async fn files_read_the_same_however_they_were_saved() {
    let clean = "{\"a\":\"é\"}\n{}\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [clean.replace('\n', "\r\n"), clean.replace('\n', "\r"), clean.replace('\n', " \n\n\u{feff}")];
    for content in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(parse(content, ReadOptions::new(Format::JsonLines)).await.unwrap().0.shown(), "a / é / NULL");
    }
}

#[tokio::test]
async fn a_bad_line_is_named() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let wide = format!("{{{}\"a\":1}}", (0..16_384).map(|key| format!("\"{key}\":1,")).collect::<String>());
    let cases: [(&[u8], &str); 9] = [
        (b"[1]", "the line is not a JSON object"),
        (b"{\"a\":1,\"a\":null}", "the object has the key \"a\" twice"),
        (b"{\"a\":1", "the JSON is not valid at character 6: the object is not closed"),
        (b"{\"a\":1} x", "the JSON is not valid at character 9: trailing characters"),
        (b"{\"a\":\"\xe9\"}", "the bytes are not UTF-8"),
        (br#"{"a":"\ud800"}"#, "\"a\" has a \\u escape"),
        (deep.as_bytes(), "\"a\" is nested more than 128"),
        (wide.as_bytes(), "the file has more than 16384"),
        (&vec![b' '; 65 << 20], "the line is longer than 64 MiB"),
    ];
    for (line, words) in cases {
        assert_fails(
            parse([b"{\"a\":1}\r\n\r\n", line].concat(), ReadOptions::new(Format::JsonLines)).await,
            &format!("line 3: {words}"),
        );
    }
    assert_fails(parse("\n", ReadOptions::new(Format::JsonLines)).await, "is empty");
    let missing = read_file(stored(&memory_store()), ReadOptions::new(Format::JsonLines), &mut Rows::default()).await;
    assert_fails(missing, "not in the dataset store; coordinators and workers must all share one PHASELINE_DATA_URL");
}

#[tokio::test]
async fn csv_values_are_written_as_their_types() {
    let source = csv_dataset("n,b,code\n-.50,TRUE,007\n").await;
    assert_eq!(written(source).await, "{\"n\":-0.50,\"b\":true,\"code\":\"007\"}\n");
}
