//! Many files as one result, an ingest's `schema`, and the rows that fail.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use jiff::tz::TimeZone;
use object_store::ObjectStoreExt;
use phaseline_engine::{File, Format, Intake, Location, ReadOptions, WriteOptions, read_files};
use phaseline_values::column::{Spelling, spelled};
use phaseline_values::notation::Stated;
use phaseline_values::row_errors::{Policy, RowErrors};
use phaseline_values::{Result, View};

use crate::support::*;

/// Reads the files `f0`, `f1`…, and shows their typed rows.
async fn read(
    contents: &[impl AsRef<[u8]>],
    options: ReadOptions,
    mut errors: RowErrors<'_>,
) -> Result<(String, Vec<String>)> {
    let (store, mut files, mut rows) = (memory_store(), Vec::new(), Rows::default());
    for (number, content) in contents.iter().enumerate() {
        let name = format!("f{number}");
        store.put(&name.as_str().into(), content.as_ref().to_vec().into()).await.unwrap();
        files.push(File { location: Location::Stored(store.clone(), name.as_str().into()), name });
    }
    let remarks = read_files(files, options, TimeZone::get("Europe/Berlin").unwrap(), &mut errors, &mut rows).await?;
    Ok((Rows::read_from(&rows.dataset().await, View::Typed).await?.shown(), remarks))
}

pub async fn read_all(contents: &[impl AsRef<[u8]>], options: ReadOptions) -> Result<(String, Vec<String>)> {
    read(contents, options, RowErrors::new(Policy::Fail, None)).await
}

pub fn typed(types: &[(&str, &str)]) -> ReadOptions {
    let schema = types.iter().map(|&(name, kind)| (name.into(), kind.into())).collect();
    ReadOptions { schema, ..ReadOptions::new(Format::Csv) }
}

#[tokio::test]
async fn files_match_by_name_and_each_has_its_notation() {
    let cases: [(&[&str], &str); 5] = [
        (&["id,name\n1,x\n", "NAME;Id\ny;2\n"], "id|name / 1|x / 2|y"),
        (&["a,A\n1,2\n", "A,a\n4,3\n"], "a|A / 1|2 / 3|4"),
        (&["n,m\n1.234,1\n", "n,m\n", "n;m\n1.234;1,5\n"], "n|m / 1.234|1.0 / 1234.000|1.5"),
        (&["d\n03/04/2027\n", "d\n13/04/2027\n"], "d / 2027-04-03 / 2027-04-13"),
        (
            &["d\n3/4/2027\n4/13/2027\n", "d\n3/4/2027\n13/4/2027\n"],
            "d / 2027-03-04 / 2027-04-13 / 2027-04-03 / 2027-04-13",
        ),
    ];
    for (files, expected) in cases {
        assert_eq!(read_all(files, typed(&[])).await.unwrap().0, expected);
    }
    let (rows, remarks) = read_all(&["a,b\n1,2\n", "c,a\n3,4\n"], typed(&[])).await.unwrap();
    assert_eq!(rows, "a|b|c / 1|2|NULL / 4|NULL|3");
    assert!(remarks[0].contains("\"b\" is missing from 1 of 2 files, such as f1"), "{remarks:?}");
    assert_fails(read_all(&["a\n1\n", "b\n2\n", "a\n3\n"], typed(&[])).await, "f1 shares no column");
    assert_fails(read_all(&["d\n13/4/2027\n", "d\n4/13/2027\n", "d\n3/4/2027\n"], typed(&[])).await, "f2, line 2");
    let later = read_all(&["d\n03/04/2027\n", "d\n04/13/2027\n"], typed(&[("d", "date")])).await;
    assert_eq!(later.unwrap().0, "d / 2027-03-04 / 2027-04-13");
}

#[tokio::test]
async fn many_files_keep_their_order_and_give_few_remarks() {
    let files: Vec<_> = (0..1000).map(|number| format!("n;m\n;\n{number},5;x\n")).collect();
    let (rows, remarks) = read_all(&files, typed(&[])).await.unwrap();
    assert!(rows.split(" / ").skip(1).eq((0..1000).map(|number| format!("{number}.5|x"))));
    assert_eq!(remarks.len(), 21, "20 on the files, and one on the decimal comma");
}

#[tokio::test]
async fn types_widen_across_files() {
    let parquet = async |values: ArrayRef| {
        render(Rows::columns(vec![("n", values)]).source(), WriteOptions::new(Format::Parquet)).await.unwrap()
    };
    let small = parquet(Arc::new(Int32Array::from(vec![1]))).await;
    let large = parquet(Arc::new(Int64Array::from(vec![1 << 40]))).await;
    let exact = parquet(Arc::new(Decimal128Array::from(vec![15]).with_precision_and_scale(2, 1).unwrap())).await;
    let text = parquet(Arc::new(StringArray::from(vec!["1,5"]))).await;
    let options = || ReadOptions::new(Format::Parquet);
    assert_eq!(read_all(&[&small, &large, &exact], options()).await.unwrap().0, "n / 1.0 / 1099511627776.0 / 1.5");
    assert_fails(read_all(&[&small, &text], options()).await, "is text in f1 and int in f0");

    let json = ["{\"a\": null, \"b\": 1}", "{\"a\": true, \"b\": \"x\"}"];
    assert_eq!(read_all(&json, ReadOptions::new(Format::JsonLines)).await.unwrap().0, "a|b / NULL|1 / true|x");
}

#[tokio::test]
async fn no_file_gives_the_columns_that_the_job_names() {
    let (none, mut options): ([&str; 0], _) = ([], typed(&[("b", "int")]));
    assert_eq!(read_all(&none, options.clone()).await.unwrap().0, "b");
    options.layout.columns = Some(vec!["a".into(), "b".into()]);
    assert_eq!(read_all(&none, options).await.unwrap().0, "a|b");
    assert_eq!(read_all(&none, typed(&[])).await.unwrap().0, "");
}

#[tokio::test]
async fn schema_types_some_columns() {
    let file = ["Zip;at;ok;n\n1,234;31.01.2027 14:05;yes;1,5\n"];
    let types = typed(&[("zip", "text"), ("at", "timestamptz"), ("ok", "boolean")]);
    assert_eq!(read_all(&file, types).await.unwrap().0, "Zip|at|ok|n / 1,234|2027-01-31 13:05:00+00:00|true|1.5");
    assert_fails(read_all(&file, typed(&[("zap", "int")])).await, "in `schema`, there is no column \"zap\"");
    let doubtful =
        read(&["d\n03/04/2027\n13.04.2027\n"], typed(&[("d", "date")]), RowErrors::new(Policy::Discard, None));
    assert_fails(doubtful.await, "date_format");
}

#[tokio::test]
async fn rows_that_fail_follow_the_rule_and_name_their_line() {
    let files = ["n;v\n1;1,5\n", "n;v\n2;2,5\n\nx;total\n3;3,5;extra\n4;4,5\n"];
    let under = async |policy, most| read(&files, typed(&[("n", "int")]), RowErrors::new(policy, most)).await;
    assert_fails(under(Policy::Fail, None).await, "f1, line 4, column \"n\": \"x\" does not fit int");
    assert_fails(under(Policy::Discard, Some(1)).await, "max_row_errors");
    assert_eq!(under(Policy::Discard, Some(2)).await.unwrap().0, "n|v / 1|1.5 / 2|2.5 / 4|4.5");
    let kept = under(Policy::Keep, None).await.unwrap().0;
    assert!(kept.starts_with("n|v|SQLError / 1|1,5|NULL / 2|2,5|NULL / NULL|total|f1, line 4"), "{kept}");
    let mut routed = Rows::default();
    read(&files, typed(&[("n", "int")]), RowErrors::new(Policy::Route(&mut routed), None)).await.unwrap();
    let routed = routed.shown();
    assert!(routed.starts_with("n|v|SQLError / x|total|f1, line 4") && routed.contains(" / 3|3,5|f1"), "{routed}");
    let all_bad = read(&["n\nx\n"], typed(&[("n", "int")]), RowErrors::new(Policy::Discard, None));
    assert_fails(all_bad.await, "every row failed");
}

#[tokio::test]
async fn a_database_s_text_has_no_notation() {
    let given = Rows::columns(vec![("n", Arc::new(StringArray::from(vec!["1.5", "2,5"])))]);
    let (mut rows, mut errors) = (Rows::default(), RowErrors::new(Policy::Keep, None));
    let mut intake = Intake::new(&[("n".into(), "double".into())], TimeZone::UTC, &mut errors, &mut rows);
    given.write_to(&mut intake).await.unwrap();
    intake.finish().unwrap();
    assert!(rows.shown().starts_with("n|SQLError / 1.5|NULL / NULL|row 2, column"), "{}", rows.shown());
}

#[tokio::test]
async fn a_stored_number_is_no_evidence_for_the_text_beside_it() {
    let cases = [
        (["1.234", "2.5"], Some(','), Some("1.234 / 2.500")),
        (["1.234", "7,25"], Some(','), Some("1234.00 / 7.25")),
        (["19.99", "7,25"], None, Some("19.99 / 7.25")),
        (["19.99", "1,234"], None, None),
        (["1.234", "7,25"], None, None),
    ];
    for (cells, decimal, expected) in cases {
        let schema = Arc::new(Schema::new(vec![spelled("n", Spelling::Any)]));
        let given = RecordBatch::try_new(schema, vec![Arc::new(StringArray::from(cells.to_vec()))]).unwrap();
        let (mut rows, mut errors) = (Rows::default(), RowErrors::new(Policy::Fail, None));
        let stated = Stated::new(None, decimal, None).unwrap();
        let mut intake = Intake::new(&[], TimeZone::UTC, &mut errors, &mut rows).with_notations(stated);
        Rows::of(given).write_to(&mut intake).await.unwrap();
        intake.finish().unwrap();
        let typed = Rows::read_from(&rows.dataset().await, View::Typed).await;
        match expected {
            Some(expected) => assert_eq!(typed.unwrap().shown(), format!("n / {expected}")),
            None => drop(assert_fails(typed, "decimal_separator")),
        }
    }
}

#[tokio::test]
async fn an_empty_array_among_the_files_adds_nothing() {
    let (rows, _) = read_all(&["[]", r#"[{"a": 1}]"#, "[]"], ReadOptions::new(Format::Json)).await.unwrap();
    assert_eq!(rows, "a / 1");
}

#[tokio::test]
async fn a_stated_separator_does_not_change_a_number_cell() {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write_row(0, 0, ["cell", "typed"]).unwrap().write(1, 0, 1.234).unwrap().write(1, 1, "1.234").unwrap();
    let options = ReadOptions { decimal_separator: Some(','), ..ReadOptions::new(Format::Xlsx) };
    let (rows, _) = read_all(&[workbook.save_to_buffer().unwrap()], options).await.unwrap();
    assert_eq!(rows, "cell|typed / 1.234|1234");
}

#[tokio::test]
async fn a_json_number_has_one_meaning() {
    let together: &[&str] = &[r#"[{"n":1.234},{"n":1.5e3},{"n":"1.234,5"}]"#];
    for files in [together, &[r#"[{"n":1.234},{"n":1.5e3}]"#, r#"[{"n":"1.234,5"}]"#]] {
        let options = ReadOptions { format: Format::Json, ..typed(&[("n", "decimal(9,3)")]) };
        let stated = ReadOptions { decimal_separator: Some(','), ..options.clone() };
        let expected = "n / 1.234 / 1500.000 / 1234.500";
        assert_eq!(read_all(files, stated).await.unwrap().0, expected);
        match read_all(files, options).await {
            Ok((rows, _)) => assert_eq!(rows, expected),
            failed => drop(assert_fails(failed, "decimal_separator")),
        }
    }
}

#[tokio::test]
async fn a_file_of_no_bytes_among_others_is_skipped() {
    let (rows, remarks) = read_all(&["", "a\n1\n", ""], typed(&[])).await.unwrap();
    assert_eq!((&*rows, &*remarks.join(". ")), ("a / 1", "skipped f0, which is empty. skipped f2, which is empty"));
    assert_fails(read_all(&["", ""], typed(&[])).await, "f0 is empty");
}

#[tokio::test]
async fn folders_that_a_wildcard_matched_give_columns() {
    let parquet = render(Rows::numbers(1).source(), WriteOptions::new(Format::Parquet)).await.unwrap();
    for (format, content) in
        [(Format::Csv, "n\n0\n".into()), (Format::Json, "{\"n\":0}".into()), (Format::Parquet, parquet)]
    {
        let (store, mut rows) = (memory_store(), Rows::default());
        store.put(&"the.file".into(), content.into()).await.unwrap();
        let names = ["k=1/y=2027/N=5/c=a%2Fb/x=1", "k=1/y=2028/c=__HIVE_DEFAULT_PARTITION__/f"];
        let files = names.map(|name| File { name: name.into(), ..stored(&store) }).into();
        let options = ReadOptions { searched_folder: Some("k=1/".into()), ..ReadOptions::new(format) };
        read_files(files, options, TimeZone::UTC, &mut RowErrors::new(Policy::Fail, None), &mut rows).await.unwrap();
        let typed = Rows::read_from(&rows.dataset().await, View::Typed).await.unwrap();
        assert_eq!(typed.shown(), "n|y|c / 0|2027|a/b / 0|2028|NULL");
        assert!(typed.joined().column(1).data_type().is_integer());
    }
}
