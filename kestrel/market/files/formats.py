"""Opens a file by what it holds, not by its name: gzip, zip, Parquet, Feather, JSON or text."""

import gzip
import io
import json
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from kestrel.domain.errors import InputError
from kestrel.market.files.delimited import read_delimited, read_named_rows
from kestrel.market.files.table import Column, NoDataError, NoTableError, Table
from kestrel.system.text import UNICODE, decode

MOST_BYTES = 500_000_000
"""Of a file, once unpacked. Ten years of one-minute candles are less."""

# Excel saves CSV in the system's code page. Latin-1 fits any bytes, and leaves the digits whole.
_ENCODINGS = (*UNICODE, "gbk", "cp1252", "latin_1")


def read_table(path: Path) -> Table:
    """Has at least one row."""
    source = str(path)
    table = _read(source, _content(path))
    if not table.lines:
        raise NoDataError(f"{source} has no rows")
    return table if table.headings else _without_row_numbers(table)


def _records(path: Path, names: Collection[str]) -> dict[int, dict[str, str]]:
    """Rows of prose by line, each as its headings and cells. No code page is guessed for prose."""
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind not in (".csv", ".jsonl"):
        raise InputError(f"{path}: save it as .csv or .jsonl, with or without .gz")
    source, text = str(path), decode(_content(path), path).text
    if not text.strip():
        return {}
    return read_named_rows(source, text, names) if kind == ".csv" else dict(_lines(source, text))


def read_records(path: Path, *names: str) -> Table | None:
    """A file of news, notes or signals as a table of text, or None where it has no rows."""
    rows = _records(path, names)
    headings = list({heading: None for row in rows.values() for heading in row})
    # A file that was joined from several repeats its header.
    rows = {n: row for n, row in rows.items() if any(key != cell for key, cell in row.items())}
    columns = [[row.get(heading, "") for row in rows.values()] for heading in headings]
    return Table(str(path), headings, columns, list(rows)) if rows else None


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return _unpacked(str(path), _bounded(str(path), file))
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, RuntimeError) as error:
        raise _damaged(path, error) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _damaged(source: object, error: Exception) -> InputError:
    return InputError(f"{source} is damaged or cut short ({error}): fetch it again")


def _without_row_numbers(table: Table) -> Table:
    """pandas writes its index first, and without a header only its values give it away."""
    first = table.columns[0] if table.columns else ()
    numbered = all(cell in (row, str(row)) for row, cell in enumerate(first))
    return replace(table, columns=table.columns[1:]) if numbered else table


def _unpacked(source: str, content: bytes) -> bytes:
    if content.startswith(b"\x1f\x8b"):
        return _bounded(source, gzip.GzipFile(fileobj=io.BytesIO(content)))
    if not content.startswith(b"PK\x03\x04"):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if "[Content_Types].xml" in names or "content.xml" in names:
            raise InputError(f"{source} is a workbook: save the sheet as CSV")
        if len(names) != 1:
            raise InputError(f"{source} holds {len(names)} files, not one: unpack it")
        return _bounded(source, archive.open(names[0]))


def _bounded(source: str, file: IO[bytes] | gzip.GzipFile) -> bytes:
    pieces, size = [], 0
    while piece := file.read(1 << 24):
        if (size := size + len(piece)) > MOST_BYTES:
            raise _too_large(source)
        pieces.append(piece)
    return b"".join(pieces)


def _too_large(source: str) -> InputError:
    return InputError(f"{source} holds over {MOST_BYTES // 10**6} MB: split it, as by the year")


def _read(source: str, content: bytes) -> Table:
    if content.startswith((b"PAR1", b"ARROW1")):
        return _arrow(source, content)
    text = decode(content, source, _ENCODINGS).text
    if "\0" in text:
        raise InputError(f"{source} is not CSV, JSON, Parquet or Feather: save it as CSV in UTF-8")
    if not text.strip():
        raise InputError(f"{source} is empty")
    return _json(source, text) if text.lstrip()[0] in "[{" else read_delimited(source, text)


def _lines(source: str, text: str) -> Iterator[tuple[int, dict[str, str]]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict):
            yield number, {key: str(cell).strip() for key, cell in row.items() if cell is not None}
        elif line.strip():
            cause = "each line must be one JSON object, and this cannot be read as one"
            raise InputError(f"{source}:{number}: {cause}")


def _json(source: str, text: str) -> Table:
    try:
        rows: Any = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}:{error.lineno}: this is not valid JSON: {error.msg}") from None
    except RecursionError as error:
        raise _damaged(source, error) from None
    # pandas saves {heading: {row: cell}}, or with orient="split" the headings beside the rows.
    headings = rows.get("columns") if isinstance(rows, dict) else None
    if isinstance(rows, dict) and len(rows) > 1 and all(isinstance(c, dict) for c in rows.values()):
        labels = next(iter(rows.values()))
        rows = [{"index": at} | {key: rows[key].get(at) for key in rows} for at in labels]
    # Bybit wraps its rows in result.list, OKX in data.
    while isinstance(rows, dict):
        rows = next((rows[key] for key in ("result", "list", "data") if key in rows), None)
    if not isinstance(rows, list):
        raise NoTableError(f"{source} holds no list of rows")
    numbers = range(1, len(rows) + 1)
    if rows and all(isinstance(row, dict) for row in rows):
        columns: list[Column] = [[row.get(key) for row in rows] for key in rows[0]]
        return Table(source, list(rows[0]), columns, numbers, "row")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(rows[0]):
            raise InputError(
                f"{source}, row {number}: every row must be a list as long as the first"
            )
    columns = list(zip(*rows, strict=True))
    named = isinstance(headings, list) and len(headings) == len(columns)
    names = [heading for heading in headings or () if isinstance(heading, str)] if named else []
    return Table(source, names, columns, numbers, "row")


def _arrow(source: str, content: bytes) -> Table:
    import pyarrow as pa
    from pyarrow import ipc, parquet

    try:
        if content.startswith(b"PAR1"):
            file = parquet.ParquetFile(pa.BufferReader(content))
            schema, batches = file.schema_arrow, file.iter_batches()
        else:
            file = ipc.open_file(pa.BufferReader(content))
            schema, batches = file.schema, map(file.get_batch, range(file.num_record_batches))
        kept, size = [], 0
        for batch in batches:
            if (size := size + batch.nbytes) > MOST_BYTES:
                raise _too_large(source)
            kept.append(batch)
        table = pa.Table.from_batches(kept, schema)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(source, error) from None

    def cells(column: Any) -> Column:
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("ms"), safe=False).cast(pa.int64())
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        return column.to_numpy() if is_number else column.to_pylist()

    columns = [cells(column) for column in table.columns]
    return Table(source, table.column_names, columns, range(1, len(table) + 1), "row")
