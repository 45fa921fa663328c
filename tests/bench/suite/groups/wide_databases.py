"""Tables of awkward shapes, the publish modes, MariaDB and SQLite."""

from collections.abc import Callable
from functools import partial

from suite.bench import Bench, benchmark
from suite.databases import Database
from suite.moves import Load, PerRow, refill
from suite.processes import execute, shell
from suite.tables import Table, documents, invoices, letters, surveys

ROWS = 100_000


def load_and_read(shape: Callable[[int], Table], large: int, small: int, kind: str, bench: Bench) -> None:
    """From CSV into a table, and from there to TSV."""
    db: Database = getattr(bench.workspace, kind)
    for table in map(shape, bench.sizes(large, small)):
        load = Load(bench, table, db, db.client)
        bench.floor(f"{db.client}, load", load.work, db.load("target", load.csv))
        bench.every_way(load.work, load.job, db)

        execute(load.work.reset)
        execute(db.load("target", load.csv))
        work = bench.into_file(table.rows, "out.tsv", f"FROM {bench.data.source(table)}", ordered=False)
        bench.floor(f"{db.client}, read", work, db.export("SELECT * FROM target", bench.folder / "out.tsv"))
        job = {"ingest": [{"connection": db.client, "table": "target"}], "publish": [{"file": "out.tsv"}]}
        bench.every_way(work, job, db)


def per_row(kind: str, bench: Bench) -> None:
    db: Database = getattr(bench.workspace, kind)
    for rows in bench.sizes(10_000):
        for verb in ("SELECT", "UPDATE"):
            case, script = PerRow(bench, verb, rows, invoices(2 * rows), db), bench.folder / f"{verb}-{rows}.sql"
            keys = bench.data.duck.execute(case.keys.query()).fetchall()
            statements = [case.template.format(turn=turn, id=key) for turn, key in keys]
            script.write_text(";\n".join(["BEGIN", *statements, "COMMIT;\n"]))
            bench.floor(f"{db.client}, a script of {verb}s", case.work_without_output, db.script(script))
            bench.every_way(case.work, case.job(db.client), db)


benchmark("wide", "500-columns")(partial(load_and_read, surveys, 2000, 10, "postgres"))
benchmark("wide", "long-text")(partial(load_and_read, documents, 200, 2, "postgres"))
benchmark("wide", "multi-line-csv")(partial(load_and_read, letters, ROWS, 100, "postgres"))
for kind in ("mariadb", "sqlite"):
    benchmark("wide", kind)(partial(load_and_read, invoices, ROWS, 100, kind))
    benchmark("wide", f"{kind}-per-row")(partial(per_row, kind))


def into_filled_table(statements: list[str], steps: dict[str, object], bench: Bench) -> None:
    """The table starts with half of the rows, all out of date, and ends with those of a CSV file."""
    db = bench.workspace.postgres
    for table in map(invoices, bench.sizes(ROWS // 2)):
        csv, source = bench.data.file(table), bench.data.source(table)
        reset = shell(refill(bench, db, table, "id % 2 = 0"), "&&", db.sql("UPDATE target SET price = -1"))
        work = bench.into_table(table.rows, db, f"FROM {source}", reset)
        commands = [f"--command={statement.format(csv=csv)}" for statement in statements]
        bench.floor("psql", work, db.psql("--single-transaction", *commands))
        bench.every_way(work, {"ingest": [{"file": str(csv)}], **steps})


TARGET = {"connection": "db", "table": "target"}
COPY = "\\copy {} FROM '{{csv}}' (FORMAT csv, HEADER)"
MERGE = (
    "INSERT INTO target SELECT * FROM {} ON CONFLICT (id) DO UPDATE SET"
    " (account, carrier, price, shipped) = (excluded.account, excluded.carrier, excluded.price, excluded.shipped)"
)
STAGED = ["CREATE TEMP TABLE staged (LIKE target)", COPY.format("staged"), MERGE.format("staged")]
REPLACED = ["DELETE FROM target", COPY.format("target")]
benchmark("wide", "upsert")(
    partial(into_filled_table, STAGED, {"publish": [{**TARGET, "mode": "upsert", "key": "id"}]})
)
benchmark("wide", "replace")(partial(into_filled_table, REPLACED, {"publish": [{**TARGET, "mode": "replace"}]}))
benchmark("wide", "pipelinedata")(
    partial(into_filled_table, STAGED, {"post": [{"connection": "db", "sql": MERGE.format("@pipelinedata()")}]})
)
