"""Results, and their Markdown."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median

from suite.processes import Sample

HEADER = """\
| Benchmark | Way | Size | Time | A second | × floor | Peak MiB | CPU s |
|---|---|--:|--:|--:|--:|--:|--:|"""
LEGEND = """\
Times are those of the whole process, start-up included. `× floor` is the time for each unit of size, against the floor
above it, so lower is better. Memory and CPU are the command's or, on a cluster, its coordinators' and workers' together;
never the database's or the broker's. Most of `wide` shares one cluster, whose memory includes what earlier jobs left."""


@dataclass
class Row:
    benchmark: str
    label: str
    size: int
    floor: "Row | None" = None
    samples: list[Sample] = field(default_factory=list)
    error: str | None = None

    def seconds(self) -> float:
        return median(sample.seconds for sample in self.samples)

    def rate(self) -> float:
        return self.size / self.seconds()

    def ratio(self) -> str:
        if self.floor is None or self.floor.error:
            return ""
        return "floor" if self.floor is self else f"{self.floor.rate() / self.rate():.2f}"

    def cells(self) -> list[str]:
        start = [self.benchmark, self.label, f"{self.size:,}"]
        if self.error:
            return [*start, "**failed**", "", "", "", ""]
        seconds = self.seconds()
        return [
            *start,
            f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms",
            f"{self.rate():,.0f}" if self.size > 1 else "",
            self.ratio(),
            middle((sample.peak_mib for sample in self.samples), ".0f"),
            middle((sample.cpu_seconds for sample in self.samples), ".2f"),
        ]


def middle(values: Iterable[float | None], style: str) -> str:
    known = [value for value in values if value is not None]
    return format(median(known), style) if known else ""


def preamble(scale: float, runs: int) -> str:
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    machine = f"{os.cpu_count()} cores, {gib:.0f} GiB, load {os.getloadavg()[0]:.1f} at the start"
    return f"Scale {scale:g}, medians of {runs}; {machine}.\n\n{LEGEND}"


def table(title: str, rows: Sequence[Row]) -> str:
    lines = [f"| {' | '.join(row.cells())} |" for row in rows]
    failures = [f"- {row.benchmark}, {row.label}: {' '.join(row.error.split())}" for row in rows if row.error]
    return "\n".join(["", f"## {title}", "", HEADER, *lines, "", *failures]).rstrip()
