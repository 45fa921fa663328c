//! The options of files, and storage connections.

use phaseline_spec::plan::{Action, Compression, FileFormat, ReadFile, WriteFile};
use phaseline_spec::{Credentials, StorageUrl};

use crate::{compile, plan, told};

fn read(options: &str) -> ReadFile {
    let job = format!("params: {{p: 'a[*'}}\ningest: [{{file: {options}}}]");
    let Action::ReadFile(read) = plan(&job).steps.remove(0).action else { panic!() };
    *read
}

fn write(options: &str) -> WriteFile {
    let job = format!("ingest: [{{file: a.csv}}]\npublish: [{{file: {options}}}]");
    let Action::WriteFile(write) = plan(&job).steps.remove(1).action else { panic!() };
    write
}

#[test]
fn formats_and_delimiters() {
    use FileFormat::{Csv, Json, JsonLines, Parquet, Xlsx};
    for (file, format, reading, writing, compression) in [
        ("a.CSV", Csv, None, b',', None),
        ("a.tsv", Csv, None, b'\t', None),
        ("a.2027.psv.GZ", Csv, None, b'|', Some(Compression::Gzip)),
        ("a.dat, format: tsv", Csv, Some(b'\t'), b'\t', None),
        ("a.tab, delimiter: ;", Csv, Some(b';'), b';', None),
        ("a.txt, delimiter: '\\t'", Csv, Some(b'\t'), b'\t', None),
        ("a.json", Json, None, b',', None),
        ("a.jsonl.zst", JsonLines, None, b',', Some(Compression::Zstd)),
        ("a.json, format: ndjson", JsonLines, None, b',', None),
        ("a.csv, format: parquet", Parquet, None, b',', None),
        ("a.xlsx", Xlsx, None, b',', None),
    ] {
        let (read, write) = (read(file), write(file));
        assert_eq!((read.format, read.delimiter), (format, reading), "{file}");
        assert_eq!((write.format, write.delimiter, write.compression), (format, writing, compression), "{file}");
    }
}

#[test]
fn other_spellings_of_options() {
    for (given, label) in [("Latin-1", "latin1"), ("utf_16_le", "utf-16le"), ("UTF-8-sig", "utf-8-bom")] {
        assert_eq!(read(&format!("a.csv, encoding: {given}")).encoding.unwrap(), label);
    }
    assert_eq!(read("a.csv, date_format: DD/MM/YYYY").date_format.unwrap(), "DD/MM/YYYY");
    assert_eq!(read("a.csv, date_format: '%m/%d/%y %H:%M'").date_format.unwrap(), "%m/%d/%y %H:%M");
    assert_eq!(read("a.csv, thousands_separator: ' '").thousands_separator, Some(' '));
}

#[test]
fn what_is_left_open_and_what_a_pattern_tells() {
    assert_eq!([read("a.csv").header, read("a.csv, header: true").header], [None, Some(true)]);
    assert_eq!(read("a.json, rows_in: data.users").rows_in.unwrap(), "data.users");
    assert_eq!([read("'*.csv*'").format, read("'*.jsonl.*'").format], [FileFormat::Csv, FileFormat::JsonLines]);
}

#[test]
fn a_parameter_is_never_a_pattern() {
    assert_eq!(read("'${p}.csv'").pattern, None);
    assert_eq!(read("'${p}*.csv'").pattern.unwrap(), "a\\[\\**.csv");
    assert_eq!(read("./x/../*.csv, connection: lake").pattern.unwrap(), "*.csv");
}

#[test]
fn refusals() {
    for (phase, step, says) in [
        ("ingest", "file: a.xls", "use .xlsx or .csv"),
        ("ingest", "file: a.csv.zip", "use gzip"),
        ("ingest", "file: a.gz", "does not tell the file's format"),
        ("ingest", "file: 's3://b/a.csv'", "not a URL"),
        ("ingest", "file: a.csv, sheet: x", "`sheet` does not apply to a CSV file"),
        ("ingest", "file: a.parquet, encoding: utf-8", "does not apply to a Parquet file"),
        ("ingest", "file: a.csv, encoding: ebcdic", "there is no encoding"),
        ("ingest", "file: a.csv, date_format: '%H:%M'", "a year, a month and a day"),
        ("ingest", "file: a.csv, date_format: '%d/%m/%'", "a year, a month and a day"),
        ("ingest", "file: a.csv, decimal_separator: ';'", "takes \".\" or \",\""),
        ("ingest", "file: a.csv, decimal_separator: ',', thousands_separator: ','", "are the same"),
        ("ingest", "file: a.csv, skip_rows: -1", "a whole number"),
        ("ingest", "file: a.csv, connection: dw", "is a database"),
        ("ingest", "table: t, connection: lake", "is no database"),
        ("ingest", "sql: SELECT 1, connection: lake", "is no database"),
        ("ingest", "file: ../a.csv, connection: lake", "outside the connection's root"),
        ("ingest", "rows: [n: 1], on_row_error: route", "no enabled step reads"),
        ("publish", "file: '*.csv'", "one file"),
        ("publish", "file: a.parquet.gz", "compressed already"),
        ("ingest", "file: in/", "write in/*.csv"),
        ("ingest", "file: in", "write in/*.csv"),
        ("ingest", "file: a.csv, rows_in: data", "does not apply to a CSV file"),
        ("publish", "file: a.json, header: false", "does not apply to a JSON file"),
        ("publish", "file: a.xlsx, sheet: 'a/b'", "a name without"),
        ("publish", "file: a.csv, skip_rows: 1", "an ingest of a `file`"),
        ("post", "connection: dw, scripts_from: s, scripts_in: lake/../x", "outside the connection's root"),
    ] {
        let first = if phase == "ingest" { "" } else { "ingest: [{file: in.csv}]\n" };
        let faults = compile(&format!("{first}{phase}: [{{{step}}}]"), &[]).expect_err(step);
        assert!(faults.len() == 1 && told(&faults).contains(says), "{step}: {}", told(&faults));
    }
}

#[test]
fn storage_urls() {
    for (url, root, credentials) in [
        ("S3://b/a%20b/c/?access_key_id=k&secret_access_key=a+b/c=", "a b/c", Credentials::Given),
        ("s3://k:a+b/c=@b", "", Credentials::Given),
        ("gs://b/p?credentials=ambient", "p", Credentials::Ambient),
        ("az://c?account=a&credentials=anonymous", "", Credentials::Anonymous),
        ("file:///data/in", "/data/in", Credentials::Anonymous),
    ] {
        let parsed = StorageUrl::parse(url).unwrap();
        assert_eq!((&*parsed.root, parsed.credentials), (root, credentials), "{url}");
        assert!(parsed.options.get("secret_access_key").is_none_or(|secret| secret == "a+b/c="));
    }
    for (url, says) in [
        ("s3://b", "exactly one kind of credentials"),
        ("s3://b?secret_access_key=hunter2", "exactly one kind"),
        ("s3://k:hunter2@b?credentials=ambient", "exactly one kind"),
        ("az://c?account=a&client_id=hunter2", "exactly one kind"),
        ("s3://b?access_key_id=k&secret_access_key=", "is empty"),
        ("s3://b?access_key_id=k&secret_access_key=x&hunter2", "unknown parameter"),
        ("s3://b?aws_secret_access_key=hunter2", "did you mean `secret_access_key`"),
        ("gs://b?service_account_path=/hunter2.json", "unknown parameter"),
        ("s3://k:hunter2@b?endpoint=http://127.0.0.1", "allow_http=true"),
        ("s3://k:hunter2@127.0.0.1:9000/b", "goes into `endpoint`"),
        ("s3://k:hunter2@b/..", "leaves its bucket"),
        ("az://c?access_key=hunter2", "account"),
        ("file://host/hunter2", "three slashes"),
    ] {
        let problem = StorageUrl::parse(url).err().expect(url);
        assert!(problem.contains(says) && !problem.contains("hunter2"), "{url}: {problem}");
    }
}
