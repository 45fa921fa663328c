"""Floors that are Python libraries. Each runs as a process of its own, so it imports only what it needs."""

import csv
import sys
from collections.abc import Callable
from datetime import date
from pathlib import Path


def command(floor: Callable[..., None], *arguments: str | Path) -> list[str]:
    return [sys.executable, __file__, floor.__name__, *map(str, arguments)]


def duckdb_sql(sql: str) -> None:
    import duckdb

    duckdb.execute(sql)


def write_xlsx(invoices_csv: str, target: str) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    with open(invoices_csv, newline="", encoding="utf-8") as source:
        rows = csv.reader(source)
        sheet.append(next(rows))
        for number, account, carrier, price, shipped in rows:
            sheet.append([int(number), int(account), carrier, float(price), date.fromisoformat(shipped)])
    book.save(target)


def read_xlsx(source: str, target_csv: str) -> None:
    import openpyxl

    book = openpyxl.load_workbook(source, read_only=True)
    with open(target_csv, "w", newline="", encoding="utf-8") as target:
        csv.writer(target).writerows(book.worksheets[0].values)
    book.close()


def psycopg_pipelined(url: str, sql: str, lookups_csv: str, target_csv: str) -> None:
    """Runs the statement for each row in one transaction, and writes what a query finds beside the row."""
    import psycopg

    with open(lookups_csv, newline="") as source:
        rows = [{name: int(value) for name, value in row.items()} for row in csv.DictReader(source)]
    with psycopg.connect(url) as connection, connection.cursor() as cursor:
        cursor.executemany(sql, rows, returning=sql.startswith("SELECT"))
        if cursor.description:
            with open(target_csv, "w", newline="", encoding="utf-8") as target:
                writer = csv.writer(target)
                writer.writerow([*rows[0], *(column.name for column in cursor.description)])
                writer.writerows([*row.values(), *found.fetchall()[0]] for row, found in zip(rows, cursor.results()))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
