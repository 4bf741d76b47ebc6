"""Each strategy of docs/guide/examples.md, as that page has it, on real candles."""

import pytest

from kestrel.domain.times import DAY, parse_time
from tests.support.playbooks import examples, home_with
from tests.support.replays import link_real_candles, replay, traded

LONG_HISTORY = ("turtle", "ichimoku")


def test_there_are_sixteen():
    assert len(examples()) == 16


@pytest.mark.parametrize("name", examples())
def test_it_trades_under_the_shipped_rules_and_leaves_by_its_own_exits(shared, tmp_path, name):
    text, candles = examples()[name], shared / "data/candles"
    period = "--since", "2024-07-20"
    if "timeframe: 5m" in text:
        data = tmp_path / "data"
        data.mkdir()
        for coin in ("PEPE", "SUI"):
            (data / f"{coin}USDT-5m.csv.gz").symlink_to(candles / f"spot-5m/{coin}USDT-5m.csv.gz")
    else:
        coins = ("BTC", "SOL", "TRX", "XRP", "AAVE", "SUI", "OP", "UNI")
        data = link_real_candles(shared, tmp_path / "data", *coins[: 8 if "rank" in text else 3])
        period = ("--since", "2024-05-01") if name in LONG_HISTORY else period
    home_with(tmp_path, text)

    done = replay(data, tmp_path, *period)

    assert done.returncode == 0, done.stderr
    trades = traded(tmp_path)
    own = {"signal", "target"} if "target" in text or "roi" in text else {"signal"}
    assert {trade["playbook"] for trade in trades} == {name}
    assert own & (exits := {trade["exit"] for trade in trades})
    assert exits <= own | {"stop", "end_of_data"}
    if name == "turtle":
        assert max(parse_time(t["closed"]) - parse_time(t["time"]) for t in trades) > 14 * DAY
