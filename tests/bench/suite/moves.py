"""Jobs and their checks that several groups time."""

from suite.bench import Bench, Job, Work
from suite.databases import Database
from suite.processes import Command, shell
from suite.tables import Table, lookups


class Load:
    """A CSV file goes into the empty table `target`."""

    def __init__(self, bench: Bench, table: Table, database: Database, connection: str = "db") -> None:
        self.csv = bench.data.file(table)
        reset = database.recreate("target", table.definition())
        self.work = bench.into_table(table.rows, database, f"FROM {bench.data.source(table)}", reset)
        self.publish = {"connection": connection, "table": "target", "mode": "append"}
        self.job: Job = {"ingest": [{"file": str(self.csv)}], "publish": [self.publish]}


def after_checkpoint(bench: Bench, work: Work) -> Work:
    """So that no timing pays for the writes of the one before it."""
    return Work(work.size, work.check, shell(work.reset, "&&", bench.workspace.postgres.sql("CHECKPOINT")))


def refill(bench: Bench, database: Database, table: Table, condition: str = "true") -> Command:
    """Makes `target` a copy of the table, with its primary key."""
    copy = f"INSERT INTO target SELECT * FROM {bench.workspace.table(database, table)} WHERE {condition}"
    return shell(database.recreate("target", table.definition(keyed=True)), "&&", database.sql(copy))


class PerRow:
    """One statement by primary key for each row of a CSV file, in one transaction."""

    def __init__(self, bench: Bench, verb: str, rows: int, table: Table, database: Database) -> None:
        self.keys = lookups(rows, table)
        self.csv = bench.data.file(self.keys)
        source, keys = bench.data.source(table), bench.data.source(self.keys)
        self.reads = verb == "SELECT"
        if self.reads:
            self.template = f"SELECT carrier, price FROM {bench.workspace.table(database, table)} WHERE id = {{id}}"
            wanted = f"SELECT turn, id, carrier, price FROM {keys} JOIN {source} USING (id) ORDER BY turn"
            self.work = bench.into_file(rows, "out.csv", wanted)
        else:
            self.template = "UPDATE target SET account = account + {turn} WHERE id = {id}"
            wanted = f"SELECT id, account + coalesce(turn, 0) AS account FROM {source} LEFT JOIN {keys} USING (id)"
            self.work = bench.into_table(rows, database, wanted, refill(bench, database, table))
        # For a floor that drops what it finds.
        self.work_without_output = Work(rows) if self.reads else self.work

    def sql(self, spelling: str) -> str:
        """The statement, with the name of each value in place of `{}` in `spelling`."""
        return self.template.format(id=spelling.format("id"), turn=spelling.format("turn"))

    def job(self, connection: str = "db") -> Job:
        return {
            "ingest": [{"file": str(self.csv)}],
            "transform": [{"connection": connection, "for_each_row": True, "sql": self.sql("?{}?")}],
            **({"publish": [{"file": "out.csv"}]} if self.reads else {}),
        }
