//! Values that could be taken for something else, and what is said about them.

use arrow::datatypes::{DataType, Field, TimeUnit};
use phaseline_engine::{Format, ReadOptions, WriteOptions};
use phaseline_values::column::{Content, type_name, with_content};
use phaseline_values::{Result, View};
use rust_xlsxwriter::Workbook;

use crate::ingest::{read_all, typed};
use crate::notations::loaded;
use crate::support::*;

/// The last column's type and its values in a text file, as in `bigint: 1|2`, and the remarks.
async fn last_column(content: &str, options: ReadOptions) -> Result<(String, String)> {
    let (rows, remarks) = parse(content, options).await?;
    let source = rows.dataset().await;
    Rows::read_from(&source, View::Typed).await?;
    let spelled = Rows::read_from(&source, View::Spelled).await?.joined();
    let last = spelled.num_columns() - 1;
    let shown = Rows::of(spelled.project(&[last]).unwrap()).shown();
    let values: Vec<_> = shown.split(" / ").skip(1).collect();
    Ok((format!("{}: {}", type_name(source.schema(View::Typed).field(last)), values.join("|")), remarks.join("\n")))
}

async fn as_csv(source: Source) -> String {
    String::from_utf8(render(source, WriteOptions::new(Format::Csv)).await.unwrap()).unwrap()
}

fn fields<const N: usize>(types: [DataType; N]) -> Vec<Field> {
    types.into_iter().map(|data_type| Field::new("c", data_type, true)).collect()
}

#[tokio::test]
async fn a_column_is_respelled_only_as_its_file_allows_and_with_a_remark() {
    let cases = [
        ("a,c\n1.50,\"1,2\"\n2.25,3\n", "text: 1,2|3", "may be a list"),
        ("a;c\n9.99;38,40\n1;42\n", "text: 38,40|42", "may be a list"),
        ("a;c\n1,5;1,234,567\n", "text: 1,234,567", "may be a list"),
        ("a,c\n1.5,\"101,102\"\n2,\"103,104,105\"\n", "text: 101,102|103,104,105", "may be a list"),
        ("a,c\n1,100 200\n2,300 400\n", "text: 100 200|300 400", "may be a list"),
        ("a;c\n1;159 962\n2;42\n", "bigint: 159962|42", "is 159962"),
        ("a;c\n1,5;100 200\n", "bigint: 100200", "is 100200"),
        ("a,c\n1,\"1,234,567\"\n2,\"103,104,105\"\n", "bigint: 1234567|103104105", "is 1234567"),
        ("a,c\n1,\"1,234\"\n2,\"103,104,105\"\n", "bigint: 1234|103104105", "is 1234"),
        ("a;c\n1.10;1.234,50\n", "decimal(6,2): 1234.50", "is 1234.50"),
        (
            "a;c\n1,50;52.520\n",
            "bigint: 52520",
            "column \"c\" is read as numbers: \"52.520\" (the.file, line 2) is 52520",
        ),
        ("a;c\n1;7,25-\n2;1.200,00\n", "decimal(6,2): -7.25|1200.00", "is -7.25"),
        ("a,c\n1,(7.25)\n2,3\n", "decimal(3,2): -7.25|3", "is -7.25"),
        ("a;c\n1;WAHR\n2;FALSCH\n", "boolean: true|false", "is read as booleans"),
        ("a;c\n1;FAUX\n", "boolean: false", "is false"),
        ("a,c\n1,4.11111E+15\n", "bigint: 4.11111E+15", "last digits are lost"),
    ];
    for (content, expected, remark) in cases {
        let (column, remarks) = last_column(content, typed(&[])).await.unwrap();
        assert_eq!(column, expected, "{content}");
        assert!(remarks.contains(remark), "{content}: {remarks}");
    }
    for value in ["(5)", "18-", "Vero", "SAND"] {
        let found = last_column(&format!("a,c\n1,{value}\n"), typed(&[])).await.unwrap();
        assert_eq!(found, (format!("text: {value}"), String::new()));
    }
}

#[tokio::test]
async fn a_target_s_type_or_an_option_settles_what_stays_text() {
    const CONTENT: &str = "a;b;c\nWahr;(5);103,104,105\n";
    let types = fields([DataType::Boolean, DataType::Int32, DataType::Int32]);
    assert_eq!(loaded(&csv_dataset(CONTENT).await, types).await.unwrap(), "c|c|c / true|-5|103104105");
    for options in [typed(&[("c", "bigint")]), ReadOptions { thousands_separator: Some(','), ..typed(&[]) }] {
        assert_eq!(last_column(CONTENT, options).await.unwrap().0, "bigint: 103104105");
    }
}

#[tokio::test]
async fn dotted_dates_and_files_from_elsewhere_settle_nothing() {
    assert_fails(read_all(&["d\tn\n31.01.2027\t1.234\n01.02.2027\t12\n"], typed(&[])).await, "decimal_separator");
    let globs = [["id;n\n1;1,50\n", "id,n\n2,\"1,234\"\n"], ["id,d\n1,01/31/2027\n", "id;d\n2;03/04/2027\n"]];
    for files in globs {
        assert_fails(read_all(&files, typed(&[])).await, "f1, line 2");
    }
    let (rows, _) = read_all(&["id;n\n1;1,50\n", "id\tn\n2\t1.234\n"], typed(&[])).await.unwrap();
    assert_eq!(rows, "id|n / 1|1.500 / 2|1.234");
}

#[tokio::test]
async fn a_json_number_has_one_meaning() {
    let options = ReadOptions { format: Format::Json, decimal_separator: Some(','), ..typed(&[("n", "decimal(9,3)")]) };
    for files in [&[r#"[{"n": 1.234}, {"n": "1.234"}]"#][..], &[r#"[{"n": 1.234}]"#, r#"[{"n": "1.234"}]"#]] {
        assert_eq!(read_all(files, options.clone()).await.unwrap().0, "n / 1.234 / 1234.000");
    }
}

#[tokio::test]
async fn a_format_of_only_digits_needs_a_plausible_year() {
    let options = ReadOptions { date_format: Some("YYYYMMDD".into()), ..typed(&[]) };
    let (rows, remarks) = read_all(&["day,order\n20270131,10010203\n99991231,10010204\n"], options).await.unwrap();
    assert_eq!(rows, "day|order / 2027-01-31|10010203 / 9999-12-31|10010204");
    assert_eq!(remarks, ["column \"day\" is read as dates or times: \"20270131\" (f0, line 2) is 2027-01-31"]);
}

#[tokio::test]
async fn an_export_that_quotes_every_field_reads_as_its_twin() {
    const QUOTED: &str = r#""n";"d";"b";"s"
"1.200,50";"2027-01-31";"true";"x"
"";"";"";"y"
"";"";"";""
"1";"";"";""
"N/A";"N/A";"N/A";"N/A"
"#;
    let mut options = typed(&[]);
    options.layout.null_values = vec!["N/A".into()];
    let source = parse(QUOTED, options.clone()).await.unwrap().0.dataset().await;
    assert_eq!(as_csv(source.clone()).await, "n,d,b,s\n1200.50,2027-01-31,true,x\n,,,y\n1,,,\"\"\n,,,\n");
    let types: Vec<_> = source.schema(View::Typed).fields().iter().map(|field| type_name(field)).collect();
    assert_eq!(types, ["decimal(6,2)", "date", "boolean", "text"]);
    let mut targets = fields([DataType::Float64, DataType::Utf8, DataType::Boolean, DataType::Utf8]);
    targets[3] = with_content(targets[3].clone(), Content::Uuid);
    assert!(loaded(&source, targets).await.unwrap().contains(" / 1.0||NULL|NULL / "));
    let declared = ReadOptions { layout: options.layout.clone(), ..typed(&[("n", "double")]) };
    assert!(read_all(&[QUOTED], declared).await.unwrap().0.contains(" / NULL|NULL|NULL|y / "));

    // Where only text has quotes, they tell it from NULL.
    assert_eq!(read_all(&["\"n\",\"s\"\nN/A,\"N/A\"\n"], options).await.unwrap().0, "n|s / NULL|N/A");
    assert_eq!(last_column("a,c\n1,\"\"\n2,3\n", typed(&[])).await.unwrap().0, "text: |3");
}

#[tokio::test]
async fn a_column_of_text_cells_stays_as_typed_in_csv_and_xlsx() {
    const EXPECTED: &str = "a,b,c,mixed\n1.10,\"1,2\",12345,1.5\n1.1,3,7,2.5\n";
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write_row(0, 1, ["a", "b", "c", "mixed"]).unwrap().write_row(1, 1, ["1.10", "1,2", "12345", "1,5"]).unwrap();
    sheet.write_row(2, 1, ["1.1", "3", "7"]).unwrap().write(2, 4, 2.5).unwrap();
    let read = async |content| parse(content, ReadOptions::new(Format::Xlsx)).await.unwrap().0.dataset().await;
    let source = read(workbook.save_to_buffer().unwrap()).await;
    assert_eq!(as_csv(source.clone()).await, EXPECTED);
    let copy = read(render(source.clone(), WriteOptions::new(Format::Xlsx)).await.unwrap()).await;
    assert_eq!(as_csv(copy).await, EXPECTED);
    assert!(Rows::read_from(&source, View::Typed).await.unwrap().shown().contains(" / 1.10|1.2|12345|1.5 / "));
}

#[tokio::test]
async fn digits_past_a_microsecond_are_zeros_or_can_be_cut() {
    let target = || fields([DataType::Timestamp(TimeUnit::Microsecond, None)]);
    let zeros = csv_dataset("c\n2027-01-31 14:05:06.123456000\n").await;
    assert_eq!(loaded(&zeros, target()).await.unwrap(), "c / 2027-01-31 14:05:06.123456");
    let finer = csv_dataset("c\n2027-01-31 14:05:06.1234567\n").await;
    assert_fails(loaded(&finer, target()).await, "date_trunc('microsecond', \"c\")");
}
