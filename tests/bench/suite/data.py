"""Writes the generated tables as files, and checks results against them, both with DuckDB."""

from pathlib import Path

import duckdb

from suite.floors import read_xlsx, write_xlsx
from suite.tables import Table

# How DuckDB writes a file with each ending.
FORMATS = {
    "csv": "FORMAT csv",
    "csv.gz": "FORMAT csv, COMPRESSION gzip",
    "csv.zst": "FORMAT csv, COMPRESSION zstd",
    "json": "FORMAT json, ARRAY true",
    "jsonl": "FORMAT json",
    "parquet": "FORMAT parquet",
}


class WrongResult(Exception):
    pass


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongResult(f"{what}: found {found}, wanted {wanted}")


class Data:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.duck = duckdb.connect(config={"temp_directory": str(folder / "spill")})
        self.duck.execute("SET enable_progress_bar = false")
        self.wanted: dict[tuple[str, bool], object] = {}

    def write(self, query: str, path: Path, options: str = "FORMAT csv") -> Path:
        self.duck.execute(f"COPY ({query}) TO '{path}' ({options})")
        return path

    def file(self, table: Table, ending: str = "csv") -> Path:
        path = self.folder / f"{table.name}.{ending}"
        if path.exists():
            return path
        if ending == "xlsx":
            write_xlsx(str(self.file(table)), str(path))
            return path
        return self.write(table.query() if ending == "parquet" else f"FROM {self.source(table)}", path, FORMATS[ending])

    def source(self, table: Table) -> str:
        """The table, as it stands after FROM in DuckDB."""
        return f"'{self.file(table, 'parquet')}'"

    def check(self, path: Path, query: str, ordered: bool = True) -> None:
        """The file must have the query's rows, with every value the same."""
        columns = {row[0]: row[1] for row in self.duck.execute(f"DESCRIBE {query}").fetchall()}
        values = [f'CAST("{name}" AS {kind})' for name, kind in columns.items()]
        if ordered:
            values.append("row_number() OVER ()")

        def digest(rows: str) -> object:
            hashes = f"SELECT hash(hash({', '.join(values)})) AS h FROM {rows}"
            return self.duck.execute(f"SELECT count(*), sum(h) FROM ({hashes})").fetchone()

        if (query, ordered) not in self.wanted:
            self.wanted[query, ordered] = digest(f"({query})")
        expect(f"count and digest of the rows in {path.name}", digest(reader(path)), self.wanted[query, ordered])


def reader(path: Path) -> str:
    """The file, as it stands after FROM in DuckDB."""
    if path.suffix == ".xlsx":
        cells = path.with_suffix(".cells.csv")
        read_xlsx(str(path), str(cells))
        return reader(cells)
    if {".csv", ".tsv"}.isdisjoint(path.suffixes):
        return f"'{path}'"
    delimiter = "\t" if path.suffix == ".tsv" else ","
    return f"read_csv('{path}', header = true, all_varchar = true, delim = '{delimiter}', quote = '\"', escape = '\"')"
