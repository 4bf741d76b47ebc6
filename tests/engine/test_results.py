from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np
import pytest

from kestrel.domain.decision import Decision, Flinch, Verdict
from kestrel.domain.fills import Costs, ExitLevels, PaperSettings, first_exit
from kestrel.domain.market import Series
from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Formula, Side
from kestrel.domain.times import DAY
from kestrel.domain.trade import Exit
from kestrel.engine.results import ResultTracker
from kestrel.journal.database import Database
from kestrel.journal.results import ResultStore
from kestrel.market.recorded import RecordedMarket, SteppedClock
from kestrel.market.synthetic import synthetic_market
from kestrel.scanner.evaluation import Scope
from kestrel.scanner.exit_signals import ExitSignals
from tests.support.builders import BAR, T0, a_history, a_setup, shipped_book

FLAT = (100, 101, 99, 100)
FREE = Costs(0, 0)


def follow(
    rows, side=Side.LONG, costs=FREE, tighten=0, bars=8, until=T0 + 2 * DAY, plan=None, **history
):
    """The results of one setup at 100, with its stop 5 and its target 10 away."""
    market = RecordedMarket(
        [a_history("BTCUSDT", [FLAT, *rows], **history)], SteppedClock(), PaperSettings()
    )
    verdict = Verdict(Outcome.APPROVED, 80, 0, Flinch(("risk",), Decimal(tighten)))
    decision = Decision(
        a_setup(side=side, **plan or {}), Outcome.APPROVED, "rules", verdict=verdict
    )
    scope = partial(Scope, shipped_book().playbooks, market.universe())
    with closing(Database(None)) as database:
        follower = ResultTracker(market, ResultStore(database), costs, ExitSignals(scope))
        follower.follow(decision, 1, bars and T0 + bars * BAR)
        results = []
        for close in range(T0, until + 1, BAR):
            for finding in follower.advance(close):
                assert finding.result.known == close
                results.append(finding.result)
        assert not follower.symbols
    return results


@pytest.mark.parametrize(
    ("side", "last", "exit_", "r", "best", "worst"),
    [
        (Side.LONG, (100, 101, 94, 96), Exit.STOP, -1, 0.2, -1),
        (Side.LONG, (100, 112, 97, 111), Exit.TARGET, 2, 2, -0.6),
        (Side.LONG, (90, 93, 86, 90), Exit.STOP, -2, 0.2, -2),
        (Side.LONG, (115, 120, 80, 100), Exit.TARGET, 3, 3, -0.2),
        (Side.SHORT, (100, 106, 99, 104), Exit.STOP, -1, 0.2, -1),
        (Side.SHORT, (100, 103, 88, 89), Exit.TARGET, 2, 2, -0.6),
    ],
)
def test_a_result_is_known_at_the_close_that_ends_it(side, last, exit_, r, best, worst):
    (result,) = follow([FLAT, last, FLAT], side)

    assert (result.exit, result.r, result.best_r, result.worst_r) == (exit_, r, best, worst)
    assert result.known == result.ended == T0 + 2 * BAR


@pytest.mark.parametrize(
    ("usual", "last", "r"),
    [
        (FLAT, (100, 100, 65, 80), -1 - 6 * 0.35),
        (FLAT, (90, 120, 80, 100), -2 - 2 * 0.35),
        ((100, 104, 96, 100), (100, 112, 94, 111), -1),
        ((100, 100, 100, 100), (98, 98, 94, 95), -1),
    ],
    ids=["a crash", "after a gap", "wide, as is usual, and the stop-loss wins", "under 5%"],
)
def test_a_stop_loss_fills_worse_only_in_a_violent_candle(usual, last, r):
    (result,) = follow([usual] * 6 + [last])

    assert (result.exit, result.r) == (Exit.STOP, pytest.approx(r))


def test_the_time_limit_ends_a_setup_that_goes_nowhere():
    (result,) = follow([FLAT, (100, 104, 98, 102), (102, 120, 102, 120)], bars=2)

    assert (result.exit, result.r, result.best_r, result.worst_r) == (Exit.TIME, 0.4, 0.8, -0.4)


def test_a_result_follows_the_strategys_exit_condition_past_the_usual_limit():
    plan = {"target": None, "exit_when": Formula("close < ago(close) - 3", Side.LONG)}
    rows = [FLAT] * 250 + [(100, 130, 100, 130), (130, 130, 120, 125), (125, 125, 90, 90)]

    (result,) = follow(rows, bars=None, until=T0 + 3 * DAY, plan=plan)

    assert (result.exit, result.r, result.ended) == (Exit.SIGNAL, 5, T0 + 252 * BAR)


@pytest.mark.parametrize(
    ("third", "r"), [((100, 103, 99, 100), 0.4), ((102.5, 109, 102, 103), 0.5)]
)
def test_a_step_of_roi_holds_from_its_minute_on_and_fills_at_its_price(third, r):
    plan = {"roi": ((0, Decimal(10)), (30, Decimal(2)))}

    (result,) = follow([FLAT, (100, 104, 99, 100), third], plan=plan)

    assert (result.exit, result.r, result.ended) == (Exit.TARGET, r, T0 + 3 * BAR)


def test_a_setup_with_no_time_limit_is_given_up_a_week_after_its_candles_stop():
    (result,) = follow([(100, 103, 99, 102)], bars=None, until=T0 + 8 * DAY)

    assert (result.exit, result.r, result.known) == (Exit.END_OF_DATA, 0.4, T0 + BAR + 7 * DAY)


def test_fees_slippage_and_funding_come_off():
    funding = Series(np.array([T0, T0 + BAR, T0 + 2 * BAR]), np.array([0.5, 0.001, 0.5]))
    rows = [(101, 101, 99, 100), (100, 111, 100, 111)]

    (result,) = follow(rows, costs=Costs(fee=0.0005, slippage=0.0002), funding=funding)

    bought, sold = 101.0202, 109.978
    assert result.r == pytest.approx((sold - bought - 0.0005 * (bought + sold) - 0.1) / 5, abs=1e-6)
    assert result.r + result.cost_r == pytest.approx(9 / 5, abs=2e-6)


def test_a_flinch_is_followed_with_both_stops():
    (shaken,) = follow([(100, 101, 95.5, 100), (100, 111, 100, 111)], tighten=20)
    (spared,) = follow([(100, 101, 94, 95)], tighten=20)
    (clean,) = follow([(100, 101, 94, 95)])

    assert (shaken.r, shaken.flinch_r, shaken.flinch_exit) == (2, -0.8, Exit.STOP)
    assert (spared.r, spared.flinch_r) == (-1, -0.8)
    assert clean.flinch_r is None


def test_a_setup_whose_candles_stop_is_valued_at_its_last_price_a_day_past_its_limit():
    (result,) = follow([(100, 103, 99, 102)])

    assert (result.exit, result.r, result.known) == (Exit.END_OF_DATA, 0.4, T0 + 8 * BAR + DAY)


def test_a_setup_with_no_candles_to_follow_is_given_up_and_not_guessed():
    assert follow([]) == []
    assert follow([FLAT, (100, 120, 100, 120)], start=T0 + 4 * BAR) == []


def test_skipping_quiet_candles_finds_the_same_exit_as_reading_each():
    candles = synthetic_market(days=10, coins=1)[0].candles
    candles = replace(candles, time=candles.time + (np.arange(len(candles)) // 100) * 7 * BAR)
    exits = set()
    for start in range(0, 800, 7):
        price, side = candles.open[start], (Side.LONG, Side.SHORT)[start % 2]
        opened = int(candles.time[start])
        stops = [(0, 0.02), (opened + 9 * BAR + 1, 0.015), (opened + 20 * BAR, 0.01)]
        stops = [(time, price * (1 - far * side.sign)) for time, far in stops]
        target, roi = (
            price * (1 + 0.03 * side.sign),
            [(opened + 30 * BAR, price * (1 + 0.01 * side.sign))],
        )
        levels = ExitLevels.of(side, stops, target, roi, opened + 40 * BAR)
        singly = (first_exit(candles, range(n, n + 1), levels) for n in range(start, 900))

        touch = first_exit(candles, range(start, 900), levels)

        assert touch == next(filter(None, singly))
        exits.add(touch.exit)
    assert exits == {Exit.STOP, Exit.TARGET, Exit.TIME}
