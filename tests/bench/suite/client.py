"""A gRPC client for the coordinators of a cluster."""

import functools
import importlib
import itertools
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc
from grpc_tools import protoc

PROTO = Path(__file__).resolve().parents[3] / "proto"
PATIENCE_S = 600
THREE_INSERTS = """
name: bench
params: {job: {type: int}}
pre:
  - {connection: db, sql: "INSERT INTO steps VALUES (${job}, 1)"}
  - {connection: db, sql: "INSERT INTO steps VALUES (${job}, 2)"}
post:
  - {connection: db, sql: "INSERT INTO steps VALUES (${job}, 3)"}
"""


@functools.cache
def protocol() -> SimpleNamespace:
    """Compiles the protocol, and returns the names of all its modules."""
    includes = [f"-I{PROTO}", f"-I{Path(protoc.__file__).parent / '_proto'}"]
    files = [str(path) for path in PROTO.glob("phaseline/v1/*.proto")]
    names: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        if protoc.main(["protoc", *includes, f"--python_out={folder}", f"--grpc_python_out={folder}", *files]):
            raise RuntimeError("the protocol did not compile")
        sys.path.append(folder)
        for module in sorted(Path(folder).glob("phaseline/v1/*.py")):
            names |= vars(importlib.import_module(f"phaseline.v1.{module.stem}"))
        sys.path.remove(folder)
    return SimpleNamespace(**names)


class Client:
    """Calls go to the coordinators in turn. Threads may share a client."""

    def __init__(self, token: str) -> None:
        self.api = protocol()
        self.options = {"metadata": (("authorization", f"Bearer {token}"),), "timeout": PATIENCE_S}
        self.channels: list[Any] = []

    def connect(self, address: str) -> None:
        channel = grpc.insecure_channel(address, [("grpc.initial_reconnect_backoff_ms", 100)])
        self.channels.append(channel)
        grpc.channel_ready_future(channel).result(60)
        self.stubs = itertools.cycle([self.api.JobServiceStub(channel) for channel in self.channels])

    def add_connection(self, name: str, url: str) -> None:
        request = self.api.AddConnectionRequest(name=name, url=url)
        self.api.ConnectionServiceStub(self.channels[0]).AddConnection(request, **self.options)

    def submit(self, document: str, **params: int) -> str:
        texts = {name: str(value) for name, value in params.items()}
        request = self.api.SubmitJobRequest(document=document, params=texts)
        return str(next(self.stubs).SubmitJob(request, **self.options).id)

    def wait(self, job: str) -> None:
        report = next(self.stubs).WaitJob(self.api.WaitJobRequest(id=job), **self.options)
        if report.state != self.api.STATE_SUCCEEDED:
            errors = [step.error.message for phase in report.phases for step in phase.steps if step.error.message]
            raise RuntimeError(f"job {job} did not succeed: {errors[:1]}")

    def wait_all(self, jobs: Sequence[str]) -> None:
        """Older jobs go first, so after the newest has ended, a listing finds few that have not."""
        self.wait(max(jobs))
        oldest = min(jobs)
        request = self.api.ListJobsRequest(page_size=1000)
        while True:
            page = next(self.stubs).ListJobs(request, **self.options)
            for job in page.jobs:
                if job.id >= oldest and job.state != self.api.STATE_SUCCEEDED:
                    self.wait(job.id)
            request.page_token = page.next_page_token
            if not request.page_token or page.jobs[-1].id <= oldest:
                return

    def close(self) -> None:
        for channel in self.channels:
            channel.close()
