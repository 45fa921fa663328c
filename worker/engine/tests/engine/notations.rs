//! Numbers, dates and times as people write them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;
use jiff::tz::TimeZone;
use phaseline_engine::{Format, ReadOptions, WriteOptions};
use phaseline_values::column::{self, type_name};
use phaseline_values::{Result, View, convert};

use crate::support::*;

type Tweak = fn(&mut ReadOptions);

fn csv(delimiter: u8) -> ReadOptions {
    let mut options = ReadOptions::new(Format::Csv);
    options.layout.delimiter = Some(delimiter);
    options
}

async fn dataset(content: &str, options: ReadOptions) -> Result<Source> {
    Ok(parse(content, options).await?.0.dataset().await)
}

/// The column's type and its values in a text file, as in `date: 2027-01-31|2027-02-01`.
async fn column_of(values: &str, options: ReadOptions) -> Result<String> {
    let lines: String = values.split('|').map(|value| format!("\"{value}\"\n")).collect();
    let source = dataset(&format!("c\n{lines}"), options).await?;
    let shown = Rows::read_from(&source, View::Spelled).await?.shown();
    Rows::read_from(&source, View::Typed).await?;
    Ok(format!("{}: {}", type_name(source.schema(View::Typed).field(0)), shown["c / ".len()..].replace(" / ", "|")))
}

/// As a table with these columns gets the rows.
pub async fn loaded(source: &Source, fields: Vec<Field>) -> Result<String> {
    let schema = Arc::new(Schema::new(fields));
    let batches = convert::to_schema(source.read(View::Written), schema.clone(), TimeZone::UTC).try_collect().await?;
    Ok(Rows { schema: Some(schema), batches, ..Rows::default() }.shown())
}

#[tokio::test]
async fn the_usual_spellings_become_the_standard_ones() {
    let cases = [
        ("31.01.2027|1.2.2027|3. 4. 2027", "date: 2027-01-31|2027-02-01|2027-04-03"),
        ("03/04/2027|13/04/2027|2027-05-06", "date: 2027-04-03|2027-04-13|2027-05-06"),
        ("3/4/2027|1/31/2027", "date: 2027-03-04|2027-01-31"),
        ("01/01/2027|2027/01/31|2027.01.31", "date: 2027-01-01|2027-01-31|2027-01-31"),
        ("31-Jan-2027|Jan 31, 2027|31 January 2027", "date: 2027-01-31|2027-01-31|2027-01-31"),
        ("Sunday, January 31st, 2027|Sept. 1, 2027", "date: 2027-01-31|2027-09-01"),
        ("1/31/2027 2:05 PM|1/31/2027 12:00:01\u{202f}am", "timestamp(6): 2027-01-31 14:05|2027-01-31 00:00:01"),
        ("31.01.2027, 9:05:06,5|2027-01-31 12 PM", "timestamp(6): 2027-01-31 09:05:06.5|2027-01-31 12:00"),
        ("Sun, 31 Jan 2027 14:05:06 GMT", "timestamptz(6): 2027-01-31 14:05:06Z"),
        ("31/01/2027 14:05 +0100", "timestamptz(6): 2027-01-31 14:05+0100"),
        ("2:05 PM|14:05", "text: 14:05|14:05"),
        ("1.234,50|7,25|1.234", "decimal(6,2): 1234.50|7.25|1234"),
        ("1,234|1,234.50|12,34,567", "decimal(9,2): 1234|1234.50|1234567"),
        ("1 234,50|1\u{a0}234|1\u{2009}234|1,234", "decimal(7,3): 1234.50|1234|1234|1.234"),
        ("1'234.50|1\u{2019}234", "decimal(6,2): 1234.50|1234"),
        ("+5|\u{2212}7| 8\u{a0}", "bigint: 5|-7|8"),
        ("1,5E-03|0,123", "decimal(4,4): 1.5E-03|0.123"),
        ("1.234|5.678", "decimal(4,3): 1.234|5.678"),
        ("1.10|.5", "decimal(3,2): 1.10|.5"),
    ];
    for (values, expected) in cases {
        assert_eq!(column_of(values, csv(b',')).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn what_only_looks_like_a_number_or_a_date_stays_text() {
    let cases = [
        "1.2.3|1.2.10|6.1.7601",
        "1.2.10",
        "192.168.100.200|172.217.160.142",
        "+4915112345678|4915112345678",
        "+1|+44",
        "612 345 678|+34 612 345 678",
        "1,2,3|4,5",
        "$5|5%|(5)|5 €",
        "007|01,5",
        "NO|Y",
        "7,25|n/a",
        "03/04/2027|soon",
        "31.02.2027",
        "13:05 PM",
        "May|March 5",
    ];
    for values in cases {
        assert_eq!(column_of(values, csv(b',')).await.unwrap(), format!("text: {values}"));
    }
}

#[tokio::test]
async fn what_reads_two_ways_fails_until_an_option_settles_it() {
    let cases: [(&str, &str, Tweak, &str); 9] = [
        ("03/04/2027", "date_format", |it| it.date_format = Some("DD/MM/YYYY".into()), "2027-04-03"),
        ("03/04/2027 2:05 PM", "date_format", |it| it.date_format = Some("%m/%d/%Y".into()), "2027-03-04 14:05"),
        ("3/4/27 2:05 pm", "date_format", |it| it.date_format = Some("M/d/yy h:mm a".into()), "2027-03-04 14:05"),
        (
            "31.01.27 14:05:06.5+01:00",
            "date_format",
            |it| it.date_format = Some("dd.MM.yy HH:mm:ss.SSSXXX".into()),
            "2027-01-31 14:05:06.5+01:00",
        ),
        ("31-Jan-27", "date_format", |it| it.date_format = Some("DD-MON-YY".into()), "2027-01-31"),
        ("13/04/2027|04/13/2027", "date_format", |it| it.date_format = Some("DD/MM/YYYY".into()), "text: 13/04"),
        ("1,234", "decimal_separator", |it| it.decimal_separator = Some(','), ": 1.234"),
        ("1,234", "decimal_separator", |it| it.thousands_separator = Some(','), ": 1234"),
        ("1.5|7,25", "decimal_separator", |it| it.decimal_separator = Some(','), ": 1.5|7.25"),
    ];
    for (values, option, tweak, expected) in cases {
        let message = assert_fails(column_of(values, csv(b',')).await, option).message;
        let first = values.split('|').next().unwrap();
        assert!(message.starts_with(&format!("the.file, line 2, column \"c\": \"{first}\"")), "{message}");
        let mut options = csv(b',');
        tweak(&mut options);
        let settled = column_of(values, options).await.unwrap();
        assert!(settled.contains(expected), "{settled}");
    }
    let format = |format: &str| ReadOptions { date_format: Some(format.into()), ..csv(b',') };
    assert_eq!(column_of("20270131", format("YYYYMMDD")).await.unwrap(), "date: 2027-01-31");
    assert_eq!(column_of("2027011", format("YYYYMMDD")).await.unwrap(), "bigint: 2027011");
    assert_fails(column_of("03/04/27", format("DD/MM/YYYY")).await, "two digits");
    assert_fails(column_of("1", format("DD/MM")).await, "does not give a year");
}

#[tokio::test]
async fn other_columns_and_the_delimiter_are_evidence() {
    let cases = [
        (b';', "a;b\n1.234;7,25\n", Some("1234|7.25")),
        (b';', "a;b\n1.234;7.25\n", Some("1.234|7.25")),
        (b';', "a;b\n1,234;7,25\n", Some("1.234|7.25")),
        (b',', "a,b\n\"1,234\",7.25\n", Some("1234|7.25")),
        (b',', "a,b\n1.234,7\n", Some("1.234|7")),
        (b';', "a;b\n1.234;7\n", None),
        (b';', "a;b;c\n1.234;7,25;1.10\n", None),
        (b',', "a,b\n1.234,\"1,2\"\n", None),
    ];
    for (delimiter, content, expected) in cases {
        let rows = Rows::read_from(&dataset(content, csv(delimiter)).await.unwrap(), View::Typed).await;
        match expected {
            Some(expected) => assert_eq!(rows.unwrap().shown(), format!("a|b / {expected}")),
            None => drop(assert_fails(rows, "decimal_separator")),
        }
    }
}

#[tokio::test]
async fn a_table_s_own_types_decide() {
    let field = |data_type| Field::new("c", data_type, true);
    let source = dataset("a;b;c\n03/04/2027;1,5;31.01.2027\n05/06/2027;2,5;1.2.2027\n", csv(b';')).await.unwrap();
    let text = || field(DataType::Utf8);
    let as_text = loaded(&source, vec![text(), text(), text()]).await.unwrap();
    assert!(as_text.contains("03/04/2027|1,5|31.01.2027"), "{as_text}");
    let by_name = column::with_native_type(text(), "sqlite", "DATE");
    let typed = loaded(&source, vec![text(), field(DataType::Float64), by_name]).await.unwrap();
    assert!(typed.contains("03/04/2027|1.5|2027-01-31"), "{typed}");
    assert_fails(loaded(&source, vec![field(DataType::Date32), text(), text()]).await, "date_format");

    let source = dataset("a\n1,5\n5 €\n", csv(b';')).await.unwrap();
    assert_fails(loaded(&source, vec![field(DataType::Float64)]).await, "row 2, column \"c\": \"5 €\" does not fit");
}

#[tokio::test]
async fn json_strings_are_text_unless_the_job_or_the_target_says_otherwise() {
    const JSON: &str = "{\"d\": \"31/01/2027\", \"n\": \"7,25\"}\n";
    let typed =
        async |options| Rows::read_from(&dataset(JSON, options).await.unwrap(), View::Typed).await.unwrap().shown();
    let plain = ReadOptions::new(Format::JsonLines);
    assert_eq!(typed(plain.clone()).await, "d|n / 31/01/2027|7,25");
    assert_eq!(
        typed(ReadOptions { date_format: Some("%d/%m/%Y".into()), ..plain.clone() }).await,
        "d|n / 2027-01-31|7,25"
    );
    let fields = vec![Field::new("d", DataType::Date32, true), Field::new("n", DataType::Float64, true)];
    assert_eq!(loaded(&dataset(JSON, plain).await.unwrap(), fields).await.unwrap(), "d|n / 2027-01-31|7.25");
}

#[tokio::test]
async fn the_last_row_settles_the_first() {
    let content = format!("d;n;odd\n{}04/13/2027;7,25;n/a\n", "03/04/2027;1.234;1,5\n".repeat(20_000));
    for types in [vec![], vec![("d".into(), "date".into()), ("n".into(), "decimal(6,2)".into())]] {
        let (rows, remarks) = parse(&*content, ReadOptions { schema: types, ..csv(b';') }).await.unwrap();
        let last = remarks.last().unwrap();
        assert!(last.contains("\"odd\" is text") && last.contains("line 20002"), "{remarks:?}");
        let typed = Rows::read_from(&rows.dataset().await, View::Typed).await.unwrap();
        assert_eq!(Rows::of(typed.joined().slice(0, 1)).shown(), "d|n|odd / 2027-03-04|1234.00|1,5");
    }
    let contradicted = format!("d\n{}04/13/2027\n", "13/04/2027\n".repeat(20_000));
    let options = ReadOptions { schema: vec![("d".into(), "date".into())], ..csv(b';') };
    assert_fails(parse(contradicted, options).await, "line 20002");
}

fn grouped(whole: u64, separator: &str) -> String {
    if whole < 1000 {
        whole.to_string()
    } else {
        format!("{}{separator}{:03}", grouped(whole / 1000, separator), whole % 1000)
    }
}

#[tokio::test]
async fn a_table_in_any_notation_reads_the_same_or_names_the_option() {
    let numbers = [(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", " "), (",", "\u{202f}")];
    let dates = ["%d.%m.%Y", "%d/%m/%Y", "%-m/%-d/%Y", "%Y/%m/%d", "%d-%b-%Y", "%b %-d, %Y", "%-d %B %Y", "%d/%m/%y"];
    let times = [("", ""), (" %H:%M", " %H:%M"), (" %H:%M:%S", " %-I:%M:%S %p")];
    let (mut random, mut refused) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..300 {
        let ((point, group), date) = (random.choice(numbers).unwrap(), random.choice(dates).unwrap());
        let ((clean_time, time), places) = (random.choice(times).unwrap(), random.usize(0..4));
        let (mut clean, mut odd) = (String::from("n,d\n"), String::from("n;d\n"));
        for _ in 0..random.usize(1..5) {
            let digits = random.u32(1..9);
            let (whole, fraction) = (random.u64(1..10_u64.pow(digits)), &random.u32(100..1000).to_string()[..places]);
            let (sign, odd_sign) = random.choice([("", ""), ("-", "-"), ("-", "\u{2212}")]).unwrap();
            let day = jiff::civil::date(2027, random.i8(1..13), random.i8(1..29));
            let moment = day.at(random.i8(0..24), random.i8(0..60), random.i8(0..60), 0);
            let [dot, mark] = if places == 0 { ["", ""] } else { [".", point] };
            clean += &format!("{sign}{whole}{dot}{fraction},{}\n", moment.strftime(&format!("%F{clean_time}")));
            odd += &format!(
                "{odd_sign}{}{mark}{fraction};{}\n",
                grouped(whole, group),
                moment.strftime(&format!("{date}{time}"))
            );
        }
        let outputs = async |content: &str, options| -> Result<_> {
            let source = dataset(content, options).await?;
            let typed = Rows::read_from(&source, View::Typed).await?.joined();
            let json = render(source.clone(), WriteOptions::new(Format::JsonLines)).await?;
            Ok((typed, json, render(source, WriteOptions::new(Format::Csv)).await?))
        };
        let expected = outputs(&clean, csv(b',')).await.unwrap();
        match outputs(&odd, csv(b';')).await {
            // `103,104,105` alone may be a list, and stays as it is.
            Ok((rows, ..)) if rows.column(0).data_type().is_string() => {
                let numbers = odd.lines().skip(1).map(|line| line.split(';').next().unwrap());
                assert!(numbers.flat_map(|it| it.split([',', ' '])).all(|group| group.len() == 3), "{odd}");
            }
            Ok(found) => assert_eq!(found, expected, "{odd}"),
            Err(failure) => {
                assert!(
                    ["`date_format`", "`decimal_separator`"].iter().any(|it| failure.message.contains(it)),
                    "{failure}"
                );
                refused += 1;
            }
        }
        let told = ReadOptions { date_format: Some(date.into()), decimal_separator: point.chars().next(), ..csv(b';') };
        assert_eq!(outputs(&odd, told).await.unwrap(), expected, "{odd}");
    }
    assert!((10..100).contains(&refused), "{refused}");
}
