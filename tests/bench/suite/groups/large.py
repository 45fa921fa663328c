"""Files far larger than the memory that Phaseline may use. Needs about 20 GB of disk."""

from functools import partial

from suite.bench import Bench, benchmark
from suite.moves import Load, after_checkpoint
from suite.tables import shipments

# About 3 GB as CSV.
ROWS = 20_000_000
QUERIES = {
    "sort": "SELECT * FROM a ORDER BY price, id",
    "join": "SELECT a.*, p.tracking AS parent_tracking, p.note AS parent_note FROM a JOIN a AS p ON a.parent = p.id",
}


@benchmark("large", "large-load")
def load(bench: Bench) -> None:
    """A ratio of 1 is linear."""
    db = bench.workspace.postgres
    for rows in (ROWS // 10, ROWS):
        case = Load(bench, shipments(bench.scaled(rows)), db)
        label = f"{case.csv.stat().st_size / 1e6:,.0f} MB of CSV to PostgreSQL"
        bench.command(label, after_checkpoint(bench, case.work), bench.local("run", case.job), floor=rows < ROWS)
    db.run("TRUNCATE target")


def spill(sql: str, bench: Bench) -> None:
    table = shipments(bench.scaled(ROWS))
    wanted = f"WITH a AS (FROM {bench.data.source(table)}) {sql}"
    work = bench.into_file(table.rows, "out.parquet", wanted, ordered="ORDER BY" in sql)
    ingest = {"name": "a", "file": str(bench.data.file(table))}
    job = {"ingest": [ingest], "transform": [{"sql": sql}], "publish": [{"file": "out.parquet"}]}
    bench.command("`run`, limited to 512 MiB", work, bench.local("run", job, MEMORY_LIMIT="512MiB"))


for name, sql in QUERIES.items():
    benchmark("large", f"large-{name}")(partial(spill, sql))
