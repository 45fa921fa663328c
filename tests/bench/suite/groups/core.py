"""The five headline workloads."""

from suite import floors
from suite.bench import Bench, Work, benchmark
from suite.client import THREE_INSERTS
from suite.moves import Load, PerRow, after_checkpoint
from suite.processes import Sample, execute, shell
from suite.tables import shipments
from suite.traffic import flood, median_time, small_jobs
from suite.workspace import Installation

ROWS = 1_000_000
IDLE_SAMPLES = 200


def pgbench(bench: Bench, clients: int, jobs_each: int) -> float:
    """Seconds for a job's three commits, over all clients."""
    script = bench.folder / "job.sql"
    script.write_text("".join(f"INSERT INTO steps VALUES (:client_id, {step});\n" for step in (1, 2, 3)))
    options = ["-n", "-M", "prepared", f"-c{clients}", f"-t{jobs_each}", f"-f{script}"]
    output = execute(["pgbench", *options, bench.workspace.postgres.url])
    return 1 / float(output.partition("tps = ")[2].split()[0])


@benchmark("core", "A")
def job_rate(bench: Bench) -> None:
    jobs = bench.scaled(4000)
    busy, idle = small_jobs(bench, jobs), small_jobs(bench, IDLE_SAMPLES)
    with Installation(bench.workspace) as on:
        on.start()
        bench.measure(
            "pgbench, 16 clients",
            Work(jobs, reset=busy.reset),
            lambda: Sample(jobs * pgbench(bench, 16, jobs // 16 + 1)),
            floor=True,
        )
        bench.measure("jobs of three INSERTs, gRPC", busy, lambda: flood(on, jobs))
        bench.measure("pgbench, one client, mean", Work(1), lambda: Sample(pgbench(bench, 1, IDLE_SAMPLES)), floor=True)
        bench.measure(
            "one job when idle, p50",
            Work(1, idle.check, idle.reset),
            lambda: median_time(lambda job: on.client.wait(on.client.submit(THREE_INSERTS, job=job)), IDLE_SAMPLES),
        )


@benchmark("core", "B")
def csv_to_postgres(bench: Bench) -> None:
    table, db = shipments(bench.scaled(ROWS)), bench.workspace.postgres
    load, binary = Load(bench, table, db), bench.folder / "rows.bin"
    work = after_checkpoint(bench, load.work)
    db.run(f"\\copy {bench.workspace.table(db, table)} TO '{binary}' (FORMAT binary)")
    bench.floor("psql, binary COPY of a ready file", work, db.sql(f"\\copy target FROM '{binary}' (FORMAT binary)"))
    bench.command("CSV to PostgreSQL", work, bench.local("run", load.job))


@benchmark("core", "C")
def postgres_to_parquet(bench: Bench) -> None:
    table, db = shipments(bench.scaled(ROWS)), bench.workspace.postgres
    name = bench.workspace.table(db, table)
    copy = shell(db.sql(f"COPY {name} TO STDOUT (FORMAT binary)"), "> /dev/null")
    bench.floor("psql, binary COPY TO STDOUT", Work(table.rows), copy)
    job = {"ingest": [{"connection": "db", "table": name}], "publish": [{"file": "out.parquet"}]}
    work = bench.into_file(table.rows, "out.parquet", f"FROM {bench.data.source(table)}", ordered=False)
    bench.command("PostgreSQL to Parquet", work, bench.local("run", job))


@benchmark("core", "D")
def postgres_to_postgres(bench: Bench) -> None:
    table, db = shipments(bench.scaled(ROWS)), bench.workspace.postgres
    name, other = bench.workspace.table(db, table), bench.workspace.new_postgres(bench.workspace.leftovers)
    load = Load(bench, table, other, "other")
    work = after_checkpoint(bench, load.work)
    read, write = f"COPY {name} TO STDOUT (FORMAT binary)", "COPY target FROM STDIN (FORMAT binary)"
    bench.floor("psql, piped binary COPY", work, shell(db.sql(read), "|", other.sql(write)))
    job = {"ingest": [{"connection": "db", "table": name}], "publish": [load.publish]}
    bench.command("PostgreSQL to PostgreSQL", work, bench.local("run", job, {"other": other.url}))


@benchmark("core", "E")
def per_row(bench: Bench) -> None:
    table, db = shipments(bench.scaled(200_000)), bench.workspace.postgres
    for verb in ("SELECT", "UPDATE"):
        case = PerRow(bench, verb, bench.scaled(100_000), table, db)
        keys = f"SELECT * FROM {bench.workspace.table(db, case.keys)} ORDER BY turn"
        statement = case.sql("k.{}") + (" INTO found_row" if case.reads else "")
        loop = f"DO $$ DECLARE k record; found_row record; BEGIN FOR k IN {keys} LOOP {statement}; END LOOP; END $$"
        bench.floor(f"PL/pgSQL loop, {verb}", case.work_without_output, db.sql(loop))
        psycopg = floors.command(
            floors.psycopg_pipelined, db.url, case.sql("%({})s"), case.csv, bench.folder / "out.csv"
        )
        bench.command(f"psycopg pipelined, {verb}", case.work, psycopg)
        bench.command(f"per-row {verb}", case.work, bench.local("run", case.job()))
