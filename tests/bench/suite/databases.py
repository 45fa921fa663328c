"""The databases, each through its own command-line client."""

import secrets
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote, urlsplit

from suite.processes import Command, execute, shell


class Database(ABC):
    client: str
    url: str

    @abstractmethod
    def sql(self, sql: str) -> Command:
        """Runs statements, and prints bare values."""

    @abstractmethod
    def script(self, path: Path) -> Command: ...

    @abstractmethod
    def load(self, table: str, csv: Path) -> Command: ...

    @abstractmethod
    def export(self, query: str, tsv: Path) -> Command: ...

    def run(self, sql: str) -> str:
        return execute(self.sql(sql)).strip()

    def recreate(self, table: str, definition: str) -> Command:
        return self.sql(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({definition})")


class Server(Database):
    """A new database on a server."""

    DROP = "DROP DATABASE {}"

    def __init__(self, server_url: str, cleanup: ExitStack) -> None:
        name = f"phaseline_bench_{secrets.token_hex(4)}"
        self.url = server_url
        self.run(f"CREATE DATABASE {name}")
        cleanup.callback(execute, self.sql(self.DROP.format(name)))
        self.url = urlsplit(server_url)._replace(path=name).geturl()


class Postgres(Server):
    client = "psql"
    DROP = "DROP DATABASE {} WITH (FORCE)"

    def psql(self, *arguments: str) -> Command:
        return ["env", "PGCLIENTENCODING=UTF8", "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.url, *arguments]

    def sql(self, sql: str) -> Command:
        return self.psql("-c", sql)

    def script(self, path: Path) -> Command:
        return self.psql("-f", str(path))

    def load(self, table: str, csv: Path) -> Command:
        return self.sql(f"\\copy {table} FROM '{csv}' (FORMAT csv, HEADER)")

    def export(self, query: str, tsv: Path) -> Command:
        return self.sql(f"\\copy ({query}) TO '{tsv}' (FORMAT csv, HEADER, DELIMITER E'\\t')")


class MariaDb(Server):
    client = "mariadb"

    def mariadb(self, *arguments: str) -> Command:
        url = urlsplit(self.url)
        login = [f"--host={url.hostname}", f"--port={url.port or 3306}", f"--user={unquote(url.username or '')}"]
        options = ["--batch", "--quick", "--local-infile", "--default-character-set=utf8mb4", url.path[1:]]
        password = f"MYSQL_PWD={unquote(url.password or '')}"
        return ["env", password, "mariadb", "--no-defaults", *login, *options, *arguments]

    def sql(self, sql: str) -> Command:
        return self.mariadb("--skip-column-names", "-e", sql)

    def script(self, path: Path) -> Command:
        return shell(self.mariadb(), "<", path)

    def load(self, table: str, csv: Path) -> Command:
        layout = "CHARACTER SET utf8mb4 FIELDS TERMINATED BY ',' IGNORE 1 LINES"
        return self.sql(f"LOAD DATA LOCAL INFILE '{csv}' INTO TABLE {table} {layout}")

    def export(self, query: str, tsv: Path) -> Command:
        return shell(self.mariadb("-e", query), ">", tsv)


class Sqlite(Database):
    client = "sqlite3"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.url = f"sqlite://{path}"

    def sql(self, sql: str) -> Command:
        return ["sqlite3", "-bail", "-cmd", ".timeout 60000", str(self.path), sql]

    def script(self, path: Path) -> Command:
        return self.sql(f".read '{path}'")

    def load(self, table: str, csv: Path) -> Command:
        return self.sql(f".import --csv --skip 1 '{csv}' {table}")

    def export(self, query: str, tsv: Path) -> Command:
        return shell(["sqlite3", "-header", "-tabs", str(self.path), query], ">", tsv)
