"""Opens a file by what it holds, not by its name: gzip, zip, Parquet, Feather, JSON or text."""

import codecs
import gzip
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

from kestrel.domain.errors import InputError
from kestrel.market.files.delimited import read_delimited
from kestrel.market.files.table import Column, Table, column_name


def read_table(path: Path) -> Table:
    """Has at least one row."""
    source = str(path)
    try:
        table = _read(source, _unpacked(source, path.read_bytes()))
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(f"{source} is damaged or cut short ({error}): fetch it again") from None
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from None
    if not table.lines:
        raise InputError(f"{source} has no rows")
    return table


def _unpacked(source: str, content: bytes) -> bytes:
    if content.startswith(b"\x1f\x8b"):
        return gzip.decompress(content)
    if not content.startswith(b"PK\x03\x04"):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if "[Content_Types].xml" in names or "content.xml" in names:
            raise InputError(f"{source} is a workbook: save the sheet as CSV")
        if len(names) != 1:
            raise InputError(f"{source} holds {len(names)} files, not one: unpack it")
        return archive.read(names[0])


def _read(source: str, content: bytes) -> Table:
    if content.startswith((b"PAR1", b"ARROW1")):
        return _arrow(source, content)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    else:
        # Only headings that go unread can be outside ASCII, so another code page does no harm.
        text = content.decode("utf-8-sig", "replace")
    if "\0" in text:
        raise InputError(f"{source} is not CSV, JSON, Parquet or Feather: save it as CSV in UTF-8")
    if not text.strip():
        raise InputError(f"{source} is empty")
    return _json(source, text) if text.lstrip()[0] in "[{" else read_delimited(source, text)


def _json(source: str, text: str) -> Table:
    try:
        rows: Any = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}:{error.lineno}: this is not valid JSON: {error.msg}") from None
    # Bybit wraps its rows in result.list, OKX in data.
    while isinstance(rows, dict):
        rows = next((rows[key] for key in ("result", "list", "data") if key in rows), None)
    if not isinstance(rows, list):
        raise InputError(f"{source} holds no list of rows")
    numbers = range(1, len(rows) + 1)
    if rows and all(isinstance(row, dict) for row in rows):
        columns: list[Column] = [[row.get(key) for row in rows] for key in rows[0]]
        return Table(source, [column_name(key) for key in rows[0]], columns, numbers, "row")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(rows[0]):
            raise InputError(
                f"{source}, row {number}: every row must be a list as long as the first"
            )
    return Table(source, [], list(zip(*rows, strict=True)), numbers, "row")


def _arrow(source: str, content: bytes) -> Table:
    import pyarrow as pa
    from pyarrow import ipc, parquet

    try:
        buffer = pa.BufferReader(content)
        is_parquet = content.startswith(b"PAR1")
        table = (
            parquet.ParquetFile(buffer).read() if is_parquet else ipc.open_file(buffer).read_all()
        )
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source} is damaged or cut short ({error}): fetch it again") from None

    def cells(column: Any) -> Column:
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("ms"), safe=False).cast(pa.int64())
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        return column.to_numpy() if is_number else column.to_pylist()

    # pandas gives this name to an index that had none.
    names = [column_name(n.replace("__index_level_0__", "timestamp")) for n in table.column_names]
    return Table(source, names, [cells(c) for c in table.columns], range(1, len(table) + 1), "row")
