"""The shapes of the generated data. Every value is a function of its row number `i`, in DuckDB's SQL."""

from dataclasses import dataclass

SEED = 20270102
WORDS = "['left', 'at', 'door', 'Zürich', 'signed', 'by', 'neighbour', 'café', 'gate', 'code', 'wet', 'retry']"


@dataclass(frozen=True)
class Table:
    shape: str
    rows: int
    # Each column's name, its type and its value.
    columns: tuple[tuple[str, str, str], ...]

    @property
    def name(self) -> str:
        return f"{self.shape}_{self.rows}"

    def definition(self, keyed: bool = False) -> str:
        return ", ".join(f"{name} {kind}" for name, kind, _ in self.columns) + (", PRIMARY KEY (id)" if keyed else "")

    def query(self) -> str:
        values = ", ".join(f"CAST({value} AS {kind}) AS {name}" for name, kind, value in self.columns)
        return f"SELECT {values} FROM range(1, {self.rows + 1}) AS numbers(i)"


def random(stream: int, below: int) -> str:
    return f"CAST(hash(hash(i) // 2 + {SEED + stream}) % {below} AS bigint)"


def word(stream: int) -> str:
    return f"{WORDS}[1 + {random(stream, 12)}]"


ID = ("id", "bigint", "i")
ACCOUNT = ("account", "integer", random(1, 50_000))
CARRIER = ("carrier", "varchar(40)", f"{word(2)} || '-' || {random(3, 40)}")
PRICE = ("price", "numeric(12,2)", f"{random(4, 500_000)} * 0.01")
SHIPPED = ("shipped", "date", f"DATE '2021-01-01' + CAST({random(5, 2000)} AS integer)")


def shipments(rows: int) -> Table:
    """Thirteen columns of eleven types, with NULLs and some quoting: about 150 bytes a row as CSV."""
    note = f"concat_ws(' ', {word(6)}, {word(7)}, {word(8)}) || if({random(9, 10)} = 0, ', see \"log\"', '')"
    columns = (
        ID,
        ("tracking", "uuid", "md5(CAST(i AS text))"),
        ACCOUNT,
        ("parent", "bigint", f"if({random(10, 4)} = 0, NULL, 1 + {random(11, rows)})"),
        ("depot", "smallint", random(12, 300)),
        CARRIER,
        ("weight", "numeric(9,3)", f"{random(13, 90_000)} * 0.001"),
        PRICE,
        ("distance", "double precision", f"{random(14, 400_000)} / 64"),
        ("fragile", "boolean", f"{random(15, 7)} = 0"),
        SHIPPED,
        ("scanned", "timestamp", f"TIMESTAMP '2021-01-01' + to_microseconds({random(16, 10**14)})"),
        ("note", "text", f"if({random(17, 3)} = 0, NULL, {note})"),
    )
    return Table("shipments", rows, columns)


def invoices(rows: int) -> Table:
    """Only what every database, loader and spreadsheet takes alike."""
    return Table("invoices", rows, (ID, ACCOUNT, CARRIER, PRICE, SHIPPED))


def lookups(rows: int, into: Table) -> Table:
    """Distinct ids of the table, scattered over it."""
    return Table(
        f"lookups_{into.rows}", rows, (("turn", "integer", "i"), ("id", "bigint", f"1 + i * 999983 % {into.rows}"))
    )


def surveys(rows: int) -> Table:
    """500 columns."""
    answers = [
        (f"q{n}", "text", word(n)) if n % 3 == 0 else (f"q{n}", "integer", f"nullif({random(n, 100)}, 0)")
        for n in range(1, 500)
    ]
    return Table("surveys", rows, (ID, *answers))


def documents(rows: int) -> Table:
    """Values of 100 KB that compress badly."""
    body = "array_to_string([sha256(i || '.' || n) FOR n IN range(1540)], ' ')"
    return Table("documents", rows, (ID, ("body", "text", body)))


def letters(rows: int) -> Table:
    """Every row has quotes, commas and line ends inside a value."""
    body = f"concat('Dear \"', {word(1)}, '\",', chr(10), repeat({word(2)} || ', ', 1 + {random(3, 9)}), chr(10), i)"
    return Table("letters", rows, (ID, ("body", "text", body), PRICE))
