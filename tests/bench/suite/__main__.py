"""The command line: picks benchmarks, runs them and prints their tables."""

import argparse
import importlib
import math
import pkgutil
import signal
import sys
import time

from suite import groups, report
from suite.bench import GROUPS, Bench, Benchmark
from suite.workspace import Workspace

NOTES = """
  A is small jobs, B CSV to PostgreSQL, C PostgreSQL to Parquet, D PostgreSQL to PostgreSQL, and E per-row SQL.

environment:
  PHASELINE_BIN
        a binary to time, in place of a release build
  PHASELINE_TEST_POSTGRES_URL, PHASELINE_TEST_MYSQL_URL, PHASELINE_TEST_AMQP_URL
        servers to use, in place of throwaway ones"""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/run",
        description="Times Phaseline beside floors, and checks every result. Tables go to standard output.",
        epilog="groups and their benchmarks:\n" + "".join(f"  {g}: {' '.join(GROUPS[g])}\n" for g in GROUPS) + NOTES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", default=["core", "wide"], help="default: core wide")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiplies the sizes (default 1)")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="timings for each median (default 3)")
    parser.add_argument("--keep", action="store_true", help="leave job files, data and databases; print each command")
    parser.add_argument("--check-arguments", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.names).difference(GROUPS, *GROUPS.values()):
        parser.error(f"no such benchmark or group: {', '.join(sorted(unknown))}; --help lists them")
    if not 0 < arguments.scale < math.inf or arguments.runs < 1:
        parser.error("--scale and --runs must be finite and above 0")
    return arguments


def run_group(benchmarks: dict[str, Benchmark], arguments: argparse.Namespace) -> list[report.Row]:
    rows = []
    with Workspace(arguments.keep) as workspace:
        for name, benchmark in benchmarks.items():
            bench = Bench(name, workspace, arguments.scale, arguments.runs, arguments.keep)
            try:
                benchmark(bench)
            except Exception as error:  # noqa: BLE001
                bench.add(report.Row(name, "set-up", 0, error=f"{type(error).__name__}: {error}"))
            rows += bench.rows
        if arguments.keep:
            print(f"Kept: {workspace.folder}, and the databases in the commands above.", file=sys.stderr)
    return rows


def main() -> int:
    for module in pkgutil.iter_modules(groups.__path__):
        importlib.import_module(f"{groups.__name__}.{module.name}")
    arguments = parse_arguments()
    if arguments.check_arguments:
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up too.
    print(report.preamble(arguments.scale, arguments.runs), flush=True)
    failed = False
    for group, benchmarks in GROUPS.items():
        if chosen := {name: each for name, each in benchmarks.items() if {group, name} & set(arguments.names)}:
            start = time.monotonic()
            rows = run_group(chosen, arguments)
            print(f"{group} took {time.monotonic() - start:.0f} s", file=sys.stderr)
            print(report.table(group, rows), flush=True)
            failed |= any(row.error for row in rows)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
