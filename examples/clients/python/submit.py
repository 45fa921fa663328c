"""Submits a job file to Phaseline, follows the job, and exits by its state."""

import argparse
import os
import sys
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import grpc
from grpc_status import rpc_status
from phaseline.v1.job_pb2 import STATE_CANCELLED, STATE_FAILED, STATE_SUCCEEDED, Job, State
from phaseline.v1.job_service_pb2 import Refusal, SubmitJobRequest, WatchJobRequest
from phaseline.v1.job_service_pb2_grpc import JobServiceStub

EXIT_CODES = {STATE_SUCCEEDED: 0, STATE_FAILED: 1, STATE_CANCELLED: 130}
NO_OUTCOME = 2
TRIES = 5


def pem(variable: str) -> bytes | None:
    path = os.environ.get(variable)
    return Path(path).read_bytes() if path else None


def connect() -> grpc.Channel:
    url = urlsplit(os.environ.get("PHASELINE_URL", "http://127.0.0.1:7450").split(",")[0])
    if url.scheme == "http":
        return grpc.insecure_channel(url.netloc)
    credentials = grpc.ssl_channel_credentials(
        pem("PHASELINE_TLS_CA"), pem("PHASELINE_TLS_CLIENT_KEY"), pem("PHASELINE_TLS_CLIENT_CERT")
    )
    return grpc.secure_channel(url.netloc, credentials)


def run(jobs: JobServiceStub, request: SubmitJobRequest, token: str) -> Job:
    """Returns the job once it has ended. The key makes it safe to start over after an outage."""
    metadata = [("authorization", f"Bearer {token}")]
    if project := os.environ.get("PHASELINE_PROJECT"):
        metadata.append(("phaseline-project", project))
    failures = 0
    while True:
        try:
            job: Job = jobs.SubmitJob(request, metadata=metadata)
            reports = jobs.WatchJob(WatchJobRequest(id=job.id), metadata=metadata)
            for job in reports:
                print(job.id, State.Name(job.state), flush=True)
                failures = 0
            if job.state in EXIT_CODES:
                return job
        except grpc.RpcError as error:
            failures += 1
            if error.code() != grpc.StatusCode.UNAVAILABLE or failures == TRIES:
                raise
        time.sleep(1)


def explain(error: grpc.RpcError) -> str:
    status, refusal = rpc_status.from_call(error), Refusal()
    if status and any(detail.Unpack(refusal) for detail in status.details):
        return "\n".join(f"{d.file}:{d.line}:{d.column}: {d.message}\n  {d.hint}".rstrip() for d in refusal.diagnostics)
    return f"{error.code().name}: {error.details()}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a job file that names no other file")
    parser.add_argument("key", nargs="?", default=str(uuid.uuid4()), help="submits with one key make one job")
    args = parser.parse_args()
    token = os.environ.get("PHASELINE_TOKEN") or parser.error("set PHASELINE_TOKEN")
    try:
        document = args.file.read_text(encoding="utf-8")
        request = SubmitJobRequest(document=document, file_name=args.file.name, idempotency_key=args.key)
        with connect() as channel:
            job = run(JobServiceStub(channel), request, token)
    except (OSError, UnicodeError) as error:
        parser.error(str(error))
    except grpc.RpcError as error:
        print(explain(error), file=sys.stderr)
        return NO_OUTCOME
    for phase in job.phases:
        for step in phase.steps:
            if step.state == STATE_FAILED:
                print(f"{step.name}: {step.error.message}", file=sys.stderr)
    return EXIT_CODES[job.state]


if __name__ == "__main__":
    sys.exit(main())
