"""The manual's freqtrade settings through freqtrade's own code, and one of its real backtests."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from kestrel.domain.times import HOUR, iso, parse_time
from tests.loopback.model import says
from tests.support.command import kestrel
from tests.support.freqtrade import freqtrade_venv
from tests.support.playbooks import home_with
from tests.support.replays import link_real_candles, replay, summary, traded
from tests.support.signals import SignalRig, pasted

pytestmark = [pytest.mark.freqtrade, pytest.mark.timeout(900)]

SENDER = Path(__file__).with_name("support") / "freqtrade_sender.py"
TWINS = {
    "ChannelExit": """
    long: close > ago(highest(high, 24), 1)
    exit_long: close < ago(lowest(low, 12), 1)
    stop_pct: 3""",
    "SlowChannel": """
    long: close > ago(highest(high, 480), 1)
    short: close < ago(lowest(low, 480), 1)
    exit_long: close < ago(lowest(low, 240), 1)
    exit_short: close > ago(highest(high, 240), 1)
    stop_pct: 25""",
    # freqtrade's table is net of both fees.
    "TrendPullback": """
    let: {gap: ema(50) - ema(200)}
    long: gap > 0 and rsi(14) < 35
    short: gap < 0 and rsi(14) > 65
    exit_long: gap < 0
    exit_short: gap > 0
    roi: {0: 20.1, 4320: 10.1, 14400: 4.1}
    stop_pct: 30""",
}


@pytest.mark.parametrize("kind", ["json", "form"])
def test_its_entry_is_an_order_with_a_stop_once_and_its_exit_closes_it(tmp_path, kind):
    reasons = ["Trend and volume agree."]
    with SignalRig(tmp_path, model=lambda request: says(reason=reasons[-1])(request)) as rig:
        config, venue = json.loads(pasted("signals")), rig.venue
        config["webhook"] |= {"url": rig.url, "format": kind}
        # Isolated, or the module named freqtrade beside the script would hide the real one.
        command = freqtrade_venv() / "bin/python", "-I", SENDER, json.dumps(config)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env={"NO_PROXY": "*"}, **pipes) as bot:

            def send(event, number, coin):
                line = event, number, f"{coin}/USDT:USDT", iso(venue.now())
                print(json.dumps(line), file=bot.stdin, flush=True)
                assert bot.stdout.readline() == "sent\n"

            rig.start(process=True)
            send("entry", 1, "ONE")
            rig.until_protected("ONEUSDT")
            reasons.append("Oversold, with some risk.")
            # A note makes another brief, which has no frozen answer.
            rig.kestrel("note", "add", "A marker.", "--symbol", "TWOUSDT")
            venue.advance(1000)
            send("entry", 2, "TWO")
            rig.until_protected("TWOUSDT")
            clean, doubtful = venue.position("ONEUSDT"), venue.position("TWOUSDT")
            send("entry", 1, "ONE")
            send("partial", 1, "ONE")
            for event in ("replace", "part filled", "no addition"):
                send(event, 1, "ONE")
            assert float(doubtful / clean) == pytest.approx(0.6, abs=0.02)
            assert venue.position("ONEUSDT") == clean < 0
            send("exit", 1, "ONE")
            send("cancel", 2, "TWO")

        assert rig.fates() == [
            "approved",
            "approved",
            "repeat",
            *["resize"] * 4,
            "closed",
            "closed",
        ]
        assert (venue.position("ONEUSDT"), venue.position("TWOUSDT")) == (0, 0)
        assert len(venue.requests("entry")) == 2


def backtested(shared, data, folder, strategy, period):
    """The export of freqtrade's own backtest, and its figures."""
    (folder / "freqtrade/strategies").mkdir(parents=True)
    shutil.copy(SENDER.with_name("freqtrade_strategies.py"), folder / "freqtrade/strategies")
    command = "sh", shared / "freqtrade-baseline/run.sh", data, strategy
    places = {"VENV": str(freqtrade_venv()), "FT_WORK": str(folder / "freqtrade")}
    options = "--timerange", "-".join(day.replace("-", "") for day in period)
    subprocess.run([*command, *options], env=os.environ | places, check=True)
    (export,) = (folder / "freqtrade/backtest_results").glob("*.zip")
    with zipfile.ZipFile(export) as archive:
        return export, json.loads(archive.read(f"{export.stem}.json"))["strategy"][strategy]


def unmatched(theirs, ours, candle):
    """freqtrade's trades that have no twin: the same entry candle, and an exit within one."""
    closes = {
        (t["symbol"], t["side"], parse_time(t["time"])): parse_time(t["closed"]) for t in ours
    }
    missed = []
    for trade in theirs:
        side, coin = "short" if trade["is_short"] else "long", trade["pair"].partition("/")[0]
        closed = closes.get((f"{coin}USDT", side, trade["open_timestamp"]), 0)
        if abs(closed - trade["close_timestamp"]) > candle:
            missed.append(
                (
                    coin,
                    side,
                    trade["open_date"],
                    trade["close_date"],
                    trade["exit_reason"],
                    closed and iso(closed),
                )
            )
    return missed


@pytest.mark.parametrize("strategy", TWINS)
def test_a_playbook_alone_and_an_export_make_freqtrades_trades(shared, tmp_path, strategy):
    data, period, candle = shared / "data/candles/perp-1h", ("2020-04-01", "2024-06-01"), HOUR
    if strategy == "ChannelExit":
        data = link_real_candles(shared, tmp_path / "data", "BTC", "ETH", "SOL", "XRP", "DOGE")
        period, candle = ("2024-02-01", "2024-08-01"), HOUR // 4
    export, own = backtested(shared, data, tmp_path, strategy, period)
    home_with(tmp_path, f"  twin:{TWINS[strategy]}")
    within = "--since", period[0], "--until", period[1], "--alone"

    for source in (("--playbook", "twin"), ("--signals", export)):
        assert replay(data, tmp_path, *within, *source).returncode == 0
        missed = unmatched(own["trades"], ours := traded(tmp_path), candle)
        print(f"{strategy} {source[0]}: {len(own['trades'])} trades, unmatched: {missed}")
        assert len(own["trades"]) > 100
        assert max(len(missed), abs(len(ours) - len(own["trades"]))) <= 0.02 * len(own["trades"])


def test_its_backtest_replays_with_each_trade_and_its_own_profit(shared, tmp_path):
    data = link_real_candles(shared, tmp_path / "data", "BTC", "ETH")
    export, own = backtested(shared, data, tmp_path, "BreakoutFixed", ("2024-02-01", "2024-04-01"))

    assert replay(data, tmp_path, "--signals", export).returncode == 0

    rows = summary(tmp_path)["signals"]["strategies"]["BreakoutFixed"]
    assert rows["own_backtest"]["profit"] == pytest.approx(own["profit_total_abs"], abs=0.01)
    assert rows["own_backtest"]["trades"] == rows["every_signal"]["trades"] == own["total_trades"]
    assert 0 < rows["advised"]["trades"] < own["total_trades"]

    assert kestrel("init", tmp_path / "gated/home", "--preset", "freqtrade").returncode == 0
    print(replay(data, tmp_path / "gated", "--signals", export).stdout)

    rows = summary(tmp_path / "gated")["signals"]["strategies"]["BreakoutFixed"]
    parts = [rows[fate] for fate in ("kept", "scaled", "dropped")]
    assert sum(part["trades"] for part in parts) == own["total_trades"]
    assert sum(p["profit"] for p in parts) == pytest.approx(own["profit_total_abs"], abs=0.02)
    assert 0 < rows["gated"]["trades"] < own["total_trades"]
    assert traded(tmp_path / "gated") == []
