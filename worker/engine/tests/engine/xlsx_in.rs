//! Workbooks as people make them.

use std::io::{Cursor, Write};

use phaseline_engine::{Format, ReadOptions};
use rust_xlsxwriter::{Format as Style, Formula, Workbook, Worksheet};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::support::*;

fn options() -> ReadOptions {
    ReadOptions::new(Format::Xlsx)
}

fn workbook(fill: impl FnOnce(&mut Worksheet)) -> Vec<u8> {
    let mut workbook = Workbook::new();
    fill(workbook.add_worksheet());
    workbook.save_to_buffer().unwrap()
}

fn zipped(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        zip.start_file(*name, SimpleFileOptions::default().compression_level(Some(9))).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// A workbook in the 1904 system with a header and this one cell, in which style 1 is a date.
fn with_cell(cell: &str) -> Vec<u8> {
    let link = |kind: &str, target: &str| {
        format!(
            r#"<Relationships><Relationship Id="a" Type="x/relationships/{kind}" Target="{target}"/></Relationships>"#
        )
    };
    let header = r#"<row><c t="inlineStr"><is><t>v</t></is></c></row>"#;
    zipped(&[
        ("_rels/.rels", &link("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", &link("worksheet", "worksheets/a.xml")),
        (
            "xl/workbook.xml",
            r#"<workbook><workbookPr date1904="1"/><sheets><sheet name="A" r:id="a"/></sheets></workbook>"#,
        ),
        ("xl/styles.xml", r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#),
        ("xl/worksheets/a.xml", &format!("<worksheet><sheetData>{header}<row>{cell}</row></sheetData></worksheet>")),
    ])
}

#[tokio::test]
async fn spells_numbers_and_dates_in_standard_notation() {
    let cases = [
        (0.1 + 0.2, "General", "0.3"),
        (1234.5, "#,##0.00", "1234.5"),
        (-0.000_001_2, "0%", "-0.0000012"),
        (9_007_199_254_740_991.0, "General", "9007199254740991"),
        (1e300, "General", "1e300"),
        (46418.0, "dd/mm/yy", "2027-01-31"),
        (46418.0, "yyyy-mm-dd hh:mm", "2027-01-31 00:00:00"),
        (46_418.999_999_999, "dd/mm/yy", "2027-02-01"),
        (46418.75, "dd/mm/yy", "2027-01-31 18:00:00"),
        (1.0, "dd/mm/yy", "1900-01-01"),
        (0.5 + 0.25 / 86400.0, "hh:mm:ss.00", "12:00:00.250"),
        (1.5, "[h]:mm", "36:00:00"),
    ];
    for (value, format, expected) in cases {
        let content = workbook(|sheet| {
            sheet.write(0, 0, "v").unwrap();
            sheet.write_with_format(1, 0, value, &Style::new().set_num_format(format)).unwrap();
        });
        assert_eq!(parse(content, options()).await.unwrap().0.shown(), format!("v / {expected}"));
    }
}

#[tokio::test]
async fn reads_each_kind_of_cell() {
    let cases = [
        (r#"<c t="inlineStr"><is><t>007</t></is></c>"#, Ok("007")),
        (r#"<c t="b"><v>1</v></c>"#, Ok("true")),
        (r#"<c s="1"><v>44956</v></c>"#, Ok("2027-01-31")),
        ("<c><f>1+1</f><v>2</v></c>", Ok("2")),
        ("<c><f>1+1</f><v/></c>", Err("cell A2 has a formula that was never calculated")),
        (r#"<c t="e"><v>#N/A</v></c>"#, Err("sheet A, row 2: cell A2 (#N/A) is an error")),
        (r#"<c s="1"><v>9e9</v></c>"#, Err("no day of the calendar")),
        ("<c><v>1</v>", Err("damaged")),
    ];
    for (cell, expected) in cases {
        let outcome = parse(with_cell(cell), options()).await;
        match expected {
            Ok(shown) => assert_eq!(outcome.unwrap().0.shown(), format!("v / {shown}")),
            Err(words) => drop(assert_fails(outcome, words)),
        }
    }
    let mut lenient = options();
    lenient.layout.null_values = vec!["#N/A".into()];
    assert_eq!(parse(with_cell(r#"<c t="e"><v>#N/A</v></c>"#), lenient).await.unwrap().0.shown(), "v / NULL");
}

#[tokio::test]
async fn finds_the_table_in_a_sheet() {
    let report = |sheet: &mut Worksheet| {
        let bold = Style::new().set_bold();
        sheet.merge_range(0, 0, 0, 3, "Sales", &bold).unwrap();
        sheet.write_row(2, 1, [" id ", "name", "total"]).unwrap();
        sheet.write(3, 1, 1).unwrap().write(3, 2, "x").unwrap();
        sheet.write(5, 1, 2).unwrap().write(5, 3, Formula::new("B6*2").set_result("4")).unwrap();
        sheet.write_blank(900, 2, &bold).unwrap().write_blank(1_048_575, 16_383, &bold).unwrap();
    };
    let expected = "id|name|total / 1|x|NULL / 2|NULL|4";
    assert_eq!(parse(workbook(report), options()).await.unwrap().0.shown(), expected);

    let with_far_cell = workbook(|sheet| {
        report(sheet);
        sheet.write(1_048_575, 16_383, "end").unwrap();
    });
    let failure = assert_fails(parse(with_far_cell.clone(), options()).await, "row 1048576: column XFD has a value");
    assert!(failure.message.contains("`skip_footer: 1`"), "{failure}");
    let mut told = options();
    (told.layout.skip_rows, told.layout.skip_footer) = (Some(2), 1);
    assert_eq!(parse(with_far_cell, told).await.unwrap().0.shown(), expected);
}

#[tokio::test]
async fn picks_the_sheet() {
    let book = |filled: &[&str]| {
        let mut workbook = Workbook::new();
        for name in ["Notes", "Sales", "Lookup"] {
            let sheet = workbook.add_worksheet().set_name(name).unwrap().set_hidden(name == "Lookup");
            if filled.contains(&name) {
                sheet.write(0, 0, name).unwrap();
            }
        }
        workbook.save_to_buffer().unwrap()
    };
    let named = |sheet: &str| ReadOptions { sheet: Some(sheet.into()), ..options() };
    let all = book(&["Notes", "Sales", "Lookup"]);
    assert_eq!(parse(book(&["Sales", "Lookup"]), options()).await.unwrap().0.shown(), "Sales");
    assert_eq!(parse(all.clone(), named("SALES")).await.unwrap().0.shown(), "Sales");
    assert_eq!(parse(all.clone(), named("3")).await.unwrap().0.shown(), "Lookup");
    assert_fails(parse(all.clone(), options()).await, "several sheets with data; set `sheet` to one of: Notes, Sales");
    assert_fails(parse(all, named("0")).await, "has no sheet 0");
    assert_fails(parse(book(&["Lookup"]), options()).await, "no visible sheet");
}

#[tokio::test]
async fn refuses_what_is_not_a_sound_workbook() {
    let sound = with_cell("");
    let cases = [
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1".to_vec(), "old .xls workbook, or is encrypted"),
        (zipped(&[("content.xml", "")]), ".ods"),
        (b"a,b\n".to_vec(), "set `format`"),
        (sound[..sound.len() / 2].to_vec(), "cut short"),
        (zipped(&[("xl/sharedStrings.xml", &"<si/>".repeat(2 << 20))]), "200 times its size"),
    ];
    for (content, words) in cases {
        assert_fails(parse(content, options()).await, words);
    }
}
