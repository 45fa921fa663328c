"""Many small jobs on a cluster, each of which leaves rows in the table `steps`."""

import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from suite.bench import Bench, Work
from suite.client import THREE_INSERTS
from suite.processes import Sample
from suite.workspace import Installation

STEPS = "job bigint, step integer"
THREADS = 4
T = TypeVar("T")


def in_threads(action: Callable[[int], T], numbers: Iterable[int]) -> list[T]:
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(action, numbers))


def each_step_once(bench: Bench, jobs: int, steps: int) -> Callable[[], None]:
    """A check of the jobs numbered below `jobs`."""
    wanted = f"FROM range({jobs}) AS a(job), range(1, {steps + 1}) AS b(step)"
    return lambda: bench.workspace.check(bench.workspace.postgres, f"SELECT * FROM steps WHERE job < {jobs}", wanted)


def small_jobs(bench: Bench, jobs: int, steps: int = 3) -> Work:
    return Work(jobs, each_step_once(bench, jobs, steps), bench.workspace.postgres.recreate("steps", STEPS))


def flood(on: Installation, jobs: int, document: str = THREE_INSERTS, first: int | None = None) -> Sample:
    """From the first submit until every job has ended. `first` limits the processes whose use is counted."""
    return on.daemons.timed(
        lambda: on.client.wait_all(in_threads(lambda job: on.client.submit(document, job=job), range(jobs))), first
    )


def median_time(action: Callable[[int], object], times: int) -> Sample:
    def once(number: int) -> float:
        start = time.perf_counter()
        action(number)
        return time.perf_counter() - start

    return Sample(statistics.median(map(once, range(times))))
