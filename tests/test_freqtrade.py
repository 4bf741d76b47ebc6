"""The manual's freqtrade settings through freqtrade's own code, and one of its real backtests."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from kestrel.domain.times import iso
from tests.loopback.model import says
from tests.support.freqtrade import freqtrade_venv
from tests.support.replays import link_real_candles, replay, summary
from tests.support.signals import SignalRig, pasted

pytestmark = [pytest.mark.freqtrade, pytest.mark.timeout(900)]

SENDER = Path(__file__).with_name("support") / "freqtrade_sender.py"


@pytest.mark.parametrize("kind", ["json", "form"])
def test_its_entry_is_an_order_with_a_stop_once_and_its_exit_closes_it(tmp_path, kind):
    reasons = ["Trend and volume agree."]
    with SignalRig(tmp_path, model=lambda request: says(reason=reasons[-1])(request)) as rig:
        config, venue = json.loads(pasted("freqtrade")), rig.venue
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
            assert float(doubtful / clean) == pytest.approx(0.6, abs=0.02)
            assert venue.position("ONEUSDT") == clean < 0
            send("exit", 1, "ONE")
            send("cancel", 2, "TWO")

        assert rig.fates() == ["approved", "approved", "repeat", "resize", "closed", "closed"]
        assert (venue.position("ONEUSDT"), venue.position("TWOUSDT")) == (0, 0)
        assert len(venue.requests("entry")) == 2


def test_its_backtest_replays_with_each_trade_and_its_own_profit(shared, tmp_path):
    data = link_real_candles(shared, tmp_path / "data", "BTC", "ETH")
    command = "sh", shared / "freqtrade-baseline/run.sh", data, "BreakoutFixed"
    places = {"VENV": str(freqtrade_venv()), "FT_WORK": str(tmp_path / "freqtrade")}
    options = "--timerange", "20240201-20240401", "--export", "signals"
    subprocess.run([*command, *options], env=os.environ | places, check=True)
    (export,) = (tmp_path / "freqtrade/backtest_results").glob("*.zip")
    with zipfile.ZipFile(export) as archive:
        own = json.loads(archive.read(f"{export.stem}.json"))["strategy"]["BreakoutFixed"]

    assert replay(data, tmp_path, "--signals", export).returncode == 0

    rows = summary(tmp_path)["signals"]["strategies"]["BreakoutFixed"]
    assert rows["own_backtest"]["profit"] == pytest.approx(own["profit_total_abs"], abs=0.01)
    assert rows["own_backtest"]["trades"] == rows["every_signal"]["trades"] == own["total_trades"]
    assert 0 < rows["advised"]["trades"] < own["total_trades"]
