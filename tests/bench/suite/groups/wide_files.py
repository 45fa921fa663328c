"""Each file format, in and out, and the built-in engine."""

from functools import partial
from pathlib import Path

from suite import floors
from suite.bench import Bench, benchmark
from suite.data import FORMATS
from suite.processes import Command
from suite.tables import Table, invoices, shipments

ROWS = 100_000
QUERIES = {
    "filter": "SELECT id, carrier, price * 2 AS twice FROM a WHERE depot < 100 AND note LIKE '%gate%'",
    "group": "SELECT account, count(*) AS n, sum(price) AS total, max(shipped) AS latest FROM a GROUP BY account",
    "join": "SELECT a.id, a.price, p.carrier FROM a JOIN a AS p ON a.parent = p.id",
    "sort": "SELECT id, carrier, price, note FROM a ORDER BY price, id",
}


def duckdb(bench: Bench, query: str, ending: str) -> Command:
    return floors.command(floors.duckdb_sql, f"COPY ({query}) TO '{bench.folder}/out.{ending}' ({FORMATS[ending]})")


def convert(bench: Bench, table: Table, source: Path, ending: str, floor: Command, **options: str) -> None:
    work = bench.into_file(table.rows, f"out.{ending}", f"FROM {bench.data.source(table)}")
    bench.floor("openpyxl" if "xlsx" in (ending, source.suffix[1:]) else "DuckDB", work, floor)
    bench.every_way(work, {"ingest": [{"file": str(source), **options}], "publish": [{"file": f"out.{ending}"}]})


def between_formats(start: str, end: str, bench: Bench) -> None:
    for table in map(shipments, bench.sizes(ROWS)):
        source = bench.data.file(table, start)
        convert(bench, table, source, end, duckdb(bench, f"FROM '{source}'", end))


for name, start, end in [
    ("csv-in", "csv", "parquet"),
    ("gzip-in", "csv.gz", "parquet"),
    ("zstd-in", "csv.zst", "parquet"),
    ("json-in", "json", "parquet"),
    ("jsonl-in", "jsonl", "parquet"),
    ("parquet-in", "parquet", "parquet"),
    ("csv-out", "parquet", "csv"),
    ("gzip-out", "parquet", "csv.gz"),
    ("json-out", "parquet", "json"),
    ("jsonl-out", "parquet", "jsonl"),
]:
    benchmark("wide", name)(partial(between_formats, start, end))


@benchmark("wide", "european-csv")
def european_csv(bench: Bench) -> None:
    for table in map(invoices, bench.sizes(2 * ROWS)):
        spelled = "replace(CAST(price AS text), '.', ',') AS price, strftime(shipped, '%d.%m.%Y') AS shipped"
        query = f"SELECT * REPLACE ({spelled}) FROM {bench.data.source(table)}"
        source = bench.data.write(query, bench.folder / f"{table.name}.csv", "DELIMITER ';'")
        source.write_text(source.read_text("utf-8"), "cp1252", newline="\r\n")
        read = f"FROM read_csv('{source}', encoding = 'latin-1', decimal_separator = ',', dateformat = '%d.%m.%Y')"
        options = {"encoding": "windows-1252", "decimal_separator": ",", "date_format": "DD.MM.YYYY"}
        convert(bench, table, source, "parquet", duckdb(bench, read, "parquet"), **options)


@benchmark("wide", "glob")
def glob(bench: Bench) -> None:
    """Files of 20 rows each."""
    for files in bench.sizes(1000, small=5):
        table, folder = invoices(20 * files), bench.folder / f"{files}-files"
        header, *lines = bench.data.file(table).read_bytes().splitlines(keepends=True)
        folder.mkdir()
        for n in range(files):
            (folder / f"{n:07}.csv").write_bytes(b"".join([header, *lines[20 * n : 20 * n + 20]]))
        convert(bench, table, folder / "*.csv", "parquet", duckdb(bench, f"FROM '{folder}/*.csv'", "parquet"))


@benchmark("wide", "xlsx-in")
def xlsx_in(bench: Bench) -> None:
    for table in map(invoices, bench.sizes(20_000)):
        source = bench.data.file(table, "xlsx")
        convert(bench, table, source, "csv", floors.command(floors.read_xlsx, source, bench.folder / "out.csv"))


@benchmark("wide", "xlsx-out")
def xlsx_out(bench: Bench) -> None:
    for table in map(invoices, bench.sizes(10_000)):
        source = bench.data.file(table)
        convert(bench, table, source, "xlsx", floors.command(floors.write_xlsx, source, bench.folder / "out.xlsx"))


def engine(sql: str, bench: Bench) -> None:
    for table in map(shipments, bench.sizes(5 * ROWS)):
        query = f"WITH a AS (FROM {bench.data.source(table)}) {sql}"
        work = bench.into_file(table.rows, "out.parquet", query, ordered="ORDER BY" in sql)
        bench.floor("DuckDB", work, duckdb(bench, query, "parquet"))
        ingest = {"name": "a", "file": str(bench.data.file(table, "parquet"))}
        bench.every_way(work, {"ingest": [ingest], "transform": [{"sql": sql}], "publish": [{"file": "out.parquet"}]})


for name, sql in QUERIES.items():
    benchmark("wide", f"engine-{name}")(partial(engine, sql))
