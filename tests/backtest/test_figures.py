"""A backtest's figures, against sums worked out from its CSV files with none of Kestrel's code."""

import asyncio
import csv
import json
import math
import re
import shutil
import sqlite3
import subprocess
from collections import defaultdict
from contextlib import closing
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev

import pytest

from kestrel.config.home import DEFAULTS, Home
from kestrel.domain.engine_state import Performance
from kestrel.domain.times import DAY, MINUTE
from kestrel.domain.trade import Account, Tally
from kestrel.journal.database import Database
from kestrel.market.synthetic import synthetic_market
from kestrel.reports.scorecard import scorecard_in
from kestrel.reports.scores import catch_up_scores
from kestrel.rules.account_state import track
from kestrel.scorecard import tables
from kestrel.scorecard.account import Curve, account_pnl
from tests.support.builders import write_candle_files
from tests.support.command import KESTREL, kestrel
from tests.support.console import ask, signed_in
from tests.support.replays import outputs, records, replay, summary, traded

MARKET = synthetic_market(days=40, coins=3)
PLAYBOOKS = """
custom:
  channel:
    long: close > ago(highest(high, 20), 1)
    exit_long: close < ago(lowest(low, 20), 1)
    stop_pct: 2
  fade: {short: rsi(14) > 70, stop_pct: 1.5, reward_ratio: 1}
"""


def own_rules(folder):
    rules = shutil.copytree(DEFAULTS / "rules", folder / "home/rules")
    path = rules / "limits.yaml"
    path.write_text(path.read_text().replace("max_drawdown_pct: 10", "max_drawdown_pct: 2.4"))
    path.write_text(re.sub("max_symbol_exposure: .*", "max_symbol_exposure: 0.2", path.read_text()))
    path = rules / "playbooks.yaml"
    path.write_text(path.read_text().replace("custom: {}", "") + PLAYBOOKS)
    (rules / "exits.yaml").write_text("break_even: {after_r: 0.7}\n")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folders of a run that a drawdown halts, and of the same with --alone."""
    data = write_candle_files(tmp_path_factory.mktemp("figures") / "data", MARKET)
    folders = data.with_name("advised"), data.with_name("alone")
    for folder, options in zip(folders, ((), ("--alone",)), strict=True):
        own_rules(folder)
        done = replay(data, folder, *options)
        assert done.returncode == 0, done.stderr
        (folder / "said").write_text(done.stdout)
    return folders


def when(text):
    return datetime.fromisoformat(text)


@pytest.mark.parametrize("run", [0, 1])
def test_every_statistic_follows_from_trades_csv(runs, run):
    found, trades = summary(runs[run]), traded(runs[run])
    nets = [float(trade["net"]) for trade in trades]
    hours = [(when(t["closed"]) - when(t["time"])) / timedelta(hours=1) for t in trades]
    since, until, equity, daily = when(found["since"]), when(found["until"]), 10_000, []
    for day in range((until.date() - since.date()).days + 1):
        date = str(since.date() + timedelta(days=day))
        made = sum(float(trade["net"]) for trade in trades if trade["closed"].startswith(date))
        daily.append(made / equity)
        equity += made
    first = [h.candles.close[h.candles.time < 1000 * since.timestamp()][-1] for h in MARKET]
    held = fmean(h.candles.close[-1] / price for h, price in zip(MARKET, first, strict=True))

    assert len(trades) > 10
    assert found["statistics"] == pytest.approx(
        {
            "win_rate": fmean(net > 0 for net in nets),
            "profit_factor": sum(n for n in nets if n > 0) / -sum(n for n in nets if n < 0),
            "expectancy_r": fmean(float(trade["r"]) for trade in trades),
            "sharpe": fmean(daily) / stdev(daily) * math.sqrt(365),
            "sortino": fmean(daily) / math.sqrt(fmean(min(0, d) ** 2 for d in daily) / 365),
            "cagr_pct": 100 * ((equity / 10_000) ** (timedelta(days=365) / (until - since)) - 1),
            "buy_and_hold_pct": 100 * (held - 1),
            "mean_holding_hours": fmean(hours),
            "longest_holding_hours": max(hours),
        },
        abs=3e-4,
    )
    assert (found["closed_profit"], found["open_profit"]) == pytest.approx((sum(nets), 0), abs=0.01)
    for name, key in {
        "by_month": lambda trade: trade["closed"][:7],
        "by_year": lambda trade: trade["closed"][:4],
        "by_exit": lambda trade: trade["exit"],
        "pnl_by_symbol": lambda trade: trade["symbol"],
        "pnl_by_playbook": lambda trade: trade["playbook"],
    }.items():
        sums = defaultdict(lambda: {"trades": 0, "net": 0, "r": 0})
        for trade in trades:
            for figure, value in (("trades", 1), ("net", trade["net"]), ("r", trade["r"])):
                sums[key(trade)][figure] += float(value)
        assert found[name] == {k: pytest.approx(v, abs=0.01) for k, v in sums.items()}
    short = sum(held <= 1 for held in hours)
    assert found["by_holding_time"].get("up to 1h", {"trades": 0})["trades"] == short


def test_alone_is_what_a_run_alone_gives_also_after_a_halt(runs):
    advised, alone = map(summary, runs)

    assert advised["halts"][0]["time"] < traded(runs[1])[-1]["time"]
    assert advised["alone"] == alone["alone"]
    assert [advised["alone"][key] for key in ("trades", "net_profit", "total_r")] == pytest.approx(
        [alone["trades"], alone["net_profit"], sum(float(t["r"]) for t in traded(runs[1]))],
        abs=0.01,
    )


def test_the_causes_add_up_from_alone_to_the_result_and_each_has_its_name(runs):
    found = summary(runs[0])
    causes = found["difference"]
    result = sum(float(trade["r"]) for trade in traded(runs[0]))
    gains = [cause["r"] for cause in causes.values()]
    after = [t for t in traded(runs[1]) if t["time"] >= found["halts"][0]["time"]]
    setups = csv.DictReader(outputs(runs[0])["setups.csv"].decode().splitlines())

    assert found["alone"]["total_r"] + sum(gains) == pytest.approx(result, abs=0.01)
    assert abs(causes["other"]["r"]) < sum(map(abs, gains)) / 50
    assert causes["drawdown"] == pytest.approx(
        {"setups": len(after), "r": -sum(float(trade["r"]) for trade in after)}, abs=0.01
    )
    assert any(cause.startswith("rubric.") for cause in causes)
    limits = {cause for cause in causes if "." not in cause}
    named = {name for setup in setups for name in (setup["limit"], setup["outcome"])}
    assert limits - named <= {"flinch", "threshold", "other"}


def test_what_made_a_trade_smaller_is_named_and_brings_the_r_to_the_money(runs):
    found, trades = summary(runs[0]), traded(runs[0])
    sizes, flinched = found["smaller_sizes"], [t for t in trades if t["position_scale"] != "1"]

    assert sizes["flinch"]["setups"] == len(flinched)
    assert sizes["symbol_exposure"]["setups"] == len(trades)
    sized = found["total_r"] + sum(cause["r"] for cause in sizes.values())
    assert abs(found["total_r"] - sized) > 1
    made = (sum(float(t["net"]) for t in trades if t["closed"] <= x["time"]) for x in trades)
    risks = [(10_000 + before) * 0.005 for before in made]
    in_money = sum(float(t["net"]) / risk for t, risk in zip(trades, risks, strict=True))
    assert sized == pytest.approx(in_money, abs=0.1)


def test_the_terminal_and_the_page_open_with_the_table_and_say_when_entries_stopped(runs):
    found, page = summary(runs[0]), outputs(runs[0])["report.html"].decode()
    order = "Alone", "Advised", "Where the difference went", "Entries stopped on", "Month", "Exit"

    for text in ((runs[0] / "said").read_text(), page[page.index("<main") :]):
        places = [text.index(words) for words in (*order, "Symbol", "Holding time")]
        assert places == sorted(places)
        assert f"{found['alone']['net_profit']:+,.2f}" in text[: places[2]]
    assert "Advised" not in (runs[1] / "said").read_text()


def test_a_report_is_the_same_from_stored_scores_as_from_the_decisions(runs, tmp_path):
    (home := Home(tmp_path)).prepare()
    shutil.copy(runs[0] / "out/replay.db", home.journal)

    stored = json.loads(kestrel("report", "--json", "--home", tmp_path).stdout)
    with closing(sqlite3.connect(home.journal)) as journal, journal:
        assert journal.execute("DELETE FROM score WHERE rowid % 2").rowcount

    assert json.loads(kestrel("report", "--json", "--home", tmp_path).stdout) == stored
    exact, gains = summary(runs[0]), sum(cause["r"] for cause in stored["difference"].values())
    assert stored["statistics"] == exact["statistics"] | {"buy_and_hold_pct": None}
    assert stored["alone"]["total_r"] + gains == pytest.approx(stored["total_r"], abs=0.01)


@pytest.fixture
def journal(runs, tmp_path):
    return shutil.copy(runs[0] / "out/replay.db", tmp_path / "journal.db")


def test_a_home_gets_its_alone_from_the_results_under_the_exit_rules(runs, journal):
    estimate, exact = scorecard_in(journal).as_json()["alone"], summary(runs[1])["alone"]

    assert estimate["trades"] == exact["trades"]
    assert estimate["total_r"] == pytest.approx(exact["total_r"], abs=0.05)
    assert estimate["net_profit"] == pytest.approx(exact["net_profit"], abs=10)
    assert estimate["max_drawdown_pct"] is estimate["marked_sharpe"] is estimate["fees"] is None


def test_a_setup_that_is_still_open_holds_its_symbol_alone(journal):
    first, *later = scorecard_in(journal).alone.trades
    with closing(sqlite3.connect(journal)) as database, database:
        for change in (
            "DELETE FROM score",
            "DELETE FROM result",
            "UPDATE watch SET done=0",
        ):
            database.execute(f"{change} WHERE decision_id = ?", [first.decision_id])

    others = [trade.decision_id for trade in later if trade.symbol != first.symbol]
    assert [trade.decision_id for trade in scorecard_in(journal).alone.trades] == others


def test_missing_scores_are_made_up_for_as_they_were(journal, monkeypatch):
    monkeypatch.setattr("kestrel.reports.scores._READ_AT_A_TIME", 120)
    with closing(sqlite3.connect(journal)) as plain, closing(Database(journal)) as database:
        scores = sorted(plain.execute("SELECT * FROM score"))
        with plain:
            assert plain.execute("DELETE FROM score WHERE rowid <= 150").rowcount == 150

        asyncio.run(catch_up_scores(database, pause=0))
        database.commit()

        assert sorted(plain.execute("SELECT * FROM score")) == scores


def test_the_worst_drawdown_is_no_less_than_the_one_that_halted_between_two_hours():
    points = [Performance()]
    for minutes, equity in ((0, 100), (15, 110), (45, 99), (60, 105), (120, 104)):
        account = Account(Decimal(equity), Decimal(0), tally=Tally(Decimal(equity - 100)))
        points.append(track(points[-1], account, DAY + minutes * MINUTE))
    hourly = [points[1], *points[4:]]

    assert account_pnl(Curve.of(hourly), [])["max_drawdown_pct"] == 10
    assert account_pnl(Curve.of(hourly[1:]), [])["max_drawdown_pct"] == 0.95


def test_the_marked_ratios_follow_from_the_equity_at_midnight(runs, journal):
    with closing(sqlite3.connect(journal)) as database:
        rows = database.execute(
            f"SELECT body FROM performance WHERE time % {DAY} = 0 ORDER BY time"
        )
        equity = [float(json.loads(body)["equity"]) for (body,) in rows]
    found = summary(runs[0])
    daily = [b / a - 1 for a, b in pairwise([10_000, *equity])]

    downside = math.sqrt(fmean(min(0, d) ** 2 for d in daily))
    assert (found["marked_sharpe"], found["marked_sortino"]) == pytest.approx(
        [fmean(daily) / spread * math.sqrt(365) for spread in (stdev(daily), downside)], abs=1e-3
    )


def test_a_few_days_are_not_scaled_to_a_year_in_the_table(journal):
    last_week = int(MARKET[0].candles.time[-1]) - 7 * DAY
    whole, short = (
        {row[0] for row in tables.summary(scorecard_in(journal, since)).rows}
        for since in (0, last_week)
    )

    assert whole - short == {
        *("Return a year", "Sharpe ratio", "Sortino ratio"),
        *("Sharpe, with open PnL", "Sortino, with open PnL"),
    }


def test_the_console_shows_each_trade_and_veto_on_its_chart_and_changes_nothing(runs, tmp_path):
    out = shutil.copytree(runs[0] / "out", tmp_path / "out")
    before = {path: path.read_bytes() for path in out.iterdir()}
    veto = next(record["seq"] for record in records(runs[0]) if record["outcome"] == "vetoed")
    trade = traded(runs[0])[0]["seq"]
    command = [*KESTREL, "console", "--replay", "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as process:
        try:
            address, token = re.search(
                r"(http:\S+)/ .* in (.+)", process.stdout.readline()
            ).groups()
            with signed_in(address, Path(token).read_text().strip()) as client:
                assert "Where the difference went" in client.get("/").text
                assert f'href="decisions/{trade}"' in client.get("/trades").text
                assert '<circle class="exit"' in client.get(f"/decisions/{trade}").text
                assert 'class="plan stop"' in client.get(f"/decisions/{veto}").text
                assert ask(client, "halt").status_code == 404
                assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before
                (out / "candles.npz").write_bytes(before[out / "candles.npz"][:5000])
                assert "run the backtest again" in client.get(f"/decisions/{trade}").text
        finally:
            process.terminate()

    assert not Path(token).exists()
    assert "name a backtest's --out folder" in kestrel("console", "--replay", tmp_path).stderr
