"""How cost grows with the backlog, the store, a job's steps, the fleet and the distance to the database."""

import itertools
import json
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from suite.bench import Bench, Work, benchmark
from suite.client import THREE_INSERTS
from suite.data import expect
from suite.databases import Postgres
from suite.moves import PerRow
from suite.processes import Sample, execute
from suite.relay import delayed
from suite.report import Row
from suite.tables import invoices
from suite.traffic import each_step_once, flood, in_threads, median_time, small_jobs
from suite.workspace import Installation

FEW = 100
SLOTS = 2
SLEEPER = """
params: {job: {type: int}}
pre: [{connection: db, sql: "INSERT INTO steps SELECT ${job}, 1 FROM pg_sleep(0.1)"}]
"""


class Against:
    """Compares each measurement with the first one of its kind."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.first: dict[str, Row] = {}

    def measure(self, kind: str, setting: str, work: Work, action: Callable[[], Sample]) -> None:
        self.bench.last_floor = self.first.get(kind)
        self.bench.measure(f"{kind}, {setting}", work, action, floor=kind not in self.first)
        self.first.setdefault(kind, self.bench.rows[-1])

    def look_ups(self, setting: str, on: Installation, job: str, state: str) -> None:
        listing, status = on.cluster.command("list", "--json"), on.cluster.command("status", "--json", job)

        def list_jobs(_: int) -> None:
            expect("jobs listed", len(json.loads(execute(listing))), 20)

        def show_job(_: int) -> None:
            expect("state", json.loads(execute(status))["state"], state)

        self.measure("`list`", setting, Work(1), lambda: median_time(list_jobs, 15))
        self.measure("`status`", setting, Work(1), lambda: median_time(show_job, 15))


def behind_backlog(against: Against, depth: int) -> None:
    """Each job that ends is replaced, so the backlog keeps its depth."""
    bench, numbers, setting = against.bench, itertools.count(), f"{depth:,} queued"
    jobs = bench.scaled(2000)
    execute(small_jobs(bench, jobs).reset)
    with Installation(bench.workspace) as on:
        on.start(workers=0)
        queue = deque[tuple[int, str]]()

        def submit(_: int) -> None:
            number = next(numbers)
            queue.append((number, on.client.submit(THREE_INSERTS, job=number)))

        def replace_oldest(_: int) -> None:
            number, job = queue.popleft()
            on.client.wait(job)
            submit(number)

        def turn_over() -> Sample:
            in_threads(replace_oldest, range(3 * FEW))
            return on.daemons.timed(lambda: in_threads(replace_oldest, range(jobs)), first=1)

        def check() -> None:
            each_step_once(bench, min(number for number, _ in queue), steps=3)()

        in_threads(submit, range(depth))
        against.look_ups(setting, on, queue[depth // 2][1], "queued")
        on.cluster.add_worker()
        against.measure("jobs (coordinator's memory and CPU)", setting, Work(jobs, check), turn_over)


@benchmark("growth", "backlog")
def backlog(bench: Bench) -> None:
    against = Against(bench)
    for depth in (FEW, max(FEW, bench.scaled(100_000))):
        behind_backlog(against, depth)


def copy_job(state: Postgres, job: str, copies: int) -> None:
    """Copies an ended job's rows in every table that has any, under ids from the time just before it."""
    millisecond = int(job.replace("-", "")[:12], 16)
    new_id = (
        f"(lpad(to_hex({millisecond} - 60000 - {copies} + n), 12, '0') || '7000800000000000' || '0000')::uuid::text"
    )
    catalog = """
        SELECT table_name, string_agg(quote_ident(column_name), ' ') FROM information_schema.columns
        WHERE table_schema = current_schema() AND is_generated = 'NEVER' AND is_identity = 'NO' GROUP BY 1
        HAVING table_name = 'jobs' OR bool_or(column_name = 'job_id') ORDER BY table_name <> 'jobs'"""
    for line in state.run(catalog).splitlines():
        table, *columns = line.replace("|", " ").split()
        key = "id" if table == "jobs" else "job_id"
        values = ", ".join(new_id if column == key else column for column in columns)
        rows = f"generate_series(1, {copies}) AS n, (SELECT * FROM {table} WHERE {key} = '{job}') AS original"
        state.run(f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {rows}")
    state.run("VACUUM ANALYZE")
    state.run("CHECKPOINT")


def finished_job(on: Installation) -> str:
    """A job that has ended, and whose clean-up has too."""
    job = on.client.submit(THREE_INSERTS, job=0)
    on.client.wait(job)
    for _ in range(600):
        if on.state.run(f"SELECT count(*) FROM tasks WHERE job_id = '{job}'") == "0":
            return job
        time.sleep(0.1)
    raise TimeoutError(f"job {job} has ended but still has tasks")


@benchmark("growth", "history")
def history(bench: Bench) -> None:
    against, work = Against(bench), small_jobs(bench, bench.scaled(2000))
    for copies in (FEW, max(FEW, bench.scaled(1_000_000))):
        execute(work.reset)
        with Installation(bench.workspace) as on:
            on.start()
            copy_job(on.state, finished_job(on), copies)
            setting = f"{copies:,} finished"
            against.look_ups(
                setting, on, on.state.run(f"SELECT id FROM jobs ORDER BY id OFFSET {copies // 2} LIMIT 1"), "succeeded"
            )
            against.measure(
                "jobs (coordinator's memory and CPU)", setting, work, partial(flood, on, work.size, first=1)
            )


@benchmark("growth", "steps")
def steps(bench: Bench) -> None:
    """Size is the number of steps, so a ratio of 1 is linear."""
    cases = []
    for count in map(bench.scaled, (250, 500, 1000, 2000)):
        work = small_jobs(bench, 1, steps=count)
        inserts = [{"connection": "db", "sql": f"INSERT INTO steps VALUES (0, {n + 1})"} for n in range(count)]
        cases.append((Work(count, work.check, work.reset), {"pre": inserts}))
    for n, (work, job) in enumerate(cases):
        bench.command("`run`", work, bench.local("run", job), floor=n == 0)
    for n, (work, job) in enumerate(cases):
        bench.grpc("gRPC", work, job, bench.workspace.installation, floor=n == 0)


@benchmark("growth", "workers")
def fleet(bench: Bench) -> None:
    """Each step sleeps 100 ms in the database, so a worker can end 20 jobs a second."""
    against = Against(bench)
    for coordinators, workers in [(1, 1), (1, 2), (1, 4), (1, 8), (1, 16), (2, 16)]:
        work = small_jobs(bench, bench.scaled(25) * SLOTS * workers, steps=1)
        execute(work.reset)
        with Installation(bench.workspace) as on:
            on.start(coordinators, workers, SLOTS=SLOTS)
            flood(on, 3 * SLOTS * workers, SLEEPER)
            setting = f"coordinators: {coordinators}, workers: {workers}"
            against.measure("waiting steps", setting, work, partial(flood, on, work.size, SLEEPER))


@benchmark("growth", "coordinators")
def second_coordinator(bench: Bench) -> None:
    against, work = Against(bench), small_jobs(bench, bench.scaled(3000))
    for coordinators in (1, 2):
        with Installation(bench.workspace) as on:
            on.start(coordinators, workers=2)
            against.measure("jobs", f"coordinators: {coordinators}", work, partial(flood, on, work.size))


@benchmark("growth", "distance")
def distance(bench: Bench) -> None:
    """A round trip for each row would allow 200 rows a second."""
    for kind, rows in [("postgres", bench.scaled(50_000)), ("mariadb", bench.scaled(2000))]:
        db = getattr(bench.workspace, kind)
        with delayed(db.url, 0.005) as far:
            for verb in ("SELECT", "UPDATE"):
                case = PerRow(bench, verb, rows, invoices(2 * rows), db)
                bench.floor(f"{kind}, per-row {verb}", case.work, bench.local("run", case.job(), {"db": db.url}))
                bench.command("the same, 5 ms away", case.work, bench.local("run", case.job(), {"db": far}))
