"""Exit rules in a replay, a sweep and the scorecard."""

import asyncio
import json

import pytest

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.backtest.replay import Options, read_recording
from kestrel.backtest.simulation import Period
from kestrel.backtest.sweep.grid import read_grid
from kestrel.backtest.sweep.trial import SweepInputs, Trial, run_trial
from kestrel.commands.init import write_home
from kestrel.config.home import Home
from kestrel.domain.fills import PaperSettings
from kestrel.domain.times import iso
from kestrel.domain.trade import Exit
from kestrel.journal.results import result_of
from tests.support.builders import book_with
from tests.support.command import kestrel
from tests.support.replays import SMALL, outputs, replay, simulated, summary

ALL = {
    "break_even": {"after_r": 0.5},
    "trail": {"after_r": 0.8, "distance_atr": 1},
    "partials": [{"at_r": 0.4, "share": 0.3}, {"at_r": 1, "share": 0.3}],
}


def home_with(folder, exits):
    home = Home(folder / "home")
    list(write_home(home, None))
    (home.rules / "exits.yaml").unlink()
    if exits is not None:
        (home.rules / "exits.yaml").write_text(json.dumps(exits))
    return folder


def test_a_result_under_the_exit_rules_is_what_the_paper_broker_made_of_it():
    async def pairs():
        async with simulated(SMALL, RubricAdvisor(), book_with(exits=ALL)) as run:
            trades = [row[1:] for row in run.kept.trades()]
            return [(d, t, result_of(run.database, d.id)) for d, t in trades]

    compared = []
    for decision, trade, result in asyncio.run(pairs()):
        setup = decision.setup
        if not decision.verdict.flinch.stop_tighten_pct and trade.exit is not Exit.END_OF_DATA:
            made = trade.net / trade.quantity / abs(setup.entry - setup.stop)
            assert result.managed_r == pytest.approx(float(made), abs=0.002)
            compared += [move.cause for move in trade.moves]
    assert set(compared) == {"break_even", "trail", "partial"}


def test_the_shipped_file_changes_nothing_and_rules_that_are_on_are_scored(data, tmp_path):
    none, on = home_with(tmp_path / "none", None), home_with(tmp_path / "on", ALL)
    shipped = tmp_path / "shipped"
    list(write_home(Home(shipped / "home"), None))
    for folder in (none, on, shipped):
        assert replay(data, folder).returncode == 0
    assert outputs(shipped) == outputs(none)
    assert summary(none)["comparisons"]["exits"] == {}
    lines = summary(on)["comparisons"]["exits"]
    gain = lines["managed"]["value"] - lines["plain"]["value"]
    assert lines["managed_minus_plain"]["value"] == pytest.approx(gain, abs=2e-4) != 0
    assert "What did the exit rules change?" in outputs(on)["report.html"].decode()


def test_an_alarm_closes_a_position_in_a_replay_and_in_a_sweep(data, tmp_path):
    async def first_trade():
        async with simulated(SMALL, RubricAdvisor()) as run:
            trades = [trade for *_, trade in run.kept.trades()]
            return next(t for t in trades if t.closed - t.decided > 2 * SMALL[0].candles.timeframe)

    trade, folder = asyncio.run(first_trade()), tmp_path / "data"
    folder.mkdir()
    for path in data.iterdir():
        (folder / path.name).symlink_to(path)
    note = f"{iso(trade.decided + 60_000)},1h,{trade.plan.symbol},me,It was hacked."
    (folder / "notes.csv").write_text(f"time,expires,symbol,source,text\n{note}\n")
    assert replay(folder, home_with(tmp_path, {"on_alarm": "close"})).returncode == 0
    assert outputs(tmp_path)["trades.csv"].count(b",alarm,") == 1
    grid = "exits.on_alarm: [alert, close]\nexits.break_even.after_r: [0.3, 50]\n"
    (tmp_path / "grid.yaml").write_text(grid)
    points = read_grid(tmp_path / "grid.yaml", tmp_path / "home/rules")
    ground = SweepInputs(read_recording(folder, None)[0], PaperSettings(), "en", Options(Period()))
    returns = [
        run_trial(ground, Trial(point.book, Period())).shown["return_pct"] for point in points
    ]
    assert (returns[0], len(set(returns))) == (summary(tmp_path)["return_pct"], 4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("break_even: {after_r: 0}", "exits.yaml:1"),
        ("on_alarm: alert\ntrial: {after_r: 1}", "'trail'"),
        ("partials: [{at_r: 1, share: 50%}, {at_r: 2, share: 0.5}]", "the whole position"),
        ("on_alarm: sell", "tighten"),
        ("playbooks: {brekout: {}}", "did you mean 'breakout'"),
    ],
)
def test_rules_check_names_a_mistake(tmp_path, text, words):
    home = home_with(tmp_path, None) / "home"
    (home / "rules/exits.yaml").write_text(text + "\n")
    checked = kestrel("rules", "check", "--home", home)
    assert words in checked.stdout + checked.stderr
