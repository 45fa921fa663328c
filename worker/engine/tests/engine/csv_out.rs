//! The options of a CSV file that is written.

use phaseline_engine::{Format, WriteOptions};

use crate::support::*;

#[tokio::test]
async fn only_numbers_take_the_decimal_separator() {
    let source = csv_dataset("n,version\n1.50,1.2.3\n-2,1.5\n").await;
    for (delimiter, header, expected) in
        [(b';', true, "n;version\n1,50;1.2.3\n-2;1.5\n"), (b',', false, "\"1,50\",1.2.3\n-2,1.5\n")]
    {
        let options = WriteOptions { delimiter, header, decimal_separator: ',', ..WriteOptions::new(Format::Csv) };
        assert_eq!(render(source.clone(), options).await.unwrap(), expected.as_bytes());
    }
}

async fn encoded(content: &str, label: &str) -> phaseline_values::Result<Vec<u8>> {
    let options = WriteOptions { encoding: Some(label.into()), ..WriteOptions::new(Format::Csv) };
    render(csv_dataset(content).await, options).await
}

#[tokio::test]
async fn text_is_encoded_exactly_or_not_at_all() {
    let cases: [(&str, &[u8]); 4] = [
        ("windows-1252", b"a\n\x80\n"),
        ("UTF-8-sig", b"\xef\xbb\xbfa\n\xe2\x82\xac\n"),
        ("utf-16", b"\xff\xfea\0\n\0\xac\x20\n\0"),
        ("utf-16be", b"\xfe\xff\0a\0\n\x20\xac\0\n"),
    ];
    for (label, expected) in cases {
        assert_eq!(encoded("a\n€\n", label).await.unwrap(), expected, "{label}");
    }
    for (label, character) in [("windows-1252", 'Ł'), ("latin1", '€'), ("ascii", 'é'), ("shift_jis", '¥')] {
        let content = format!("a,b\n{}x,y{character}\n", "x,y\n".repeat(9000));
        assert_fails(encoded(&content, label).await, &format!("row 9001: column b: {label} has no '{character}'"));
    }
    assert_fails(encoded("é\nx\n", "ascii").await, "the header, column é");
    assert_fails(encoded("a\nx\n", "ebcdic").await, "is not known");
}

#[tokio::test]
async fn a_lone_column_cannot_be_taken_for_two() {
    assert_eq!(encoded("tags\n\"a;b\"\n\"c|d\"\ne\n", "utf-8").await.unwrap(), b"tags\n\"a;b\"\n\"c|d\"\ne\n");
}

#[tokio::test]
async fn long_values_are_quoted_as_short_ones_are() {
    for text in ["x".to_owned(), "x".repeat(1000)] {
        let quoted = [",", ";", "\"\"", "\"\"\"\"y", "\n", "\r"].map(|special| format!("\"{text}{special}\"\n"));
        let content = format!("a\n{text}\n{}", quoted.concat());
        assert_eq!(encoded(&content, "utf-8").await.unwrap(), content.as_bytes());
    }
}
