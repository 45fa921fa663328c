"""What a benchmark is, and how it times and checks each way of doing its work."""

import json
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from suite.cluster import phaseline
from suite.databases import Database
from suite.processes import Command, Sample, execute, timed
from suite.report import Row
from suite.workspace import Installation, Workspace

Job = Mapping[str, object]
Benchmark = Callable[["Bench"], None]
GROUPS: dict[str, dict[str, Benchmark]] = {"core": {}, "wide": {}, "growth": {}, "large": {}}
SMALL = 100


def benchmark(group: str, name: str) -> Callable[[Benchmark], Benchmark]:
    return lambda function: GROUPS[group].setdefault(name, function)


@dataclass(frozen=True)
class Work:
    """`size` counts rows, statements or jobs. `reset` runs before each timing, and `check` after it."""

    size: int
    check: Callable[[], None] = lambda: None
    reset: Command = field(default_factory=list)


@dataclass
class Bench:
    name: str
    workspace: Workspace
    scale: float
    runs: int
    keep: bool
    rows: list[Row] = field(default_factory=list)
    # Later rows are compared with it.
    last_floor: Row | None = None

    def __post_init__(self) -> None:
        self.data = self.workspace.data
        self.folder = self.workspace.folder / self.name
        self.folder.mkdir()

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def sizes(self, large: int, small: int = SMALL) -> list[int]:
        return sorted({min(small, self.scaled(large)), self.scaled(large)})

    def measure(self, label: str, work: Work, action: Callable[[], Sample], floor: bool = False) -> None:
        row = Row(self.name, label, work.size, self.last_floor)
        if floor:
            row.floor = self.last_floor = row
        try:
            for _ in range(self.runs):
                if work.reset:
                    execute(work.reset)
                row.samples.append(action())
                work.check()
        except Exception as error:  # noqa: BLE001
            row.error = f"{type(error).__name__}: {error}"
        self.add(row)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        print(*row.cells(), " ".join((row.error or "").split()), sep="  ", file=sys.stderr)

    def command(self, label: str, work: Work, command: Command, floor: bool = False) -> None:
        self.measure(label, work, lambda: timed(command), floor)
        if self.keep:
            reset = self.folder / f"reset-{len(self.rows) - 1}.sh"
            reset.write_text(f"{shlex.join(work.reset)}\n")
            print(f"    sh {reset}\n    {shlex.join(command)}", file=sys.stderr)

    def floor(self, label: str, work: Work, command: Command) -> None:
        self.command(label, work, command, floor=True)

    def job_file(self, job: Job) -> Path:
        path = self.folder / f"job-{len(self.rows)}.yaml"
        path.write_text(json.dumps(job, indent=1))
        return path

    def local(self, verb: str, job: Job, connections: Mapping[str, str] = {}, **settings: object) -> Command:
        """The command that runs the job in its own process. The connection `db` is PostgreSQL unless given."""
        urls = {"db": self.workspace.postgres.url, **connections}
        options = [f"--connection={name}={url}" for name, url in urls.items()]
        return phaseline(verb, self.job_file(job), *options, HOME=self.folder / "home", **settings)

    def remote(self, verb: str, option: str, work: Work, job: Job) -> None:
        on = self.workspace.installation
        label, command = f"`{verb} {option}`", on.cluster.command(verb, option, self.job_file(job))
        self.measure(label, work, lambda: on.daemons.timed(lambda: execute(command)))

    def grpc(self, label: str, work: Work, job: Job, on: Installation, floor: bool = False) -> None:
        document = json.dumps(job, indent=1)
        self.measure(label, work, lambda: on.daemons.timed(lambda: on.client.wait(on.client.submit(document))), floor)

    def every_way(self, work: Work, job: Job, *databases: Database) -> None:
        """The job may also name each of `databases`, by its client."""
        urls = {database.client: database.url for database in databases}
        self.command("`run`", work, self.local("run", job, urls))
        on = self.workspace.installation
        for name, url in urls.items():
            on.client.add_connection(name, url)
        self.remote("submit", "--wait", work, job)
        # With files to send or fetch, a client of our own would only repeat the calls that `submit` makes.
        if 'file":' not in json.dumps(job):
            self.grpc("gRPC", work, job, on)

    def into_file(self, size: int, name: str, wanted: str, ordered: bool = True) -> Work:
        """Work that leaves the rows of the DuckDB query `wanted` in a file beside the job."""
        path = self.folder / name
        return Work(size, lambda: self.data.check(path, wanted, ordered), ["rm", "-f", str(path)])

    def into_table(self, size: int, database: Database, wanted: str, reset: Command) -> Work:
        """Work that leaves the rows of the DuckDB query `wanted` in the table `target`."""
        return Work(size, lambda: self.workspace.check(database, "SELECT * FROM target", wanted), reset)
