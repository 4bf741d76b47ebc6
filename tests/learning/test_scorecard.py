"""The scorecard, against advisors and trades whose worth is known beforehand."""

import random
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pytest

from kestrel.domain.context import Label, LessonLabel
from kestrel.domain.decision import Decision
from kestrel.domain.memory import Performance
from kestrel.domain.result import Result
from kestrel.domain.ruling import Action, Advice, Cause, Outcome, Usage
from kestrel.domain.times import DAY, HOUR
from kestrel.domain.trade import Exit
from kestrel.journal import reading
from kestrel.journal.results import result_of
from kestrel.learning.account import Curve
from kestrel.learning.bootstrap import Bootstrap, Sign
from kestrel.learning.scorecard import score
from kestrel.market.synthetic import synthetic_market
from kestrel.rules.judge import judge
from kestrel.runtime.scoring import scorecard_of
from tests.support.builders import T0, a_ruling, a_setup, book_with, shipped_book
from tests.support.lessons import a_lesson
from tests.support.replays import SMALL, simulated

MARKET = synthetic_market(days=70, coins=6)
# Few limits, so that many setups reach the advisor.
BOOK = book_with(threshold={"base": 65}, limits={"max_holding_hours": 8})


def winning(setup):
    """Read off the candles to come, with none of the code under test."""
    candles = next(h.candles for h in MARKET if h.symbol == setup.symbol)
    later = candles.close[candles.time >= setup.time][:32]
    return len(later) and (later[-1] - float(setup.entry)) * setup.side.sign > 0


@dataclass
class Scripted:
    says_yes: object
    cost: str = "0"

    async def rule(self, question, book):
        action = Action.PROCEED if self.says_yes(question.setup) else Action.VETO
        return Advice("scripted", a_ruling(action), usage=Usage(calls=5, cost=Decimal(self.cost)))


async def scored(advisor):
    async with simulated(MARKET, advisor, BOOK) as run:
        return scorecard_of(run.database)


def line(card, comparison, key):
    return card.comparisons[comparison].lines[key].estimate


async def test_an_advisor_that_sees_the_future_scores_clearly_above_zero():
    card = await scored(Scripted(winning))

    assert line(card, "advisor", "model_minus_scanner").low > 0.2
    assert line(card, "advisor", "model_minus_rubric").low > 0.2
    assert line(card, "vetoes", "saved").low > 0.2
    assert card.headline[1].startswith("The model's picks did better than the scanner's own: +")


async def test_a_bill_can_outweigh_even_foresight():
    card = await scored(Scripted(winning, cost="100"))

    assert line(card, "advisor", "model_minus_scanner").sign is Sign.BELOW
    assert card.account.profit > 0 > card.account.net_profit
    assert card.net_equity[-1] == pytest.approx(10_000 + float(card.account.net_profit), abs=0.01)
    assert card.headline[0].startswith("The account lost")


async def test_a_random_advisor_is_not_told_apart_from_zero():
    card = await scored(Scripted(lambda setup: random.Random(setup.id).random() < 0.5))

    assert line(card, "advisor", "model_minus_scanner").sign is Sign.UNCLEAR
    assert line(card, "vetoes", "taken_minus_vetoed").sign is Sign.UNCLEAR
    assert "cannot be told apart" in card.headline[1]


def test_intervals_hold_when_a_days_setups_move_together():
    noise, days = np.random.RandomState(1), np.repeat(np.arange(40), 25)
    bootstrap, every = Bootstrap(days), np.ones(len(days), bool)

    def worthless():
        # Each day shares half of its luck with the next, as setups that are held overnight do.
        luck = noise.normal(size=41)
        return (luck[1:] + luck[:-1])[days] + noise.normal(size=len(days))

    signs = [bootstrap.mean(worthless(), every).estimate().sign for _ in range(400)]

    assert 0.88 < signs.count(Sign.UNCLEAR) / len(signs) < 0.99


@pytest.mark.parametrize(("days", "each"), [(19, 50), (29, 1), (0, 0)])
def test_too_few_results_or_too_few_days_give_no_interval(days, each):
    day_of_row = np.repeat(np.arange(days), each)

    estimate = Bootstrap(day_of_row).mean(day_of_row + 5.0, day_of_row >= 0).estimate()

    assert (estimate.sign, estimate.low, estimate.count) == (Sign.TOO_FEW, None, days * each)


async def test_trades_agree_with_sums_worked_out_from_the_candles():
    async with simulated(SMALL, Scripted(lambda setup: True)) as run:
        card, trades = scorecard_of(run.database), reading.trades(run.database)
        results = [result_of(run.database, trade.decision_id) for trade in trades]
        setups = {decision.id: decision.setup for _, decision in reading.decisions(run.database)}

    total = 0.0
    for trade, result in zip(trades, results, strict=True):
        setup = setups[trade.decision_id]
        gain = per_coin(setup, next(h for h in SMALL if h.symbol == setup.symbol))
        assert result.r == pytest.approx(gain / float(abs(setup.entry - setup.stop)), abs=1e-5)
        total += gain * float(trade.quantity)
    assert {Exit.STOP, Exit.TARGET} <= {trade.exit for trade in trades}
    assert card.account.funding
    assert float(card.account.net_profit) == pytest.approx(total, abs=0.01)
    mean = sum(result.r for result in results) / len(results)
    assert line(card, "by_outcome", "approved").value == pytest.approx(mean, abs=1e-4)


def per_coin(setup, history):
    """In at the next open; out at stop, target or 48 hours; 0.02% slippage and 0.05% fee a way."""
    c, sign, stop, target = history.candles, setup.side.sign, float(setup.stop), float(setup.target)
    rows = np.flatnonzero((c.time >= setup.time) & (c.time < setup.time + 48 * HOUR))
    for row in rows:
        touched = [level for level in (stop, target) if c.low[row] <= level <= c.high[row]]
        if touched:
            break
    bought = c.open[rows[0]] * (1 + 0.0002 * sign)
    sold = (touched[0] if touched else c.close[row]) * (1 - 0.0002 * sign)
    funding = sum(
        rate * c.open[c.time == time][0] * sign
        for time, rate in zip(history.funding.time, history.funding.value, strict=True)
        if setup.time < time <= c.time[row]
    )
    return (sold - bought) * sign - (bought + sold) * 0.0005 - funding


def ruled(symbol, r, ruling, *, points=85, streak=0, flinch_r=None, facts=None, **more):
    """Each ruling costs 5, which is a tenth of the 50 that an account of 10,000 risks."""
    setup = a_setup(symbol, score=points, facts=facts)
    advice = Advice("m", ruling, None if ruling else Cause.INVALID, usage=Usage(5, cost=Decimal(5)))
    verdict = judge(shipped_book(), advice, setup.side, points, streak)
    decision = Decision(setup, verdict.outcome, "rules", advice=advice, verdict=verdict, **more)
    return decision, Result(setup.id, T0 + DAY, T0 + DAY, Exit.TIME, r, 0, 0, 0, flinch_r)


def test_every_comparison_agrees_with_sums_on_paper():
    against_trend, lesson = {"trend_4h": -3.0, "trend_1h": -3.0}, a_lesson(1).text
    relying = a_ruling(confidence=0.9, lessons=(LessonLabel(lesson.id, Label.CONFIRMED, True),))
    unasked = Decision(a_setup("G"), Outcome.BLOCKED, "rules", "symbol_held")
    decided = [
        ruled("A", 2.0, relying, lessons=(lesson,)),
        ruled("B", 1.0, a_ruling(reason="Risky and overbought.", confidence=0.8), flinch_r=-0.85),
        ruled("C", -1.0, a_ruling(confidence=0.6), points=76, streak=5, facts=against_trend),
        ruled("D", -1.0, a_ruling(Action.VETO)),
        ruled("E", 0.4, a_ruling(Action.SWITCH, switch_to="A"), points=72, candidates={"A": "G"}),
        ruled("F", 9.0, None),
        (unasked, Result(unasked.id, T0, T0, Exit.TARGET, 1.5, 0, 0, 0)),
        (replace(unasked, setup=a_setup("H")), None),
    ]
    points = [(0, 0, 1.0), (1, 200, 1.02), (2, -106, 0.9894), (3, 100, 1.01)]
    curve = Curve.of(
        Performance(T0 + n * DAY, Decimal(10_000 + profit), Decimal(profit), index)
        for n, profit, index in points
    )

    card = score(decided, lambda _: shipped_book(), curve, [], [], [])

    words = np.corrcoef([0, -2, 0], [2, 1, -1])[0, 1]
    confidence = np.corrcoef([0.9, 0.8, 0.6], [2, 1, -1])[0, 1]
    for (comparison, key), (value, count) in {
        ("advisor", "scanner"): ((2 + 1 - 1 - 1) / 4, 4),
        ("advisor", "rubric"): ((2 + 1 - 1 + 0.4) / 4, 4),
        ("advisor", "model"): ((2 + 1 - 1 - 6 * 0.1) / 3, 3),
        ("advisor", "model_minus_scanner"): (1.4 / 3 - 0.25, 3),
        ("vetoes", "saved"): (1 - 0.1, 1),
        ("switches", "target_minus_original"): (1.5 - 0.4 - 0.1, 1),
        ("flinches", "clean_minus_flinched"): ((2 - 1) / 2 - 1, 1),
        ("flinches", "tighter_stop"): (-0.85 - 1, 1),
        ("flinches", "stop_and_size"): (-0.85 * 0.6 - 1, 1),
        ("relaxed_threshold", "relaxed"): (-1 - 0.1, 1),
        ("words_or_confidence", "words_minus_confidence"): (words - confidence, 3),
        ("lessons", "relied_minus_others"): (2 - (1 - 1) / 2, 1),
        ("by_outcome", "advisor_failed"): (9 - 0.1, 1),
        ("by_side", "long"): ((2 + 1 - 1 - 1 + 0.4 + 9 + 1.5 - 0.6) / 7, 7),
        ("by_symbol", "G"): (1.5, 1),
    }.items():
        found = line(card, comparison, key)
        assert (found.value, found.count) == (pytest.approx(value, abs=1e-4), count), key
        assert found.sign is Sign.TOO_FEW
    assert (card.account.net_profit, card.account.max_drawdown_pct) == (100 - 30, 3.0)
    assert (card.counts.setups, card.counts.results, card.counts.decisions) == (8, 7, 6)
    assert all("too few" in sentence for sentence in card.headline[1:])
