"""What the benchmarks of a group share: a folder, generated data, databases and a cluster."""

import os
import secrets
import shutil
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import pika

from suite.cluster import Cluster
from suite.data import Data
from suite.databases import Database, MariaDb, Postgres, Sqlite
from suite.processes import Daemons, execute
from suite.tables import Table


class Workspace(ExitStack):
    """Leaving it stops its processes and, without `keep`, deletes all that it made."""

    def __init__(self, keep: bool) -> None:
        super().__init__()
        self.leftovers = ExitStack() if keep else self.enter_context(ExitStack())
        self.folder = Path(tempfile.mkdtemp(prefix="phaseline-bench-"))
        self.leftovers.callback(shutil.rmtree, self.folder)
        self.data = Data(self.folder)
        self.callback(self.data.duck.close)
        self.loaded: set[tuple[str, str]] = set()

    def new_postgres(self, cleanup: ExitStack) -> Postgres:
        return Postgres(os.environ["PHASELINE_TEST_POSTGRES_URL"], cleanup)

    @cached_property
    def postgres(self) -> Postgres:
        return self.new_postgres(self.leftovers)

    @cached_property
    def mariadb(self) -> MariaDb:
        return MariaDb(os.environ["PHASELINE_TEST_MYSQL_URL"], self.leftovers)

    @cached_property
    def sqlite(self) -> Sqlite:
        return Sqlite(self.folder / "bench.db")

    @cached_property
    def installation(self) -> "Installation":
        return self.enter_context(Installation(self)).start()

    def table(self, database: Database, table: Table) -> str:
        """Loads the table once, with a primary key if `id` comes first, and returns its name. It is only to be read."""
        if (database.url, table.name) not in self.loaded:
            execute(database.recreate(table.name, table.definition(keyed=table.columns[0][0] == "id")))
            execute(database.load(table.name, self.data.file(table)))
            if isinstance(database, Postgres):
                database.run(f"VACUUM (FREEZE, ANALYZE) {table.name}")
            self.loaded.add((database.url, table.name))
        return table.name

    def check(self, database: Database, found: str, wanted: str) -> None:
        """The query `found` on the database must give the rows of `wanted` in DuckDB, in any order."""
        export = self.folder / "table.tsv"
        execute(database.export(found, export))
        self.data.check(export, wanted, ordered=False)
        export.unlink()


class Installation(ExitStack):
    """A cluster with a state database and a queue of its own, which go when it is left."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace

    def start(self, coordinators: int = 1, workers: int = 1, **worker_settings: object) -> "Installation":
        namespace, amqp_url = f"bench{secrets.token_hex(4)}", os.environ["PHASELINE_TEST_AMQP_URL"]
        self.state = self.workspace.new_postgres(self)
        self.callback(delete_queue, amqp_url, f"{namespace}.v1.default")
        self.daemons = Daemons()
        self.callback(self.daemons.stop)
        self.cluster = Cluster(
            self.state.url, amqp_url, self.workspace.folder / namespace, namespace, self.daemons.spawn
        )
        self.client = self.cluster.client
        self.callback(self.client.close)
        for _ in range(coordinators):
            self.cluster.add_coordinator()
        for _ in range(workers):
            self.cluster.add_worker(**worker_settings)
        self.client.add_connection("db", self.workspace.postgres.url)
        if workers:
            self.client.wait(self.client.submit("pre: [{connection: db, sql: SELECT 1}]"))
        return self


def delete_queue(amqp_url: str, queue: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(amqp_url)) as connection:
        connection.channel().queue_delete(queue)
