"""A trace's tables as Arrow, pandas or Parquet. tracectl writes them to a scratch SQLite file."""

from __future__ import annotations

import os

from tracerd import _stdlib, _tracectl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from sqlite3 import Connection
    from types import ModuleType

    import pandas
    import pyarrow

    Path = str | os.PathLike[str]

_BATCH_ROWS = 131_072
_NO_RANK = "__HIVE_DEFAULT_PARTITION__"  # DuckDB, Spark and Arrow read it as null


def _require(name: str) -> ModuleType:
    with _stdlib.imports():
        import importlib

    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        package = name.partition(".")[0]
        raise ModuleNotFoundError(f"this needs {package}; run `pip install {package}`") from error


def _listed(values: int | str | Iterable[int | str]) -> str:
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        return str(values)
    return ",".join(map(str, values))


class Tables:
    """What ``tracerd.load`` returns. A table is read only when it is asked for."""

    def __init__(self, database: Connection) -> None:
        self._database = database
        listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
        self.names: tuple[str, ...] = tuple(name for (name,) in database.execute(listing))

    def __enter__(self) -> Tables:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tracerd tables: {', '.join(self.names)}>"

    def close(self) -> None:
        """Free the scratch file. What was already read stays good."""
        self._database.close()

    def arrow(self, table: str = "events") -> pyarrow.Table:
        """Columns are int64, float64 or string, and any may hold nulls."""
        schema = self._schema(table)
        return _require("pyarrow").Table.from_batches(self._batches(table, schema), schema)

    def pandas(self, table: str = "events") -> pandas.DataFrame:
        """Integers are nullable ones, so that a missing id does not turn its column into floats."""
        integers = {_require("pyarrow").int64(): _require("pandas").Int64Dtype()}
        return self.arrow(table).to_pandas(types_mapper=integers.get)

    def to_parquet(self, directory: Path, tables: str | Iterable[str] | None = None) -> list[str]:
        """Write ``directory/TABLE/rank=N/TRACE.parquet``, a batch at a time, and return the paths.

        TRACE, which is also the column ``trace``, is a digest of the processes and their times. So
        many traces can share a directory, and writing one again replaces its files.
        """
        names = self.names if tables is None else [tables] if isinstance(tables, str) else tables
        schemas = {table: self._schema(table) for table in names}
        trace = self._digest()
        paths = []
        for table, schema in schemas.items():
            without_rank = schema.remove(schema.get_field_index("rank"))
            # Even an empty table has a file for each rank, or a query over it would fail.
            for (rank,) in self._database.execute("SELECT DISTINCT rank FROM processes").fetchall():
                part = f"rank={_NO_RANK if rank is None else rank}"
                paths.append(os.path.join(directory, table, part, f"{trace}.parquet"))
                batches = self._batches(table, without_rank, self._rows_of_rank(table, rank))
                _write_parquet(paths[-1], without_rank, batches, trace)
        return paths

    def _rows_of_rank(self, table: str, rank: int | None) -> str:
        self._database.execute(f"CREATE INDEX IF NOT EXISTS {table}_by_rank ON {table} (rank)")
        return f"rank IS {'NULL' if rank is None else rank}"

    def _digest(self) -> str:
        with _stdlib.imports():
            import hashlib

        processes = self._database.execute("SELECT * FROM processes").fetchall()
        times = self._database.execute("SELECT min(start_ns), max(start_ns) FROM events").fetchall()
        return hashlib.sha256(repr((processes, times)).encode()).hexdigest()[:16]

    def _schema(self, table: str) -> pyarrow.Schema:
        if table not in self.names:
            raise ValueError(f"there is no table {table!r}; there are {', '.join(self.names)}")
        arrow = _require("pyarrow")
        types = {"INTEGER": arrow.int64(), "REAL": arrow.float64(), "TEXT": arrow.string()}
        columns = self._database.execute("SELECT name, type FROM pragma_table_info(?)", (table,))
        return arrow.schema([(name, types[kind]) for name, kind in columns])

    def _batches(
        self, table: str, schema: pyarrow.Schema, condition: str = "TRUE"
    ) -> Iterator[pyarrow.RecordBatch]:
        arrow = _require("pyarrow")
        query = f"SELECT {', '.join(schema.names)} FROM {table} WHERE {condition} ORDER BY rowid"
        cursor = self._database.execute(query)
        while rows := cursor.fetchmany(_BATCH_ROWS):
            yield arrow.RecordBatch.from_struct_array(arrow.array(rows, arrow.struct(schema)))


def _write_parquet(
    path: str, schema: pyarrow.Schema, batches: Iterable[pyarrow.RecordBatch], trace: str
) -> None:
    arrow, parquet = _require("pyarrow"), _require("pyarrow.parquet")
    directory, name = os.path.split(path)
    os.makedirs(directory, exist_ok=True)
    unfinished = os.path.join(directory, f".{name}.{os.getpid()}.tmp")  # readers skip dot files
    schema = schema.append(arrow.field("trace", arrow.string()))
    try:
        with parquet.ParquetWriter(unfinished, schema, compression="zstd") as writer:
            for batch in batches:
                columns = [*batch.columns, arrow.repeat(trace, len(batch))]
                writer.write_batch(arrow.record_batch(columns, schema=schema))
        os.replace(unfinished, path)
    finally:
        if os.path.exists(unfinished):
            os.unlink(unfinished)


def load(
    path: Path | Iterable[Path],
    *,
    steps: int | str | None = None,
    ranks: int | str | Iterable[int] | None = None,
    sources: str | Iterable[str] | None = None,
    redact: bool = False,
) -> Tables:
    """Open a trace, a directory of traces, or a list of either.

    The keywords are the filters of ``tracectl export``, such as ``steps="3-5"`` or
    ``ranks=[0, 4]``. A malformed one raises ValueError. One that leaves nothing, or a file that
    cannot be read, raises RuntimeError.
    """
    with _stdlib.imports():
        import sqlite3
        import tempfile

    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    filters = {"steps": steps, "ranks": ranks, "sources": sources}
    flags = [
        part
        for name, value in filters.items()
        if value is not None
        for part in (f"--{name}", _listed(value))
    ]
    if redact:
        flags.append("--redact")
    with tempfile.TemporaryDirectory(prefix="tracerd-") as directory:
        scratch = os.path.join(directory, "tables.sqlite")
        _tracectl.run("export", "-o", scratch, *flags, "--", *(os.fspath(each) for each in paths))
        # It outlives its name, so even a killed interpreter leaves nothing behind.
        database = sqlite3.connect(scratch, isolation_level=None, check_same_thread=False)
        database.execute("PRAGMA journal_mode = OFF")
        return Tables(database)
