//! No row is lost to a header, a title or a footer that is none.

use phaseline_engine::{Format, ReadOptions};

use crate::support::*;

/// `Ok` has the rows, and `Err` words of the failure.
async fn check(cases: &[(&str, Result<&str, &str>)], options: ReadOptions) {
    let mut wrong = Vec::new();
    for &(content, expected) in cases {
        let found = parse(content, options.clone()).await.map(|(rows, _)| rows.shown());
        match (&found, expected) {
            (Ok(rows), Ok(expected)) if rows == expected => {}
            (Err(failure), Err(words)) if failure.message.contains(words) => {}
            _ => wrong.push(format!("{content:?} gave {found:?}")),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn named(columns: &[&str]) -> ReadOptions {
    let mut options = ReadOptions::new(Format::Csv);
    options.layout.columns = Some(columns.iter().map(|&name| name.into()).collect());
    options
}

#[tokio::test]
async fn a_header_that_lacks_a_name_is_no_title() {
    let cases = [
        ("\"\",\"score\"\n\"ann\",NA\n\"bob\",1\n\"cy\",3\n", Ok("column_1|score / ann|NA / bob|1 / cy|3")),
        (",score\nann,absent\nbob,1\ncy,3\n", Ok("column_1|score / ann|absent / bob|1 / cy|3")),
        (",0\na,1.5\n", Ok("column_1|0 / a|1.5")),
        (",Sales\nid,n\n1,2\n", Err("`skip_rows: 1`")),
        ("name,city\n\nBob,Paris,x\nAl,Rome,y\n", Err("`skip_rows: 2`")),
        ("Name,City,,\n\nBob,Paris,call,back\nAl,Rome,,\n", Err("set `skip_rows`")),
        ("\"x\"\t\"y\"\n\"1\"\t1.5\t\"a\"\n\"2\"\t2.5\t\"b\"\n", Ok("column_1|x|y / 1|1.5|a / 2|2.5|b")),
        ("\"x\",\"y\"\n\"ann\",1.5,2\n\"bob\",2.5,3\n", Ok("column_1|x|y / ann|1.5|2 / bob|2.5|3")),
        ("\"Sales\"\n\"shop\",\"n\"\n\"a\",1\n", Ok("shop|n / a|1")),
    ];
    check(&cases, ReadOptions::new(Format::Csv)).await;
    let cases = [
        ("1,2\n3,4,5\n", Err("2 fields but `columns` has 3")),
        ("x,y\nann,1,2\n", Ok("r|x|y / ann|1|2")),
        ("Sales, May\nr,x,y\nann,1,2\n", Ok("r|x|y / ann|1|2")),
    ];
    check(&cases, named(&["r", "x", "y"])).await;
}

#[tokio::test]
async fn a_first_row_of_data_is_no_header() {
    let data = Err("line 1: the line looks like data, not like a header; set `header: false`");
    let cases = [
        ("7,A,2027-01-31 14:05:06.123,12.50\n2,B,2027-02-01 14:05:06.123,1.25\n", data),
        ("\"01/31/2027\",\"*\",\"\"\n\"01/15/2027\",\"*\",\"\"\n", data),
        ("x;1,5\ny;2\n", data),
        ("1,A,NULL\n2,B,1.25\n", data),
        ("shop,2026,2027\nx,1.5,2\n", Ok("shop|2026|2027 / x|1.5|2")),
        ("shop,1,2\nx,5,6\n", Ok("shop|1|2 / x|5|6")),
        ("0,1\n1,6\n", Ok("0|1 / 1|6")),
        ("shop,2027-01-31,01.02.2027\nx,1.5,2\n", Ok("shop|2027-01-31|01.02.2027 / x|1.5|2")),
        ("id,0.25,0.5\n1,1.5,2.5\n", Ok("id|0.25|0.5 / 1|1.5|2.5")),
        (",0.25\nx,1.5\n", Ok("column_1|0.25 / x|1.5")),
    ];
    check(&cases, ReadOptions::new(Format::Csv)).await;
    let cases = [("x,7\ny,9\n", data), ("1,2\n", data), ("k,v\nx,1\n", Ok("a|b / x|1"))];
    check(&cases, named(&["a", "b"])).await;
    let (_, remarks) = parse("Bob,Paris\nAl,Rome\n", named(&["a", "b"])).await.unwrap();
    assert!(remarks[0].contains("line 1 is taken as the header (Bob,Paris); set `header: false`"), "{remarks:?}");
    let mut told = ReadOptions::new(Format::Csv);
    told.layout.header = Some(true);
    check(&[("size,0.5\nx,1.5\n", Ok("size|0.5 / x|1.5"))], told).await;
}

#[tokio::test]
async fn a_title_or_preamble_may_be_as_wide_as_a_table() {
    let cases = [
        ("Exported by,Max\n\nname,city\nBob,Paris\n", Ok("name|city / Bob|Paris")),
        ("Sales Report\n\nemail\na@b.c\n", Ok("email / a@b.c")),
        ("#TYPE System.IO.FileInfo\n\"Name\"\n\"a\"\n", Ok("Name / a")),
        ("Sales Report\n\nName\nBob\n", Err("`skip_rows: 2`")),
        ("name,city\n\nBob,Paris\nAl,Rome\n", Ok("name|city / Bob|Paris / Al|Rome")),
        ("First Name,City\n\nBob,Paris\nAl,Rome\n", Ok("First Name|City / Bob|Paris / Al|Rome")),
        ("k,n\na,1\n\nb,NA\nc,2\nd,3\n", Ok("k|n / a|1 / b|NA / c|2 / d|3")),
        (
            "What,,Sum\nIn,,5.00\nOut,,1.00\nEnd,,4.00\n\nDay,Text,Amount,Left\n2027-01-31,x,1,2\n",
            Err("`skip_rows: 5`"),
        ),
        ("Account,123\nCurrency,EUR\n\nday,amt\n2027-01-31,1.5\n", Err("`skip_rows: 3`")),
        (
            "Umsatz;heute\n\nBank;X\nKunde;Max\n\nSaldo;1,5\n\nTag;Text;Betrag\n31.01.2027;x;2\n",
            Ok("Tag|Text|Betrag / 31.01.2027|x|2"),
        ),
    ];
    check(&cases, ReadOptions::new(Format::Csv)).await;
}

#[tokio::test]
async fn skip_footer_is_never_advised_for_data() {
    let mut options = ReadOptions::new(Format::Csv);
    options.layout.skip_rows = Some(0);
    for content in ["k,v\nx,1\ny,2,remark\n", "a,b,c\n1,x,y\n2,x\n", "k,v\nx,1\na\nb\nc\nd\n"] {
        let failure = assert_fails(parse(content, options.clone()).await, "line 3");
        assert!(!failure.message.contains("skip_footer"), "{failure}");
    }
}
