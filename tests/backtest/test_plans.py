"""A playbook's own plan in `kestrel replay`, alone and under the rules."""

import csv
from dataclasses import replace
from itertools import pairwise

import pytest

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.config.rule_files import load_rule_book
from kestrel.domain.errors import InputError
from kestrel.domain.market import closed_bars
from kestrel.domain.times import DAY, HOUR, iso, parse_time
from kestrel.integrations.digest import digest_lines
from kestrel.market.synthetic import START, synthetic_market
from kestrel.rules.warnings import warning_lines
from tests.support.builders import book_with, shipped_book, write_candle_files
from tests.support.command import kestrel
from tests.support.playbooks import examples, home_with, turn_on_built_in
from tests.support.replays import outputs, records, replay, simulated, summary, traded
from tests.support.rule_files import edit
from tests.support.signals import list_strategies

ALWAYS = "  mine:\n    long: close > 0\n    exit_long: hour == 3\n    stop_pct: 20\n"


def setups(folder):
    return [line.split(",") for line in outputs(folder)["setups.csv"].decode().splitlines()[1:]]


def test_it_enters_whenever_it_has_no_position_but_not_on_a_bar_of_its_exit(data, tmp_path):
    rules = home_with(tmp_path, ALWAYS + "    risk_per_trade_pct: 2")
    edit(rules / "limits.yaml", "max_positions: 5", "max_positions: 0")
    edit(rules / "limits.yaml", "max_drawdown_pct: 10", "max_drawdown_pct: 0.01")

    replay(data, tmp_path, "--alone")

    first = traded(tmp_path)[0]
    own = [trade for trade in traded(tmp_path) if trade["symbol"] == first["symbol"]]
    assert {(a["closed"][11:16], b["time"][11:16]) for a, b in pairwise(own)} == {
        ("03:15", "04:15")
    }
    assert float(first["quantity"]) * float(first["stop"]) / 4 == pytest.approx(200, rel=1e-3)
    assert len(setups(tmp_path)) == len(traded(tmp_path)) > 4 * 4
    assert (summary(tmp_path)["halts"], {r["model"] for r in records(tmp_path)}) == ([], {"none"})


def test_a_refused_setup_is_scored_on_the_trade_that_it_would_have_been(data, tmp_path):
    rules = home_with(tmp_path, ALWAYS + "    max_positions: 0")
    replay(data, tmp_path)
    refused = {(time, symbol): (limit, r) for time, symbol, *_, limit, r in setups(tmp_path)}
    edit(rules / "playbooks.yaml", "max_positions: 0", "max_positions: 9")

    replay(data, tmp_path, "--alone")

    for trade in traded(tmp_path):
        limit, r = refused[trade["time"], trade["symbol"]]
        assert limit == "max_positions"
        assert trade["closed"] == trade["time"] or float(r) == pytest.approx(
            float(trade["r"]), abs=2e-4
        )


def test_its_own_max_positions_counts_only_its_own(data, tmp_path):
    other = ALWAYS.replace("mine", "other").replace("close > 0", "rank(close) == 1")
    rules = home_with(tmp_path, ALWAYS + "    max_positions: 1", other + "    score: 100")
    with (rules / "rubric.yaml").open("a") as rubric:
        rubric.write("playbooks: {other: {without: [trend, extension, crowding]}}\n")

    replay(data, tmp_path)

    mine = [trade for trade in traded(tmp_path) if trade["playbook"] == "mine"]
    others = {trade["time"] for trade in traded(tmp_path) if trade["playbook"] == "other"}
    assert all(first["closed"] <= second["time"] for first, second in pairwise(mine))
    assert any(
        one["time"] < time < one["closed"] or one["time"] == time for one in mine for time in others
    )


def test_a_stop_on_the_wrong_side_of_the_price_is_blocked_and_counted(data, tmp_path):
    home_with(
        tmp_path,
        ALWAYS.replace(
            "stop_pct: 20", "stop: close * (0.9 if hour < 12 else 1.1 if hour < 18 else 1)"
        ),
    )

    replay(data, tmp_path)

    rows = list(csv.DictReader(outputs(tmp_path)["setups.csv"].decode().splitlines()))
    wrong = [row for row in rows if not "00:00" < row["time"][11:16] <= "12:00"]
    assert {(row["limit"], row["r"]) for row in wrong} == {("bad_stop", "")}
    assert len(wrong) == sum(row["limit"] == "bad_stop" for row in rows) < len(rows)
    tried = kestrel(
        "rules", "try", "--playbook", "mine", "--data", data, "--home", tmp_path / "home"
    )
    assert "had a `stop` or `target` on the wrong side" in tried.stdout


def test_a_signal_without_the_price_that_its_plan_asks_for_is_refused(data, tmp_path):
    list_strategies(home_with(tmp_path, ALWAYS), tv={"stop": "signal", "target": "signal"})
    rows = (
        f"{iso(START + (10 + n) * DAY)},ALPHA,long,tv,{prices}\n"
        for n, prices in enumerate((",900", "9,"))
    )
    (tmp_path / "s.csv").write_text("time,symbol,action,strategy,stop,target\n" + "".join(rows))

    replay(data, tmp_path, "--signals", tmp_path / "s.csv")

    assert summary(tmp_path)["signals"]["refused"] == {"bad_stop": 1, "bad_target": 1}


async def test_the_digest_counts_a_result_that_came_weeks_after_its_setup(tmp_path):
    held = "  mine: {long: hour == 3, stop_pct: 45, target: none, max_holding_hours: 400}"
    book, market = load_rule_book(home_with(tmp_path, held)), synthetic_market(27, coins=1)

    async with simulated(market, RubricAdvisor(), book) as run:
        day = START + 25 * DAY
        assert "Results, traded or not" in " ".join(digest_lines(run.database, day, day + DAY))


def test_the_examples_give_way_to_a_strategy_and_to_live_mode_unless_they_are_turned_on(tmp_path):
    listed = book_with(signals={"strategies": {"tv": {"stop_pct": 5, "target": "none"}}})
    rules = home_with(tmp_path, ALWAYS)

    assert len(shipped_book().scanned().running) == 3
    assert listed.scanned().running == shipped_book().scanned(live=True).running == {}
    assert "Nothing will be traded" in warning_lines(shipped_book(), live=True)[0]
    assert list(load_rule_book(rules).scanned().running) == ["mine"]
    turn_on_built_in(rules)
    assert len(load_rule_book(rules).scanned(live=True).running) == 4


def test_playbook_runs_only_that_one_and_a_home_with_none_on_is_told_so(data, tmp_path):
    home_with(tmp_path, ALWAYS + "    enabled: false")

    assert "no playbook is on" in replay(data, tmp_path).stderr
    assert "did you mean 'breakout'" in replay(data, tmp_path, "--playbook", "brekout").stderr
    replay(data, tmp_path, "--playbook", "breakout")
    assert {playbook for _, _, _, playbook, *_ in setups(tmp_path)} == {"breakout"}


def test_a_coin_that_is_read_must_have_its_candles(data, tmp_path):
    home_with(tmp_path, examples()["btc_filter"])

    assert "reads BTCUSDT, and the data has no such" in replay(data, tmp_path).stderr


@pytest.fixture(scope="module")
def long_market():
    return [
        replace(h, candles=closed_bars(h.candles, HOUR)) for h in synthetic_market(300, coins=2)
    ]


def entries_and_days(folder):
    return [(t["time"], t["symbol"], -parse_time(t["closed"]) // DAY) for t in traded(folder)]


@pytest.mark.parametrize("length", [4 * HOUR, DAY])
def test_long_candles_give_the_trades_of_short_ones(long_market, tmp_path, length):
    longer = [replace(h, candles=closed_bars(h.candles, length)) for h in long_market]
    home_with(tmp_path, examples()["turtle"])
    found = []
    for name, market in (("short", long_market), ("long", longer)):
        options = "--alone", "--since", iso(START + 100 * DAY)
        replay(write_candle_files(tmp_path / name, market), tmp_path, *options)
        found.append(entries_and_days(tmp_path))

    assert found[0] == found[1] != []
    assert "hold no hour" in " ".join(summary(tmp_path)["caveats"])


def test_a_daily_file_gives_long_bars_their_earlier_history(long_market, tmp_path):
    home_with(tmp_path, ALWAYS.replace("close > 0", 'on("1d", ema(200)) > 0'))
    data = write_candle_files(tmp_path / "data", [h.since_row(280 * 24) for h in long_market])
    assert "mine needs 4824 candles" in replay(data, tmp_path).stderr
    write_candle_files(data, [replace(h, candles=closed_bars(h.candles, DAY)) for h in long_market])

    replay(data, tmp_path, "--timeframe", "1h", "--alone")

    assert len(traded(tmp_path)) > 20


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("    stop_pct: 20\n", "", "must name its stop-loss"),
        ("stop_pct: 20", "stop: 5", "same at every bar: make it a price, or use stop_pct"),
        ("stop_pct: 20", "stop: none", "every trade has a stop-loss"),
        ("stop_pct: 20", "stop_pct: 2\n    stop_atr: 2", "`stop_pct` already sets this"),
        ("stop_pct: 20", "stoploss: -0.2", "'stoploss': remove it"),
        (
            "stop_pct: 20",
            "stop_pct: 2\n    roi: {1h: 3}",
            "roi.1h: a step begins at a whole number",
        ),
        ("exit_long", "exit_lnog", "did you mean 'exit_long'"),
        ("exit_long", "close_long", "'close_long': remove it"),
        ("exit_long", "enter_long", "'enter_long': remove it"),
        ("stop_pct: 20", "stop_pct: 2\n    min_positions: 2", "'min_positions': remove it"),
        ("    long:", "    let: {a: b, b: close}\n    long:", "let.a: unknown name 'b'"),
        (
            "    long:",
            "    params: {a: 1}\n    let: {a: close}\n    long:",
            "let.a: this name is also",
        ),
        ("    long: close > 0", "    let: {a: close}\n    long: a", "`a` is a number, not a cond"),
        (
            "    long:",
            "    let:\n      a0: close\n"
            + "".join(f"      a{n + 1}: {'-' * 25}a{n}\n" for n in range(40))
            + "    long:",
            "let.a7: this is nested more than",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_a_plan_is_refused_with_its_cause(tmp_path, old, new, said):
    with pytest.raises(InputError, match=said):
        load_rule_book(home_with(tmp_path, ALWAYS.replace(old, new)))


def test_a_side_with_no_exit_and_a_risk_over_the_accounts_are_warned_of(tmp_path):
    rules = home_with(tmp_path, ALWAYS + "    short: close < 0\n    risk_per_trade_pct: 1")

    risk, side = warning_lines(load_rule_book(rules))

    assert "risk_per_trade_pct: limits.yaml allows 0.5" in risk
    assert "add `exit_short`" in side


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("stop_pct: 20", "stop_pct: 50", "stop_pct: the `liquidation` limit blocks"),
        ("stop_pct: 20", "stop_pct: 0.1", "stop_pct: the `costs` limit blocks"),
        ("exit_long", "target_pct: 4\n    exit_short", "exit_short: there is no `short`"),
    ],
)
def test_a_stop_that_never_trades_and_an_exit_of_no_side_are_warned_of(tmp_path, old, new, said):
    (warning,) = warning_lines(load_rule_book(home_with(tmp_path, ALWAYS.replace(old, new))))

    assert said in warning


def test_a_backtest_takes_the_first_bar_on_which_a_slow_playbook_fires(data, tmp_path):
    home_with(tmp_path, "  slow:\n    timeframe: 1d\n    long: sma(close, 10) > 0\n")

    assert replay(data, tmp_path, "--alone").returncode == 0

    assert traded(tmp_path)[0]["time"] == iso(START + 10 * DAY)
