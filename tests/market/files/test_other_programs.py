"""Files as other programs write and name them."""

import gzip
import io
import json
import zipfile
from pathlib import Path

import pyarrow
import pytest
from pyarrow import feather, parquet

from kestrel.context.files import read_notes
from kestrel.domain.errors import InputError
from kestrel.market.files.candles import read_candles
from kestrel.market.files.names import pair_of
from kestrel.market.folder import read_data

CANDLES = "time,open,high,low,close,volume\n1735689600,9,9,8,9,{0}\n1735690500,9,9,8,9,{0}\n"


@pytest.mark.parametrize(("real", "volume"), [(0, 7), (3, 3)])
def test_metatraders_tick_volume_stands_in_where_there_is_no_other(tmp_path, real, volume):
    rows = ["<DATE> <TIME> <OPEN> <HIGH> <LOW> <CLOSE> <TICKVOL> <VOL> <SPREAD>"]
    rows += [f"2025.03.04 10:{minute}:00 9 9 8 9 7 {real} 2" for minute in (15, 30)]
    (tmp_path / "ETHUSD_M15.csv").write_text("\n".join(rows).replace(" ", "\t"))
    data = read_data(tmp_path)
    assert (data.histories[0].candles.volume.tolist(), data.flaws) == ([volume] * 2, [])


def test_a_volume_of_zeros_gets_the_warning_of_none(tmp_path):
    (tmp_path / "ETHUSDT.csv").write_text(CANDLES.format(0))
    assert "finds no setups" in read_data(tmp_path).flaws[0]


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("Funding Rate History_ETHUSDT Perpetual_2025-03-04.csv", "ETHUSDT"),
        ("my_export_1000PEPEUSDT.csv", "1000PEPEUSDT"),
        ("ETHUSD15.csv", "ETHUSDT"),
        ("ADABTC-1m-2021-11-27.csv", "ADABTC"),
        ("Bitcoin Cash Historical Data.csv", "BCHUSDT"),
        ("ohlcv_ETH-USDT-USDT_15m.csv", "ETHUSDT"),
        ("ETHUSDT15m.csv", "ETHUSDT"),
        ("coin_Ethereum.csv", "ETHUSDT"),
        ("Bitcoin Historical Data.csv", "BTCUSDT"),
        ("COIN_USDT_USDT-15m.json", "COINUSDT"),
        ("API3-15m.csv", "API3USDT"),
    ],
)
def test_the_symbol_is_found_wherever_the_name_has_it(name, symbol):
    assert pair_of(Path(name)).symbol == symbol


def test_a_name_of_no_known_coin_is_told_how_to_name_one():
    with pytest.raises(InputError, match=r"call it, say, BTCUSDT-15m\.csv"):
        pair_of(Path("coin_Wobblecat.csv"))


def test_what_is_plainly_not_market_data_is_passed_over_unless_it_names_a_pair(tmp_path):
    (tmp_path / "ETHUSDT.csv").write_text(CANDLES.format(1))
    cache = tmp_path / "leverage_tiers_USDT.json"
    cache.write_text(json.dumps({"updated": "today", "data": {"ETH/USDT:USDT": []}}))
    assert read_data(tmp_path).flaws == [f"{cache.name}: passed over, as it holds no market data"]
    cache.rename(tmp_path / "BTCUSDT.json")
    with pytest.raises(InputError, match="no list of rows"):
        read_data(tmp_path)


def test_a_file_of_prices_alone_is_refused_as_such(tmp_path):
    path = tmp_path / "eth-usd-max.csv"
    path.write_text("snapped_at,price,market_cap,total_volume\n2025-03-04 00:00:00 UTC,9,8,7\n")
    with pytest.raises(InputError, match="prices only"):
        read_candles(path)


def test_a_note_keeps_its_coin_beside_a_column_of_ones_own(tmp_path):
    rows = "received,expires,coin,source,text,remarks\n2025-03-04,1h,ETH,me,Hacked.,ask\n"
    (tmp_path / "notes.csv").write_text(rows)
    (note,) = read_notes(tmp_path).notes
    assert (note.symbol, note.alarming) == ("ETHUSDT", True)


@pytest.mark.parametrize("kind", ["plain", "gzip", "zip", "parquet", "feather"])
def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("kestrel.market.files.formats.MOST_BYTES", 10**6)
    text, packed = b"0" * (10**6 + 1), io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.csv", text)
    elif kind in ("parquet", "feather"):
        write = parquet.write_table if kind == "parquet" else feather.write_feather
        write(pyarrow.table({"time": [0.0] * 10**6}), packed)
    else:
        packed.write(gzip.compress(text) if kind == "gzip" else text)
    (path := tmp_path / "ETHUSDT.csv").write_bytes(packed.getvalue())
    with pytest.raises(InputError, match="holds over 1 MB"):
        read_candles(path)
