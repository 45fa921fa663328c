"""Runs processes, and measures their time, memory and CPU. Linux only."""

import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

Command = list[str]
TIME_LIMIT_S = 1800


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_mib: float | None = None
    cpu_seconds: float | None = None


def shell(*parts: Command | Path | str) -> Command:
    """Joins commands and paths by operators, as in `shell(command, ">", path)`."""
    words = [
        shlex.join(part) if isinstance(part, list) else shlex.quote(str(part)) if isinstance(part, Path) else part
        for part in parts
    ]
    return ["bash", "-o", "pipefail", "-c", " ".join(words)]


def execute(command: Command) -> str:
    """Returns what the command prints. A failure raises, and an interruption ends the command's children too."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True, start_new_session=True
    ) as process:
        try:
            output, errors = process.communicate(timeout=TIME_LIMIT_S)
        except BaseException:
            # After an interruption, `communicate` waits a moment, so the command may have ended.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        raise RuntimeError(f"exit code {process.returncode}: {errors[-600:]} {output[-600:]}")
    return output


def timed(command: Command) -> Sample:
    # A direct child would inherit this process's peak memory; one of GNU time's does not.
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        execute(["time", "-f", "%M %U %S", "-o", usage.name, *command])
        seconds = time.perf_counter() - start
        kib, user, system = map(float, usage.read().split())
    return Sample(seconds, kib / 1024, user + system)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


class Daemons:
    """Processes that serve until they are stopped."""

    def __init__(self) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []

    def spawn(self, command: Command) -> None:
        self.processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL))

    def timed(self, action: Callable[[], object], first: int | None = None) -> Sample:
        """Times the action, and sums what the daemons, or the `first` so many, use meanwhile."""
        pids = [process.pid for process in self.processes[:first]]
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
        cpu, start = sum(map(cpu_seconds, pids)), time.perf_counter()
        action()
        seconds = time.perf_counter() - start
        return Sample(seconds, sum(map(peak_mib, pids)), sum(map(cpu_seconds, pids)) - cpu)

    def stop(self) -> None:
        for process in reversed(self.processes):
            process.kill()
            process.wait()
