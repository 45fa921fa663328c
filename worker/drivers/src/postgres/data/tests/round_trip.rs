//! Every type goes from one table to another, and to a new one, unchanged.

use super::{Link, Rows, in_new_database, publish, server_text};
use crate::postgres::data::column_type;

/// `size(n)` is a random number of either sign and up to `n` digits before and after the point.
const SETUP: &str = "
    SELECT setseed(0.27); SET TimeZone = 'Europe/Amsterdam';
    CREATE TYPE mood AS ENUM ('ok', 'a b'); CREATE TYPE pair AS (a int, b text); CREATE DOMAIN code AS varchar(8);
    CREATE FUNCTION digits(n int) RETURNS text LANGUAGE sql AS $$
        SELECT '0' || coalesce(string_agg(substr('00000123456789', 1 + (random() * 13)::int, 1), ''), '')
        FROM generate_series(1, (random() * n)::int) $$;
    CREATE FUNCTION size(whole int, scale int) RETURNS numeric LANGUAGE sql AS $$
        SELECT (CASE WHEN random() < 0.5 THEN '-' ELSE '' END || digits(whole) || '.' || substr(digits(scale), 2))::numeric $$";

/// Each type, a random value of it, and its edge cases.
type Column = (&'static str, &'static str, &'static [&'static str]);

const BINARY: &[Column] = &[
    ("bool", "random() < 0.5", &[]),
    ("int2", "size(4, 0)", &["-32768", "32767"]),
    ("int4", "size(9, 0)", &["-2147483648"]),
    ("int8", "size(18, 0)", &["-9223372036854775808", "9223372036854775807"]),
    ("float4", "size(9, 4)", &["NaN", "-0", "1e-45", "3.4028235e38", "131072.125", "131072.375"]),
    ("float8", "size(22, 4)", &["-Infinity", "5e-324", "1.7976931348623157e308", "140737488355328.125"]),
    ("numeric", "size(45, 45)", &["NaN", "Infinity", "-Infinity", "1e60", "0.000", "1e-3000", "1e131071"]),
    ("numeric(9,0)", "size(9, 0)", &[]),
    ("numeric(12,2)", "size(10, 2)", &["0", "-0.01", "10000"]),
    ("numeric(38,5)", "size(33, 5)", &["999999999999999999999999999999999.99999"]),
    ("numeric(38,38)", "size(0, 38)", &["1e-38"]),
    ("numeric(70,31)", "size(39, 31)", &[]),
    ("numeric(200,100)", "size(100, 100)", &[]),
    ("text", "chr(1 + (random() * 300)::int) || chr(1 + (random() * 127)::int)", &["", "\\N", "\\.", "\t\r\n", "😀"]),
    ("char(5)", "digits(3)", &[""]),
    ("code", "digits(7)", &[]),
    ("name", "digits(9)", &[]),
    ("bytea", "decode(md5(random()::text), 'hex')", &["", "\\x00"]),
    ("date", "date '2000-01-01' + size(6, 0)::int", &["infinity", "-infinity", "4714-11-24 BC", "5874897-12-31"]),
    ("time", "time '00:00' + random() * interval '24 hours'", &["24:00"]),
    ("timestamp(3)", "timestamp '2000-01-01' + size(11, 3) * interval '1 s'", &["-infinity", "262142-12-31 23:59"]),
    ("timestamptz", "timestamptz '2000-01-01' + size(11, 6) * interval '1 s'", &["infinity", "0044-03-15 12:00 BC"]),
    ("uuid", "md5(random()::text)", &[]),
    ("json", "json_build_array(size(30, 30))", &["{\"a\":1,  \"a\":2}", "null"]),
    ("jsonb", "jsonb_build_object('k', size(30, 30))", &["{\"k\": 1.10}"]),
    ("mood", "'ok'", &["a b"]),
];

const TEXT: &[Column] = &[
    ("interval", "make_interval(months => size(3, 0)::int, days => size(3, 0)::int, secs => size(6, 6))", &[]),
    ("int[]", "ARRAY[size(9, 0), NULL]", &["{{1,NULL},{3,4}}", "{}", "[0:1]={1,2}"]),
    ("numeric(6,2)[]", "ARRAY[size(4, 2)]", &["{NaN}"]),
    ("mood[]", "'{ok}'", &[]),
    ("pair", "(size(4, 0), digits(3))", &["(1,\"x y\")", "(,)"]),
    ("tstzrange", "tstzrange(NULL, to_timestamp(size(9, 6)))", &["empty"]),
    ("inet", "inet '10.0.0.0' + abs(size(6, 0))::int", &["10.0.0.1/8", "::1"]),
    ("money", "size(9, 2)", &[]),
    ("timetz", "time '00:00' + random() * interval '24 hours'", &["24:00-15:59"]),
    ("varbit(9)", "size(2, 0)::int::bit(9)", &[""]),
    ("point", "point(random(), random())", &[]),
    ("\"char\"", "'a'", &["\\303"]),
    ("tsvector", "to_tsvector('simple', digits(5))", &[]),
    ("oid", "abs(size(9, 0))::int8", &["4294967295"]),
    ("aclitem", "makeaclitem(0, 10, 'SELECT', false)", &[]),
];

async fn check(link @ Link { client, .. }: &Link, columns: &[Column]) {
    let expression = |(index, (pg_type, random, edges)): (usize, &Column)| {
        let edges = edges.iter().zip(1..).map(|(edge, row)| format!("WHEN {row} THEN '{edge}'::{pg_type}"));
        let edges = edges.collect::<Vec<_>>().join(" ");
        format!("(CASE g WHEN 0 THEN NULL {edges} ELSE ({random})::{pg_type} END)::{pg_type} AS c{index}")
    };
    let list = columns.iter().enumerate().map(expression).collect::<Vec<_>>().join(", ");
    let tables = format!("CREATE TABLE s AS SELECT g, {list} FROM generate_series(0, 1000) g; CREATE TABLE t (LIKE s)");
    client.batch_execute(&tables).await.unwrap();

    let rows = Rows::read(link, "TABLE s").await.unwrap();
    let fields = rows.schema.as_ref().unwrap().fields().iter();
    let fields: Vec<_> = fields.map(|field| format!("{} {}", field.name(), column_type(field).unwrap())).collect();
    client.batch_execute(&format!("CREATE TABLE made ({})", fields.join(", "))).await.unwrap();
    for table in ["t", "made"] {
        assert_eq!(publish(client, table, rows.stream()).await.unwrap(), 1001);
        let differing =
            format!("SELECT s, x FROM s FULL JOIN {table} x USING (g) WHERE s::text IS DISTINCT FROM x::text");
        assert_eq!(server_text(client, &format!("{differing} LIMIT 1")).await, "", "{table}");
    }
}

#[tokio::test]
async fn in_binary() {
    in_new_database(SETUP, async |link| {
        check(link, BINARY).await;
        // A fault made in decoding and undone in encoding would not show above.
        let as_text = Rows::read(link, "SELECT *, NULL::inet FROM s").await.unwrap();
        assert!(Rows::read(link, "SELECT *, NULL FROM s").await.unwrap().text() == as_text.text());
    })
    .await;
}

#[tokio::test]
async fn as_text() {
    in_new_database(SETUP, async |link| check(link, &[BINARY, TEXT].concat()).await).await;
}
