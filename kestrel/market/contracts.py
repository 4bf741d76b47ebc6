"""contracts.csv, beside the candles: each contract's tick, lot and smallest order."""

from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

from kestrel.domain.errors import InputError
from kestrel.domain.fields import plain, symbol_name
from kestrel.domain.market import Instrument, to_decimal
from kestrel.domain.text import csv_bytes
from kestrel.market.files.columns import read_numbers
from kestrel.market.files.formats import read_records
from kestrel.market.files.table import column_name
from kestrel.system.files import write_whole

CONTRACTS = "contracts.csv"

_TERMS = ("tick", "lot", "min_quantity", "min_notional", "max_quantity")
_SMALLEST, _LARGEST = 1e-15, 1e15


def read_contracts(folder: Path) -> dict[str, Instrument]:
    """Empty where there is no such file."""
    path, contracts = folder / CONTRACTS, dict[str, Instrument]()
    if not path.exists() or not (table := read_records(path, "symbol", *_TERMS)):
        return contracts
    symbols = table.require("symbol", "symbol")
    cells = {name: table.require(name, column_name(name)) for name in _TERMS[:-1]}
    most = table.find("maxquantity") or [""] * len(symbols)
    numbers = read_numbers(table, cells | {"max_quantity": [cell or "0" for cell in most]})
    for row, written in enumerate(symbols):
        try:
            symbol = symbol_name(written)
            terms = _instrument({name: numbers[name].item(row) for name in _TERMS})
            if contracts.setdefault(symbol, terms) != terms:
                raise ValueError(f"{symbol} has a row above with other terms: keep one")
        except ValueError as error:
            raise table.error(row, str(error)[:200]) from None
    return contracts


def save_contracts(folder: Path, contracts: Mapping[str, Instrument]) -> None:
    """The rows of other symbols are kept."""
    rows = (
        (symbol, *("" if n is None else f"{plain(n):f}" for n in astuple(terms)))
        for symbol, terms in sorted({**read_contracts(folder), **contracts}.items())
    )
    try:
        write_whole(folder / CONTRACTS, csv_bytes(("symbol", *_TERMS), rows))
    except OSError as error:
        raise InputError(f"{folder / CONTRACTS} cannot be written: {error.strerror}") from None


def _instrument(numbers: Mapping[str, float]) -> Instrument:
    for name, number in numbers.items():
        if number and not _SMALLEST <= number <= _LARGEST:
            raise ValueError(f"`{name}` is {number:g}: write a positive number, such as 0.001")
    tick, lot, least, notional, most = (plain(to_decimal(n)) for n in numbers.values())
    if not tick or not lot:
        raise ValueError("`tick` and `lot` must both be above zero")
    return Instrument(tick, lot, least, notional, most or None)
