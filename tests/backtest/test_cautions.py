"""What a replay says beside its result, so that the result does not flatter."""

import csv
from dataclasses import replace
from shutil import copytree

import pytest

from kestrel.config.home import DEFAULTS
from kestrel.domain.market import Series
from kestrel.domain.times import DAY, parse_time
from tests.support.builders import write_candle_files
from tests.support.replays import SMALL, outputs, replay, summary


def trades(folder):
    return list(csv.DictReader(outputs(folder)["trades.csv"].decode("utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def plain(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    replay(data, folder)
    return folder


def test_the_opening_gives_the_result_up_to_the_first_halt(data, tmp_path, plain):
    limits = copytree(DEFAULTS / "rules", tmp_path / "home/rules") / "limits.yaml"
    limits.write_text(limits.read_text().replace("max_drawdown_pct: 10", "max_drawdown_pct: 0.5"))

    done = replay(data, tmp_path)

    halt, halted = summary(tmp_path)["halts"][0]["time"], summary(tmp_path)["until_first_halt"]
    before = [float(trade["net"]) for trade in trades(tmp_path) if trade["time"] < halt]
    assert 0 < halted["trades"] == len(before) < len(trades(tmp_path))
    assert halted["return_pct"] == pytest.approx(sum(before) / 100, abs=0.006)
    assert f"on {halt[:10]}, with {halted['return_pct']:+.1f}%" in done.stdout.splitlines()[0]
    assert summary(plain)["until_first_halt"] is None


@pytest.mark.parametrize(("move", "liquidated"), [(0.2, False), (0.34, True)])
def test_a_violent_candle_costs_only_under_stress(tmp_path, plain, move, liquidated):
    trade = [trade for trade in trades(plain) if trade["exit"] == "stop"][-1]
    entry, quantity, stop = (float(trade[key]) for key in ("entry_price", "quantity", "stop"))
    (history,) = (history for history in SMALL if history.symbol == trade["symbol"])
    row = history.candles.closed_by(parse_time(trade["closed"])) - 1
    name, sign = ("low", 1) if trade["side"] == "long" else ("high", -1)
    column = getattr(history.candles, name).copy()
    usual, column[row] = column[row], entry * (1 - sign * move)
    crashed = replace(history, candles=replace(history.candles, **{name: column}))
    others = [other for other in SMALL if other is not history]

    until = "--until", trade["closed"]
    replay(write_candle_files(tmp_path / "calm", SMALL), tmp_path, *until)
    calm = summary(tmp_path)
    done = replay(write_candle_files(tmp_path / "wild", [crashed, *others]), tmp_path, *until)

    wild = summary(tmp_path)
    filled = entry * (1 - sign / 3) if liquidated else (stop + column[row]) / 2
    extra = abs((stop + usual) / 2 - filled) * quantity
    assert wild["net_profit"] == calm["net_profit"] > calm["stress"]["net_profit"]
    lost = calm["stress"]["net_profit"] - wild["stress"]["net_profit"]
    assert lost == pytest.approx(extra, abs=0.02)
    crossed = [crossing["seq"] for crossing in wild["stress"]["crossed_liquidation"]]
    assert crossed == [int(trade["seq"])] * liquidated
    assert (f"liquidation price in 1 trade ({trade['symbol']}" in done.stdout) == liquidated


def test_funding_that_covers_part_of_the_period_is_named(tmp_path, plain):
    first, *others = SMALL
    late = first.funding.time > first.candles.time[-1] - 2 * DAY
    cut = replace(first, funding=Series(first.funding.time[late], first.funding.value[late]))

    done = replay(write_candle_files(tmp_path / "data", [cut, *others]), tmp_path)

    assert summary(tmp_path)["partial_funding"] == {first.symbol: pytest.approx(35, abs=5)}
    assert f"only part of the period for 1 of 4 symbols ({first.symbol} 3" in done.stdout
    assert summary(plain)["partial_funding"] == {}


def test_a_contracts_terms_bind_its_trades(data, tmp_path, plain):
    big, coarse, *_ = dict.fromkeys(trade["symbol"] for trade in trades(plain))
    (copytree(data, tmp_path / "data") / "contracts.csv").write_text(
        f"symbol,tick,lot,min_quantity,min_notional\n{big},0.001,1,1,9000\n{coarse},0.001,0.5,0,5\n"
    )

    done = replay(tmp_path / "data", tmp_path)

    assert big not in {trade["symbol"] for trade in trades(tmp_path)}
    own = [trade for trade in trades(tmp_path) if trade["symbol"] == coarse]
    assert {float(trade["quantity"]) % 0.5 for trade in own} == {0}
    assert max(len(trade["stop"].partition(".")[2]) for trade in own) <= 3
    assert "Any size can be traded in 2 of 4 symbols" in done.stdout
