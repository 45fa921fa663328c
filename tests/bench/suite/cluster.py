"""Starts coordinators and workers on loopback, with default settings."""

import os
import secrets
import socket
from collections.abc import Callable
from pathlib import Path

from suite.client import Client


def phaseline(*arguments: str | Path, **settings: object) -> list[str]:
    """A command line for the binary under test. Each setting becomes a `PHASELINE_` variable."""
    variables = [f"PHASELINE_{name}={value}" for name, value in settings.items()]
    return ["env", *variables, os.path.abspath(os.environ["PHASELINE_BIN"]), *map(str, arguments)]


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Cluster:
    def __init__(
        self, state_url: str, amqp_url: str, folder: Path, namespace: str, spawn: Callable[[list[str]], None]
    ) -> None:
        """`spawn` starts a process, which its owner later stops."""
        self.spawn = spawn
        self.token = secrets.token_hex(16)
        self.client = Client(self.token)
        self.addresses: list[str] = []
        self.settings = {
            "DATABASE_URL": state_url,
            "AMQP_URL": amqp_url,
            "DATA_URL": (folder / "data").as_uri(),
            "NAMESPACE": namespace,
            "SECRET_KEY": secrets.token_hex(32),
            "ADMIN_TOKEN": self.token,
            "WORKER_TOKEN": secrets.token_hex(16),
            "LOG": "phaseline=warn",
        }

    def add_coordinator(self) -> None:
        address = free_address()
        self.spawn(phaseline("coordinator", LISTEN=address, HTTP_LISTEN="127.0.0.1:0", **self.settings))
        self.client.connect(address)
        self.addresses.append(address)

    def add_worker(self, **settings: object) -> None:
        # Each worker has another coordinator first.
        self.addresses.append(self.addresses.pop(0))
        self.spawn(phaseline("worker", URL=",".join(self.addresses), **self.settings, **settings))

    def command(self, *arguments: str | Path) -> list[str]:
        return phaseline(*arguments, URL=self.addresses[0], TOKEN=self.token)
