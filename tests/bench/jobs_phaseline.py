"""Lets an outside harness drive a Phaseline cluster over gRPC, with jobs of three steps, each one committed INSERT.

The harness makes a `Peer`, submits from several threads and waits. It needs grpcio, grpcio-tools and psycopg, and:

    PHASELINE_BIN   a release build
    PG_URL          a PostgreSQL superuser; the database `peers_jobs` there has the table `steps (job, step)`
    AMQP_URL        RabbitMQ

The cluster has default settings: one coordinator, one worker, fsync, confirms, a quorum queue and receipts.
"""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import psycopg

from suite.client import THREE_INSERTS
from suite.cluster import Cluster

STATE_DATABASE = "phaseline_bench_state"


class Peer:
    def __init__(self, variant: str, spawn: Callable[[list[str]], None]) -> None:
        """`spawn` starts a process that the harness measures and later stops."""
        server = os.environ["PG_URL"].rsplit("/", 1)[0]
        with psycopg.connect(os.environ["PG_URL"], autocommit=True) as admin:
            admin.execute(f"DROP DATABASE IF EXISTS {STATE_DATABASE} WITH (FORCE)")
            admin.execute(f"CREATE DATABASE {STATE_DATABASE}")
        self.folder = tempfile.TemporaryDirectory()
        cluster = Cluster(f"{server}/{STATE_DATABASE}", os.environ["AMQP_URL"], Path(self.folder.name), "bench", spawn)
        self.client = cluster.client
        cluster.add_coordinator()
        cluster.add_worker()
        self.client.add_connection("db", f"{server}/peers_jobs")

    def submit(self, job: int) -> str:
        return self.client.submit(THREE_INSERTS, job=job)

    def wait(self, handle: str) -> None:
        self.client.wait(handle)

    def wait_all(self, handles: Sequence[str]) -> None:
        self.client.wait_all(handles)

    def close(self) -> None:
        self.client.close()
        self.folder.cleanup()
