//! JSON and JSON Lines in and out.

use jiff::tz::TimeZone;
use object_store::ObjectStoreExt;
use phaseline_engine::{Format, ReadOptions, WriteOptions, read_files};
use phaseline_values::View;
use phaseline_values::column::type_name;
use phaseline_values::row_errors::{Policy, RowErrors};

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
async fn rows_are_found_in_every_layout() {
    let layouts = [
        r#"[{"a":1},{"a":2}]"#,
        "\u{feff}[\r\n  {\r\n    \"a\": 1\r\n  },\r\n  {\r\n    \"a\": 2\r\n  }\r\n]\r\n",
        "{\"a\":1}\n{\"a\":2}",
        r#"{"a":1} {"a":2}"#,
        "{\"a\":1}\n{\n \"a\": 2\n}\n",
        "[{\"a\":1}]\n[]\n[{\"a\":2}]",
    ];
    for format in [Format::Json, Format::JsonLines] {
        for content in layouts {
            assert_eq!(parse(content, ReadOptions::new(format)).await.unwrap().0.shown(), "a / 1 / 2", "{content}");
        }
    }
    let pretty = "[{\"a\": [\r\n  \"x \\\" \\\\\",\r\n  1.10\r\n]}]";
    assert_eq!(parse(pretty, ReadOptions::new(Format::Json)).await.unwrap().0.shown(), r#"a / ["x \" \\",1.10]"#);
    let legacy = ReadOptions { encoding: Some("windows-1252".into()), ..ReadOptions::new(Format::Json) };
    assert_eq!(parse(*b"[{\"a\":\"\xe9\"}]", legacy).await.unwrap().0.shown(), "a / é");
}

#[tokio::test]
async fn a_wrapper_is_opened_only_if_nothing_is_lost() {
    let cases = [
        (Format::Json, r#"{"data": [{"a":1},{"a":2}]}"#, "a / 1 / 2", "the rows are the objects in \"data\""),
        (Format::Json, r#"{"data": [{"a":1}], "id": 7}"#, r#"data|id / [{"a":1}]|7"#, "is one object, and so one row"),
        (Format::Json, r#"{"data": [1]}"#, "data / [1]", ""),
        (Format::Json, r#"{"data": [{}]} {"data": []}"#, "data / [{}] / []", ""),
        (Format::JsonLines, r#"{"data": [{"a":1}]}"#, r#"data / [{"a":1}]"#, ""),
    ];
    for (format, content, expected, remark) in cases {
        let (rows, remarks) = parse(content, ReadOptions::new(format)).await.unwrap();
        assert_eq!(rows.shown(), expected);
        assert!(remarks.concat().contains(remark) && remarks.is_empty() == remark.is_empty(), "{remarks:?}");
    }
}

#[tokio::test]
async fn an_array_is_written_an_object_to_a_line_and_may_be_empty() {
    let write = async |count| render(Rows::numbers(count).source(), WriteOptions::new(Format::Json)).await.unwrap();
    assert_eq!(write(2).await, b"[\n{\"n\":0},\n{\"n\":1}\n]\n");
    let options = ReadOptions { schema: vec![("n".into(), "bigint".into())], ..ReadOptions::new(Format::Json) };
    for count in [0, 100_000] {
        let (rows, _) = parse(write(count).await, options.clone()).await.unwrap();
        assert!(rows.joined().columns() == Rows::numbers(count).joined().columns());
    }
}

#[tokio::test]
async fn a_row_may_be_cut_anywhere_by_a_read() {
    let row = r#"{"n":-1.5e+3,"s":"é\ud83d\ude00","b":false}"#;
    for (open, between, close) in [("[", " , ", "]"), ("", "\r\n", "")] {
        for cut in 0..row.len() + 4 {
            let content = format!("{open}{}{row}{between}{row}{close}", " ".repeat((256 << 10) - cut));
            let (rows, _) = parse(content, ReadOptions::new(Format::Json)).await.unwrap();
            assert_eq!(rows.shown(), "n|s|b / -1.5e+3|é😀|false / -1.5e+3|é😀|false");
        }
    }
}

#[tokio::test]
async fn a_fault_is_named_with_its_place_and_cause() {
    let far = format!("[{}{{\"a\":x}}]", "{\"é\":1},".repeat(50_000));
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let wide = format!("{{{}\"a\":1}}", (0..20_000).map(|key| format!("\"{key}\":1,")).collect::<String>());
    let long = format!("{{\"a\":\"{}\"}}", "x".repeat(65 << 20));
    let cases: [(&[u8], &str); 19] = [
        (b"[{\"a\":1},\r\n]", "line 2: the JSON is not valid: JSON allows no trailing comma"),
        (b"[\n{\"a\":[1,]}]", "line 2, column 9: the JSON is not valid: JSON allows no trailing comma"),
        (b"{\"a\":1,}", "no trailing comma"),
        (b"// rows\n[]", "no comments"),
        (b"[{\"a\":1} /* x */]", "no comments"),
        (b"[{'a':1}]", "no single quotes"),
        (b"[{a:1}]", "a key needs double quotes"),
        (b"[{\"a\":NaN}]", "no NaN or Infinity"),
        (b"[{\"a\":-Infinity}]", "no NaN or Infinity"),
        (b"[{\"a\":1}", "it ends before all its brackets"),
        (b"{\"data\":[{\"a\":1}]", "it ends before all its brackets"),
        (b"[1]", "a row must be a JSON object"),
        (b" \n", "the file is empty"),
        (b"[{}]", "have no keys"),
        (b"{\"a\":1}\n{\"a\":\"\xe9\"}", "line 2, column 7: the bytes are not UTF-8"),
        (far.as_bytes(), "line 1, column 400007"),
        (deep.as_bytes(), "\"a\" is nested more than 128"),
        (wide.as_bytes(), "the file has more than 16384"),
        (long.as_bytes(), "the row is longer than 64 MiB"),
    ];
    for (content, words) in cases {
        assert_fails(parse(content, ReadOptions::new(Format::Json)).await, words);
    }
    let missing = read_file(stored(&memory_store()), ReadOptions::new(Format::JsonLines), &mut Rows::default()).await;
    assert_fails(missing, "not in the dataset store; coordinators and workers must all share one PHASELINE_DATA_URL");
}

#[tokio::test]
async fn a_bad_line_is_a_row_error_and_spares_its_neighbours() {
    let options = ReadOptions::new(Format::JsonLines);
    for line in ["[1]", r#"{"z":1,"z":null}"#, r#"{"z":"#, r#"{"z":["#, r#"{"z":1} x"#, r#"{"z":"\ud800"}"#, "oops"] {
        let content = format!("{{\"a\":1}}\r\n\r\n{line}\r\n{{\"a\":2}}\r\n{line}");
        let failure = assert_fails(parse(content.clone(), options.clone()).await, "the.file, line 3");
        assert!(failure.message.ends_with(line), "{failure}");

        let (store, mut rows) = (memory_store(), Rows::default());
        store.put(&"the.file".into(), content.into()).await.unwrap();
        let mut errors = RowErrors::new(Policy::Discard, None);
        read_files(vec![stored(&store)], options.clone(), TimeZone::UTC, &mut errors, &mut rows).await.unwrap();
        assert_eq!(rows.shown(), "a / 1 / 2", "{line}");
    }
}

#[tokio::test]
async fn csv_values_are_written_as_their_types() {
    let source = csv_dataset("n,b,code\n-.50,TRUE,007\n").await;
    assert_eq!(written(source).await, "{\"n\":-0.50,\"b\":true,\"code\":\"007\"}\n");
}

#[tokio::test]
async fn rows_in_picks_the_array() {
    let options = ReadOptions { rows_in: Some("data.users".into()), ..ReadOptions::new(Format::Json) };
    let files = [
        r#"{"n": 2, "data": {"x": [{}], "users": [{"a":1}, {"a":2}]}, "next": null}"#,
        r#"{"data.users": [{"a":1}]} {"data": {"users": []}} {"data": {"users": [{"a":2}]}}"#,
        r#"[{"data": [{"users": [{"a":1}]}, {"users": [{"a":2}]}]}]"#,
    ];
    for content in files {
        let (rows, remarks) = parse(content, options.clone()).await.unwrap();
        assert_eq!((&*rows.shown(), remarks), ("a / 1 / 2", vec![]));
    }
    for (content, words) in [
        (r#"{"error": 1}"#, r#"has the keys ["error"]"#),
        (r#"{"data": null}"#, "this is no object"),
        (r#"{"data": {"users": {}}}"#, "takes an array"),
        (r#"{"data": {"users": [{"a":1}]}"#, "it ends before"),
        (r#"{"data": {"users": []},}"#, "no trailing comma"),
    ] {
        assert_fails(parse(content, options.clone()).await, words);
    }
    let (_, remarks) = parse(files[0], ReadOptions::new(Format::Json)).await.unwrap();
    assert!(remarks[0].contains("set `rows_in: data.users`"), "{remarks:?}");
}

#[tokio::test]
async fn keys_are_named_as_a_header_s_cells_are() {
    let (rows, remarks) = parse(r#"[{"":3,"id":1,"ID":2}]"#, ReadOptions::new(Format::Json)).await.unwrap();
    assert_eq!(rows.shown(), parse(",id,ID\n3,1,2", ReadOptions::new(Format::Csv)).await.unwrap().0.shown());
    assert_eq!(remarks, ["the.file: column 1 has no name, and is read as column_1"]);
}
