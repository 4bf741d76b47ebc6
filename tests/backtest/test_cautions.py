"""What a replay says beside its result, so that the result does not flatter."""

import csv
from dataclasses import replace
from shutil import copytree

import pytest

from kestrel.config.home import DEFAULTS
from kestrel.domain.market import Series
from kestrel.domain.times import DAY, HOUR, parse_time
from tests.support.builders import write_candle_files
from tests.support.replays import SMALL, outputs, replay, summary


def trades(folder):
    return list(csv.DictReader(outputs(folder)["trades.csv"].decode("utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def plain(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    replay(data, folder)
    return folder


def test_a_drawdown_halt_holds_unless_a_time_is_set_to_lift_it(data, tmp_path):
    limits = copytree(DEFAULTS / "rules", tmp_path / "home/rules") / "limits.yaml"
    limits.write_text(limits.read_text().replace("max_drawdown_pct: 10", "max_drawdown_pct: 0.5"))

    done = replay(data, tmp_path)

    (halt,), held = summary(tmp_path)["halts"], outputs(tmp_path)
    assert halt["lifted"] is None
    assert max(trade["time"] for trade in trades(tmp_path)) < halt["time"]
    assert f"Entries stopped on {halt['time'][:10]}" in done.stdout

    replay(data, tmp_path, "--resume-after", "5h")
    lifted, tried = summary(tmp_path)["halts"][0]["lifted"], outputs(tmp_path)
    assert parse_time(lifted) - parse_time(halt["time"]) == 5 * HOUR
    assert min(t["time"] for t in trades(tmp_path) if t["time"] >= halt["time"]) >= lifted

    limits.write_text(limits.read_text() + "resume_after_hours: 5\n")
    replay(data, tmp_path)
    assert outputs(tmp_path) == tried
    replay(data, tmp_path, "--resume-after", "never")
    assert outputs(tmp_path) == held
    assert "takes from 1m" in replay(data, tmp_path, "--resume-after", "0h").stderr


@pytest.mark.parametrize(("move", "exit_"), [(0.34, "stop"), (1.5, "liquidation")])
def test_a_stop_loss_fills_worse_in_a_violent_candle(tmp_path, plain, move, exit_):
    stopped = [t for t in trades(plain) if (t["exit"], t["side"]) == ("stop", "short")][-1]
    entry, stop = float(stopped["entry_price"]), float(stopped["stop"])
    (history,) = (history for history in SMALL if history.symbol == stopped["symbol"])
    highs = history.candles.high.copy()
    highs[history.candles.closed_by(parse_time(stopped["closed"])) - 1] = top = entry * (1 + move)
    squeezed = replace(history, candles=replace(history.candles, high=highs))
    others = [other for other in SMALL if other is not history]

    replay(write_candle_files(tmp_path / "wild", [squeezed, *others]), tmp_path)

    (trade,) = (trade for trade in trades(tmp_path) if trade["seq"] == stopped["seq"])
    filled = (stop + (top - stop) * 0.35) * 1.0002 if exit_ == "stop" else entry * 4 / 3
    assert (trade["exit"], float(trade["exit_price"])) == (exit_, pytest.approx(filled))
    assert float(stopped["exit_price"]) == pytest.approx(stop * 1.0002)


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
