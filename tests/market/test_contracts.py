from decimal import Decimal

import pytest

from kestrel.domain.errors import InputError
from kestrel.domain.market import Instrument
from kestrel.market.contracts import read_contracts, save_contracts

HEADER = "symbol,tick,lot,min_quantity,min_notional\n"
BTC = Instrument(*map(Decimal, ("0.1", "0.001", "0.001", "100")))
PEPE = Instrument(*map(Decimal, ("1e-9", "100", "100", "5", "1e9")))


def test_saving_keeps_the_other_symbols(tmp_path):
    save_contracts(tmp_path, {"BTCUSDT": PEPE, "PEPEUSDT": PEPE})
    save_contracts(tmp_path, {"BTCUSDT": BTC})

    assert read_contracts(tmp_path) == {"BTCUSDT": BTC, "PEPEUSDT": PEPE}


def test_a_file_that_a_spreadsheet_saved_reads_the_same(tmp_path):
    text = "\ufeffSymbol;Tick;Lot;Min quantity;Min notional\r\nBTC/USDT;0,1;1,00E-03;0,001;100\r\n"
    (tmp_path / "contracts.csv").write_text(text)

    assert read_contracts(tmp_path) == {"BTCUSDT": BTC}


@pytest.mark.parametrize("row", ["PEPE;0,01;1.000;1.000;5", 'PEPE;0.01;"1,000";1 000;5'])
def test_the_whole_file_decides_what_marks_thousands(tmp_path, row):
    (tmp_path / "contracts.csv").write_text(HEADER.replace(",", ";") + row)

    terms = Instrument(*map(Decimal, ("0.01", "1000", "1000", "5")))
    assert read_contracts(tmp_path) == {"PEPEUSDT": terms}


def test_a_missing_column_is_named(tmp_path):
    (tmp_path / "contracts.csv").write_text(HEADER.replace("symbol", "coin") + "BTC,1,1,1,5")

    with pytest.raises(InputError, match=":1: there is no symbol column"):
        read_contracts(tmp_path)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("BTC,0,1,1,5", ":2: `tick` and `lot` must"),
        ("BTC,1,1,,5", ":2: the min_quantity is empty"),
        ("BTC,1,-1,1,5", ":2: `lot` is -1"),
        ("BTC,nan,1,1,5", ":2: the tick is 'nan'"),
        ("BTC,1e-99,1,1,5", ":2: `tick` is 1e-99"),
        ('BTC,1,"1,000",1,5', ":2: the comma in 1,000 may mark"),
        (",1,1,1,5", "is not a USDT perpetual"),
        ("BTC,1,1,1,5\nBTCUSDT,1,2,1,5", ":3: BTCUSDT has a row above"),
    ],
)
def test_a_mistake_is_shown_at_its_line(tmp_path, rows, said):
    (tmp_path / "contracts.csv").write_text(HEADER + rows)

    with pytest.raises(InputError, match=said):
        read_contracts(tmp_path)
