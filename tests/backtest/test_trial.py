"""A sweep's trial follows no result and writes no log, and must give a backtest's figures."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from kestrel.advisor.rubric import RubricAdvisor
from kestrel.backtest.replay import Options, read_recording
from kestrel.backtest.simulation import Period, Recording
from kestrel.backtest.sweep.run import best_first, weigh
from kestrel.backtest.sweep.trial import SweepInputs, Trial, TrialFigures, figures_of, run_trial
from kestrel.domain.fills import PaperSettings
from kestrel.domain.market import Candles
from kestrel.domain.times import DAY, HOUR
from kestrel.journal import queries
from kestrel.journal.results import decided
from kestrel.market.synthetic import synthetic_market
from kestrel.reports.scorecard import scorecard_of
from tests.support.builders import book_with, shipped_book
from tests.support.replays import link_real_candles, simulated

BOOKS = {
    "shipped": {},
    "halts": {
        "limits": {"max_drawdown_pct": 1, "max_daily_loss_pct": 0.4, "resume_after_hours": 9}
    },
    "exits": {"exits": {"break_even": {"after_r": 0.5}, "partials": [{"at_r": 1, "share": 0.5}]}},
}


def with_gaps(history):
    """Some midnights are missing from every symbol, and some hours from each."""
    c = history.candles
    closed = c.time + c.timeframe
    kept = (closed % (2 * DAY) != 0) & ((c.time // HOUR + ord(history.symbol[0])) % 61 != 0)
    columns = c.time, c.open, c.high, c.low, c.close, c.volume
    return replace(history, candles=Candles(c.timeframe, *(column[kept] for column in columns)))


def inputs_of(histories):
    return SweepInputs(Recording(histories), PaperSettings(), "en", Options(Period()))


async def replayed(histories, book, period):
    async with simulated(histories, RubricAdvisor(), book, period) as run:
        assert run.kept.decided() == [tuple(row) for row in decided(run.database)]
        assert {trade for *_, trade in run.kept.trades()} == set(queries.trades(run.database))
        assert run.trading().figures() == scorecard_of(run.database).advised.figures()
        return figures_of(run.trading(), len(run.halts))


@pytest.fixture(scope="module")
def markets():
    whole = synthetic_market(days=24, coins=5)
    return {"whole": inputs_of(whole), "gaps": inputs_of(list(map(with_gaps, whole)))}


@pytest.mark.parametrize("candles", ["whole", "gaps"])
@pytest.mark.parametrize("name", BOOKS)
def test_a_trial_has_a_replays_figures(markets, candles, name):
    inputs, book = markets[candles], book_with(**BOOKS[name])

    figures = run_trial(inputs, Trial(book, Period()))

    assert figures == asyncio.run(replayed(inputs.recording.histories, book, Period()))
    assert figures.shown["trades"] > 10
    assert figures.shown["halts"] or name != "halts"


def test_so_it_has_on_real_candles(shared, tmp_path):
    data = link_real_candles(shared, tmp_path / "data", "BTC", "ETH", "LTC")
    histories, book = read_recording(data, None)[0].histories, book_with(**BOOKS["halts"])
    period = Period(until=histories[0].candles.time.item(0) + 90 * DAY)

    figures = run_trial(inputs_of(histories), Trial(book, period))

    assert figures == asyncio.run(replayed(histories, book, period))
    assert figures.shown["halts"] > 1


def test_noise_vetoes_a_few_approvals_by_its_seed(markets):
    trials = [Trial(shipped_book(), Period(), seed) for seed in (None, 0, 1, 2, 3, 4, 5, 0, None)]

    plain, *shaken, again, plain_again = (run_trial(markets["whole"], trial) for trial in trials)

    assert sum(plain.by_day) == pytest.approx(plain.shown["return_pct"], abs=0.01)
    assert (again, plain_again) == (shaken[0], plain)
    assert len({figures.shown["return_pct"] for figures in shaken}) > 1
    assert all(abs(len(figures.results) - len(plain.results)) <= 5 for figures in shaken)


def earning(by_day, trades=99, **others):
    shown = {"return_pct": sum(by_day), "trades": trades, "mean_r": {"days": len(by_day)}}
    return TrialFigures(shown | {"max_drawdown_pct": 0} | others, tuple(by_day), ())


def test_a_ratio_of_few_trades_ranks_after_the_others_and_no_value_last():
    trials = [
        earning([day] * 25, trades, sharpe=sharpe)
        for day, trades, sharpe in ((0, 0, None), (3, 29, 9), (2, 30, -1), (1, 30, 2))
    ]

    assert best_first(trials, "sharpe") == [3, 2, 1, 0]
    assert best_first(trials, "return_pct") == [1, 2, 3, 0]


@pytest.mark.parametrize(
    ("edge", "from_vetoes", "from_trades", "least", "most"),
    [(0, 1, 0, 0, 0.05), (0, 0.2, 1, 0, 0.05), (8, 0.5, 1, 0.9, 1)],
)
def test_the_best_of_many_stands_out_only_with_an_edge(edge, from_vetoes, from_trades, least, most):
    random, verdicts = np.random.RandomState(0), []
    for _ in range(200):
        days = from_trades * random.normal(size=(20, 25)) / 5
        days[1] += edge / 25
        worth = days.sum(axis=1)
        days += from_vetoes * random.normal(size=(20, 1)) / 25
        second, best = np.argsort(days.sum(axis=1))[-2:]
        both = best, 0 if best else second
        shaken = [(worth[n] + from_vetoes * random.normal(size=10)).tolist() for n in both]
        noise = weigh(*(earning(days[n].tolist()) for n in both), shaken, books=20)
        verdicts.append(noise["stands_out"])

    assert least <= np.mean(verdicts) <= most


def test_a_lead_needs_enough_trades_and_must_outlast_the_vetoes():
    def stands_out(trades, shaken):
        both = earning([1] * 25, trades), earning([0] * 25, trades)
        return weigh(*both, ([shaken] * 10, [0] * 10), books=2)["stands_out"]

    assert [stands_out(30, 25), stands_out(29, 25), stands_out(30, -1)] == [True, False, False]
