"""What a job costs apart from its data: start-up, validation, long scripts and hand-offs."""

from pathlib import Path

from suite.bench import Bench, Job, Work, benchmark
from suite.data import expect
from suite.moves import Load
from suite.processes import shell
from suite.tables import shipments
from suite.traffic import small_jobs
from suite.workspace import Installation


def script_of_inserts(bench: Bench, statements: int) -> tuple[Path, Job]:
    path = bench.folder / f"{statements}.sql"
    path.write_text("".join(f"INSERT INTO steps VALUES ({job}, 1);\n" for job in range(statements)))
    return path, {"pre": [{"connection": "db", "sql_file": path.name}]}


@benchmark("wide", "start-up")
def start_up(bench: Bench) -> None:
    insert, work = "INSERT INTO steps VALUES (0, 1)", small_jobs(bench, 1, steps=1)
    job = {"pre": [{"connection": "db", "sql": insert}]}
    bench.floor("psql", work, bench.workspace.postgres.sql(insert))
    first = Work(1, work.check, shell(work.reset, "&&", ["rm", "-rf", str(bench.folder / "home")]))
    bench.command("`run`, the first time", first, bench.local("run", job))
    bench.every_way(work, job)


@benchmark("wide", "validate")
def validate(bench: Bench) -> None:
    db = bench.workspace.postgres

    def nothing_ran() -> None:
        expect("rows written", db.run("SELECT count(*) FROM steps"), "0")

    for statements in bench.sizes(10_000, small=1):
        job = script_of_inserts(bench, statements)[1]
        work = Work(statements, nothing_ran, small_jobs(bench, statements).reset)
        bench.command("`validate`", work, bench.local("validate", job))
        bench.remote("validate", "--remote", work, job)


@benchmark("wide", "script")
def script(bench: Bench) -> None:
    for statements in bench.sizes(100_000):
        (path, job), work = script_of_inserts(bench, statements), small_jobs(bench, statements, steps=1)
        bench.floor("psql", work, bench.workspace.postgres.psql("--single-transaction", f"--file={path}"))
        bench.every_way(work, job)


@benchmark("wide", "hand-off")
def hand_off(bench: Bench) -> None:
    """A step with a timeout of its own is a task of its own, so its rows pass through the dataset store."""
    db = bench.workspace.postgres
    with Installation(bench.workspace) as on:
        on.start(workers=2, SLOTS=1)
        for table in map(shipments, bench.sizes(100_000)):
            load = Load(bench, table, db)
            steps = {
                "ingest": {"name": "a", "connection": "db", "table": bench.workspace.table(db, table)},
                "transform": {"sql": "SELECT * FROM a WHERE id > 0"},
                "publish": load.publish,
            }
            plain = {phase: [step] for phase, step in steps.items()}
            apart = {phase: [{**step, "timeout": "1h"}] for phase, step in steps.items()}
            bench.grpc("gRPC, steps free to share a task", load.work, plain, on, floor=True)
            bench.grpc("gRPC, a task a step, two workers", load.work, apart, on)
            bench.command("`run`, a task a step", load.work, bench.local("run", apart))
