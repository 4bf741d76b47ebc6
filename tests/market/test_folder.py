import json
from pathlib import Path

import pytest

from kestrel.domain.errors import InputError
from kestrel.domain.times import HOUR, MINUTE
from kestrel.market.files.names import pair_of
from kestrel.market.folder import read_data
from tests.support.builders import T0
from tests.support.command import kestrel


def write(path, steps, span=HOUR, close=1, volume=",1"):
    path.write_text("".join(f"{T0 + int(n * span)},1,2,1,{close}{volume}\n" for n in steps))


def test_monthly_files_are_joined_and_their_flaws_reported_not_filled(tmp_path):
    write(tmp_path / "BTCUSDT-1h-2025-03.csv", [0, 1, 2])
    write(tmp_path / "BTCUSDT-1h-2025-04.csv", [2, 5, 6, 7], close=3, volume="")
    (tmp_path / "BTCUSDT-fundingRate-2025-03.csv").write_text(
        f"calc_time,funding_interval_hours,last_funding_rate\n{T0 + 3},8,0.0001\n"
    )
    for other in ("SOURCES.md", "notes.jsonl", "BTCUSDT-open-interest.csv", "._BTCUSDT-1h.csv"):
        (tmp_path / other).write_text("not candles")
    (tmp_path / "old.csv").mkdir()

    data = read_data(tmp_path)

    (history,) = data.histories
    assert ((history.candles.time - T0) // HOUR).tolist() == [0, 1, 2, 5, 6, 7]
    assert history.candles.close.tolist() == [1, 1, 1, 3, 3, 3]
    assert (history.funding.time.tolist(), history.funding.value.tolist()) == ([T0], [0.0001])
    assert data.flaws == [
        "BTCUSDT: missing candles, left as gaps: 2",
        "BTCUSDT: duplicate times, of which one was kept: 1",
        "BTCUSDT: candles that open or close beyond their own high or low: 4",
        "BTCUSDT: a file has no volume, without which the scanner finds no setups in it",
    ]


@pytest.mark.parametrize("later_file", ["BTCUSDT-1h-a.csv", "BTCUSDT-1h-b.csv"])
def test_a_candle_that_was_saved_unfinished_gives_way_to_the_whole_one(tmp_path, later_file):
    write(tmp_path / "BTCUSDT-1h-a.csv", [0, 1, 2])
    with (tmp_path / later_file).open("a") as file:
        file.write(f"{T0 + HOUR},2,2,1,2,9\n{T0 + 2 * HOUR},1,3,1,2,9\n")

    (history,) = read_data(tmp_path).histories

    assert history.candles.high.tolist() == [2, 2, 3]
    assert history.candles.volume.tolist() == [1, 1, 9]


@pytest.mark.parametrize(
    "content",
    [
        f"Time,Funding Rate (%)\n{T0},0.01",
        f"Time,Funding Rate (%)\n{T0},0.01%",
        json.dumps({"list": [{"fundingRate": "0.0001", "fundingRateTimestamp": str(T0)}]}),
    ],
)
def test_funding_is_read_in_the_unit_that_its_file_states(tmp_path, content):
    write(tmp_path / "BTCUSDT-1h.csv", [0, 1])
    (tmp_path / "funding_BTCUSDT.txt").write_text(content)

    assert read_data(tmp_path).histories[0].funding.value.tolist() == [0.0001]
    shown = kestrel("data", "inspect", tmp_path / "funding_BTCUSDT.txt", "--json")
    assert json.loads(shown.stdout)["first_rate"] == 0.0001


def test_funding_of_another_symbol_is_neither_used_nor_dropped_in_silence(tmp_path):
    write(tmp_path / "BTCUSDT-1h.csv", [0, 1])
    (tmp_path / "BTCUSD-funding.csv").write_text(f"timestamp,rate\n{T0},0.0001")
    assert "BTCUSD-funding.csv is not used" in read_data(tmp_path).flaws[0]

    (tmp_path / "BTCUSDT-funding.csv").write_text(f"symbol,time,rate\nETH,{T0},0\nBTC,{T0},0")
    with pytest.raises(InputError, match="several symbols"):
        read_data(tmp_path)


def test_two_timeframes_need_a_choice(tmp_path):
    write(tmp_path / "BTCUSDT-1h.csv", range(3))
    write(tmp_path / "BTCUSDT-15m.csv", range(5), 15 * MINUTE)

    with pytest.raises(InputError, match="15m and 1h"):
        read_data(tmp_path)
    assert len(read_data(tmp_path, HOUR).histories[0].candles) == 3


def test_a_folder_that_cannot_be_replayed_says_why(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        read_data(tmp_path / "none")
    with pytest.raises(InputError, match="holds no candle files"):
        read_data(tmp_path)
    (tmp_path / "futures").mkdir()
    with pytest.raises(InputError, match="Subfolders are not read: name one, such as futures"):
        read_data(tmp_path)
    write(tmp_path / "BTCUSDT-1h.csv", [0.5, 1.5])
    with pytest.raises(InputError, match="UTC grid"):
        read_data(tmp_path)
    write(tmp_path / "BTCUSDT-1h.csv", [0, 1])
    (tmp_path / "BTCUSDT-funding.csv").write_text(f"timestamp,rate\n{T0},0.5\n")
    with pytest.raises(InputError, match="rate over 10%"):
        read_data(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "BTCUSDT-15m.csv.gz",
        "BTC_USDT_USDT-5m-futures.feather",
        "BINANCE_BTCUSDT.P, 60.csv",
        "Binance_BTCUSDT_d.csv",
        "BTC-USDT-SWAP.json",
        "btc-perp-2022_1m.csv",
        "XBTUSD_60.csv",
        "PF_XBTUSD.csv",
        "acme_BTC_USDT_1h.csv",
        "kucoinfutures_BTC_1h.csv",
        "hyperliquid-BTC.json",
        "v1.2_BINANCE_BTCUSDT.P_2025-03-14.csv",
    ],
)
def test_the_symbol_comes_from_the_name(name):
    assert pair_of(Path(name)).symbol == "BTCUSDT"


def test_a_name_without_a_symbol_is_refused():
    with pytest.raises(InputError, match="does not name its symbol"):
        pair_of(Path("okx-candles.json"))
