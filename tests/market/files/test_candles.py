import gzip
import json
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from kestrel.domain.errors import InputError
from kestrel.domain.times import HOUR, parse_time
from kestrel.market.files.candles import read_candles
from tests.support.command import kestrel

HEADER = "timestamp,open,high,low,close,volume"
START = parse_time("2024-03-13T23:00")
VALUES = [(1200.5, 1250.25, 1190.0, 1240.75, 10.5), (1240.75, 1260.0, 1230.5, 1235.0, 2000.0)]
ROWS = [(START + n * HOUR, *row) for n, row in enumerate(VALUES)]
COLUMNS = dict(zip(HEADER.split(","), zip(*ROWS, strict=True), strict=True))
CLEAN = f"""{HEADER}
1710370800000,1200.5,1250.25,1190,1240.75,10.5
1710374400000,1240.75,1260,1230.5,1235,2000
"""


def with_times(first, second):
    return CLEAN.replace("1710370800000", first).replace("1710374400000", second)


def numbered(header):
    return "\n".join([header, *(f"{n},{row}" for n, row in enumerate(CLEAN.split()[1:]))])


def read(tmp_path, content):
    path = tmp_path / "BTCUSDT-1h.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_candles(path)


def assert_clean(file):
    c = file.candles
    assert (c.timeframe, c.time.tolist()) == (HOUR, [START, START + HOUR])
    assert list(zip(c.open, c.high, c.low, c.close, c.volume, strict=True)) == VALUES


SAVED = {
    "clean": CLEAN,
    "no header": CLEAN.partition("\n")[2],
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "one symbol, spelt in two ways": numbered(f"symbol,{HEADER}")
    .replace("\n0,", "\nBTC/USDT,")
    .replace("\n1,", "\nbtcusdt,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "German thousands": CLEAN.replace(",", ";").replace(".", ",").replace(";12", ";1.2"),
    "quoted thousands": CLEAN.replace("1250.25", '"1,250.25"').replace("2000", '"2,000"'),
    "title and empty rows": "Prices,,,,,\n2024\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "two files run together": CLEAN.replace("10.5\n", f"10.5\n{HEADER}\n"),
    "other order and case, newest first": "Vol.,CLOSE,Low,High,Open,Open Time (UTC)\n"
    "2000,1235,1230.5,1260,1240.75,1710374400\n10.5,1240.75,1190,1250.25,1200.5,1710370800",
    "yfinance": with_times("2024-03-13 23:00:00+00:00", "2024-03-14 00:00:00+00:00").replace(
        HEADER, "Price,Open,High,Low,Close,Volume\nTicker,X,X,X,X,X\nDatetime,,,,,"
    ),
    "date and time apart": with_times("2024.03.13,23:00", "2024.03.14,0:00").replace(
        "timestamp", "date,time"
    ),
    "an offset": with_times("2024-03-14T07:00:00+08:00", "2024-03-14T08:00:00+08:00"),
    "day first": with_times("13/03/2024 23:00", "14/03/2024 00:00"),
    "month first": with_times("3/13/24 11:00 PM", "3/14/24 12:00 AM"),
    "month names": with_times('"Mar 13, 2024 23:00 UTC"', "14-Mar-24 00:00"),
    "spreadsheet serials": with_times("45364.9583333333", "45365"),
    "mixed units": with_times("1710370800000000", "1710374400.0"),
    "a zone in the heading": with_times("2024-03-14 07:00", "2024-03-14 08:00").replace(
        "timestamp", "Time (UTC+8)"
    ),
    "a zone in the heading of Unix times": CLEAN.replace("timestamp", "Time (UTC+8)"),
    "French Excel": CLEAN.replace(",", ";")
    .replace(".", ",")
    .replace(";12", ";1\xa02")
    .encode("cp1252"),
    "Chinese Excel": "时间,收盘,最高,最低,开盘,成交量\n"
    "2024/3/13 23:00,1240.75,1250.25,1190,1200.5,10.5\n"
    "2024/3/14 0:00,1235,1260,1230.5,1240.75,2000".encode("gbk"),
    "pandas, with its index": numbered(f",{HEADER}"),
    "pandas, saved twice": numbered(",Unnamed: 0,open,high,low,close,volume"),
    "pandas, without names": numbered(",0,1,2,3,4,5"),
    "pandas, without names or index": CLEAN.replace(HEADER, "0,1,2,3,4,5"),
    "pandas JSON": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "pandas JSON, split": json.dumps(
        {"columns": [*COLUMNS][::-1], "data": [row[::-1] for row in ROWS]}
    ),
    "JSON objects": json.dumps(
        [dict(zip("tohlcv", (START + n * HOUR, *row), strict=True)) for n, row in enumerate(VALUES)]
    ),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    assert_clean(read(tmp_path, content))


def test_a_binance_zip_is_read_without_unpacking(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("BTCUSDT-1h-2024-03.csv", CLEAN)
    assert_clean(read_candles(tmp_path / "a.zip"))

    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("BTCUSDT-1h-2024-04.csv", CLEAN)
    with pytest.raises(InputError, match="holds 2 files"):
        read_candles(tmp_path / "a.zip")


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
def test_parquet_and_feather_are_read(tmp_path, write):
    dates = [datetime.fromtimestamp(START / 1000 + n * 3600, UTC) for n in range(2)]
    columns = [
        pa.array(dates, pa.timestamp("ns", "Asia/Shanghai")),
        *map(list, zip(*VALUES, strict=True)),
    ]
    write(
        pa.table(columns, names=["date", "Open", "High", "Low", "Close", "Volume"]), tmp_path / "a"
    )
    assert_clean(read_candles(tmp_path / "a"))


def test_row_numbers_that_pandas_kept_in_parquet_are_not_the_time(tmp_path):
    parquet.write_table(pa.table(COLUMNS | {"__index_level_0__": [3, 8]}), tmp_path / "a")
    assert_clean(read_candles(tmp_path / "a"))


REFUSED = {
    r"csv:3: the high is below the low": CLEAN.replace("1260", "1000"),
    r"csv:5: the high is below": "Title\n" + CLEAN.replace("1260", "1000").replace("5\n", "5\n\n"),
    r"csv:2: a price is not above zero": CLEAN.replace("1190", "0"),
    r"csv:3: the volume is negative": CLEAN.replace("2000", "-1"),
    r"csv:2: '01/02/2024' may give the day or the month": with_times("01/02/2024", "02/02/2024"),
    r"csv:3: 'soon' is not a time": with_times("2024-01-01", "soon"),
    r"csv:3: 'Total' is not a time": with_times("1710370800000", "Total"),
    r"csv:2: the time 1.71037E\+12 was rounded": with_times("1.71037E+12", "1.71037E+12"),
    r"csv:1: there is no close column": CLEAN.replace("close", "last"),
    r"csv:1: there is no time column": CLEAN.replace("timestamp", "close_time"),
    r"two columns are called close": CLEAN.replace("volume", "close"),
    r"csv:3: the close is empty": CLEAN.replace("1235", ""),
    r"csv:3: the close is not a number": CLEAN.replace("1235", "NaN"),
    r"csv:3: the close is '1235,5'": CLEAN.replace(",", ";").replace("1235", "1235,5"),
    r"csv:2: it has 7 cells": CLEAN.replace("1200.5", "1200,5"),
    r"csv:2: the comma in 1,200 may mark": HEADER.replace(",", ";") + "\n1710370800;1,200;2;1;1;1",
    r"csv:5: .* is out of step": CLEAN + "1710378000000,1,1,1,1,1\n1710378420000,1,1,1,1,1\n",
    r"several symbols": "symbol,t,o,h,l,c\nA,1710370800,1,1,1,1\nB,1710370800,1,1,1,1",
    r"csv:1: the open is 'n/a'": CLEAN.partition("\n")[2].replace("1200.5", "n/a"),
    r"csv:1: without a header": "1710370800,1,2\n",
    r"csv:1: no header or row of numbers": "Nothing to see\n",
    r"has no rows": HEADER,
    r"is empty": " \n",
    r"cut short": gzip.compress(CLEAN.encode())[:-12],
    r"damaged": b"PAR1 and no more",
    r"is not CSV": b"\xd0\xcf\x11\xe0\0\0",
    r"csv:2: this is not valid JSON": "[[1,2],\n[3",
    r"row 2: every row must be a list": "[[1710370800,1,1,1,1],[1710374400,1]]",
    r"row 1: without a header": "[[], []]",
    r"holds no list of rows": '{"code": -1121}',
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, REFUSED[message])


def test_inspect_reads_the_files_of_exchanges_and_tools(shared):
    folder = shared / "data/formats"
    expected = json.loads((folder / "expected.json").read_bytes())
    assert len(expected) >= 19
    for name, facts in expected.items():
        done = kestrel("data", "inspect", folder / name, "--json")
        assert done.returncode == 0, done.stderr
        wanted = {key: facts[key] for key in facts if key not in ("file_order", "format")}
        assert json.loads(done.stdout) == wanted, name


def test_inspect_names_a_missing_file(tmp_path):
    done = kestrel("data", "inspect", tmp_path / "none.csv")
    assert (done.returncode, "none.csv: No such file" in done.stderr) == (2, True)
