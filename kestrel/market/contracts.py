"""contracts.csv, beside the candles: each contract's tick, lot and smallest order."""

import csv
import io
import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from pathlib import Path

from kestrel.domain.errors import InputError
from kestrel.domain.fields import plain, symbol_name
from kestrel.domain.market import Instrument
from kestrel.domain.text import one_line
from kestrel.market.files.formats import read_records
from kestrel.market.files.table import column_name
from kestrel.system.files import write_whole

CONTRACTS = "contracts.csv"

_TERMS = ("tick", "lot", "min_quantity", "min_notional", "max_quantity")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}(?![0-9eE])")
"""Such a comma may not mark decimals, and is refused."""
_SMALLEST, _LARGEST = Decimal("1e-15"), Decimal("1e15")


def read_contracts(folder: Path) -> dict[str, Instrument]:
    """Empty where there is no such file."""
    path, contracts = folder / CONTRACTS, dict[str, Instrument]()
    if not path.exists():
        return contracts
    for line, written in read_records(path, ("symbol", *_TERMS)).items():
        row = {column_name(heading): cell for heading, cell in written.items()}
        try:
            symbol, terms = symbol_name(row.get("symbol", "")), _instrument(row)
            if contracts.setdefault(symbol, terms) != terms:
                raise ValueError(f"{symbol} has a row above with other terms: keep one")
        except ValueError as error:
            raise InputError(f"{path}:{line}: {one_line(str(error))[:200]}") from None
    return contracts


def save_contracts(folder: Path, contracts: Mapping[str, Instrument]) -> None:
    """The rows of other symbols are kept."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("symbol", *_TERMS))
    for symbol, terms in sorted({**read_contracts(folder), **contracts}.items()):
        numbers = (getattr(terms, name) for name in _TERMS)
        writer.writerow((symbol, *("" if n is None else f"{plain(n):f}" for n in numbers)))
    try:
        write_whole(folder / CONTRACTS, text.getvalue().encode())
    except OSError as error:
        raise InputError(f"{folder / CONTRACTS} cannot be written: {error.strerror}") from None


def _instrument(row: Mapping[str, str]) -> Instrument:
    tick, lot, least, notional, most = (_number(row, name) for name in _TERMS)
    if not tick or not lot:
        raise ValueError("`tick` and `lot` must both be given, and above zero")
    if least is None or notional is None:
        raise ValueError("`min_quantity` and `min_notional` must be given: write 0 for none")
    return Instrument(tick, lot, least, notional, most or None)


def _number(row: Mapping[str, str], name: str) -> Decimal | None:
    if not (cell := row.get(column_name(name), "")):
        return None
    try:
        number = Decimal(cell if _THOUSANDS.match(cell) else cell.replace(",", "."))
        if number == 0 or _SMALLEST <= number <= _LARGEST:
            return plain(number)
    except InvalidOperation:
        pass
    raise ValueError(f"`{name}` is {cell!r}: write a positive number, such as 0.001 or 1000")
