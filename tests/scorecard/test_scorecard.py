"""The scorecard, against advisors and trades whose worth is known beforehand."""

import random
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pytest

from kestrel.domain.context import Label, LessonLabel, Note, NoteKind
from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import Performance
from kestrel.domain.result import Result
from kestrel.domain.ruling import Action, Advice, Cause, Outcome, Usage
from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, HOUR, iso
from kestrel.domain.trade import Exit
from kestrel.journal import queries
from kestrel.journal.results import decided as decided_in
from kestrel.journal.results import result_of
from kestrel.market.synthetic import synthetic_market
from kestrel.reports.scorecard import scorecard_of
from kestrel.rules.judge import judge
from kestrel.scorecard.account import ClosedTrade, Curve
from kestrel.scorecard.intervals import Sign, mean_at_one_look
from kestrel.scorecard.scorecard import Cutoffs, score
from kestrel.scorecard.words import verdict as verdict_on
from tests.support.builders import T0, a_ruling, a_setup, book_with, shipped_book
from tests.support.lessons import a_lesson
from tests.support.replays import SMALL, simulated
from tests.support.scores import scored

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


def line(card, comparison, key):
    return card.comparisons[comparison].lines[key].estimate


async def test_an_advisor_that_sees_the_future_scores_clearly_above_zero_until_it_is_billed():
    async with simulated(MARKET, Scripted(winning, cost="100"), BOOK) as run:
        billed, pairs = scorecard_of(run.database), list(decided_in(run.database))
    free = [(replace(d, advice=d.advice and replace(d.advice, usage=Usage())), r) for d, r in pairs]

    card = scored(free, billed.advised.curve, BOOK)

    assert line(card, "advisor", "model_minus_scanner").low > 0.2
    assert line(card, "advisor", "model_minus_rubric").low > 0.2
    assert line(card, "vetoes", "saved").low > 0.2
    assert "the model's picks made +" in card.luck[0]
    assert "which is more than luck explains" in card.luck[0]
    card = billed
    assert line(card, "advisor", "model_minus_scanner").sign is Sign.BELOW
    assert card.advised.account["profit"] > 0 > card.advised.account["net_profit"]
    assert card.advised.curve.equity[-1] == pytest.approx(
        10_000 + float(card.advised.account["net_profit"]), abs=0.01
    )
    assert card.advised.account["max_drawdown_pct"] >= -card.advised.account["return_pct"] > 0
    assert card.opening[0].endswith(f"The model cost {card.advised.account['model_cost']:,.2f}.")


async def test_an_open_position_is_told_apart_from_closed_trades():
    first = Performance(time=T0, equity=Decimal(10_000))
    later = Performance(T0 + HOUR, Decimal("9999.5"), profit=Decimal("-0.5"), index=0.99995)
    curve = Curve.of([first, later])

    card = scored([], curve, BOOK)

    assert card.opening[0].startswith("No trade has closed")
    assert card.opening[0].endswith("Open positions stand at -0.50 USDT.")
    assert (card.as_json()["closed_profit"], card.as_json()["open_profit"]) == (0, -0.5)


async def test_before_any_result_a_model_is_not_taken_for_the_rubric():
    async with simulated(SMALL, Scripted(lambda setup: True)) as run:
        curve, pairs = scorecard_of(run.database).advised.curve, list(decided_in(run.database))

    card = scored([(decision, None) for decision, _ in pairs], curve, BOOK)

    assert "whether the advisor's picks beat" in card.luck[0]
    assert "No model was asked" not in card.comparisons["advisor"].about


async def test_a_random_advisor_is_not_told_apart_from_zero():
    coin = Scripted(lambda setup: random.Random(setup.id).random() < 0.5)
    async with simulated(MARKET, coin, BOOK) as run:
        card = scorecard_of(run.database)

    assert line(card, "advisor", "model_minus_scanner").sign is Sign.UNCLEAR
    assert line(card, "vetoes", "taken_minus_vetoed").sign is Sign.UNCLEAR
    assert card.luck[0].endswith("which could be luck.")


@pytest.mark.parametrize("span", [20, 240])
def test_intervals_hold_when_a_days_setups_move_together(span):
    noise, days = np.random.RandomState(1), np.repeat(np.arange(span), 25)

    def worthless():
        # A day's luck lingers, a little more than that of longs on real candles does.
        luck = np.convolve(noise.normal(size=span + 3), [1, 0.4, 0.2, 0.1], "valid")
        return luck[days] + noise.normal(size=len(days))

    signs = [mean_at_one_look(days, worthless()).sign for _ in range(400)]

    assert 0.91 < signs.count(Sign.UNCLEAR) / len(signs) < 0.99


@pytest.mark.parametrize(("days", "each"), [(19, 50), (29, 1), (0, 0)])
def test_too_few_results_or_too_few_days_give_no_interval(days, each):
    day_of_row = np.repeat(np.arange(days), each)

    estimate = mean_at_one_look(day_of_row, day_of_row + 5.0)

    assert (estimate.sign, estimate.low, estimate.count) == (Sign.TOO_FEW, None, days * each)


async def test_trades_agree_with_sums_worked_out_from_the_candles():
    async with simulated(SMALL, Scripted(lambda setup: True)) as run:
        card, trades = scorecard_of(run.database), queries.trades(run.database)
        results = [result_of(run.database, trade.decision_id) for trade in trades]
        setups = {decision.id: decision.setup for _, decision in queries.decisions(run.database)}

    total = 0.0
    for trade, result in zip(trades, results, strict=True):
        setup = setups[trade.decision_id]
        gain = per_coin(setup, next(h for h in SMALL if h.symbol == setup.symbol))
        assert result.r == pytest.approx(gain / float(abs(setup.entry - setup.stop)), abs=1e-5)
        total += gain * float(trade.quantity)
    assert {Exit.STOP, Exit.TARGET} <= {trade.exit for trade in trades}
    assert card.advised.account["funding"]
    assert float(card.advised.account["net_profit"]) == pytest.approx(total, abs=0.01)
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


def a_curve(*points):
    """A point a day, each of balance, profit and growth."""
    return Curve.of(
        Performance(T0 + n * DAY, Decimal(balance), Decimal(profit), growth)
        for n, (balance, profit, growth) in enumerate(points)
    )


@pytest.mark.parametrize(
    ("taken_r", "sign"), [(-1, Sign.UNCLEAR), (1, Sign.ABOVE), (-3, Sign.BELOW)]
)
def test_vetoes_get_no_credit_for_a_scanner_that_loses(taken_r, sign):
    def decide(n, luck):
        action, mean = ((Action.PROCEED, taken_r), (Action.VETO, -1))[n % 2]
        return ruled("A", mean + luck, a_ruling(action))

    card = card_of(decide)

    assert line(card, "vetoes", "saved").sign is Sign.ABOVE
    assert line(card, "vetoes", "taken_minus_vetoed").sign is sign


def test_a_model_that_backs_the_winning_side_gets_credit_for_that_alone():
    def backs_longs(n, luck):
        side = (Side.LONG, Side.SHORT)[n % 2]
        decision, result = ruled("A", side.sign + luck, a_ruling(list(Action)[n % 2]))
        advice = replace(decision.advice, usage=Usage())
        return replace(decision, setup=replace(decision.setup, side=side), advice=advice), result

    soon, later = card_of(backs_longs, 4 * 60), card_of(backs_longs, 4 * 200)

    assert line(soon, "advisor", "model_minus_scanner").sign is Sign.UNCLEAR
    assert line(soon, "advisor", "side").sign is Sign.TOO_FEW
    picking, side = (line(later, "advisor", key).value for key in ("model_minus_scanner", "side"))
    # Each week it leans with all 14 setups of a side, where chance accounts for one.
    assert (picking, side) == pytest.approx((1 / 14, 13 / 14), abs=0.06)
    assert "could be luck; its choice of side and time added +" in later.luck[0]


def test_a_tradeless_account_is_told_what_stopped_its_setups_and_since_when():
    limits = ["costs"] * 3 + ["drawdown", "outranked", "drawdown"]
    blocked = [
        (Decision(a_setup(time=T0 + n * DAY), Outcome.BLOCKED, "rules", limit), None)
        for n, limit in enumerate(limits)
    ]

    assert scored(blocked, a_curve()).headline == [
        "No trade has closed. Of 6 setups, 3 stopped by limit costs, 2 by limit drawdown, 1 by "
        "limit outranked.",
        f"Entries have stopped: from {iso(T0 + 3 * DAY)[:10]} on, the drawdown limit blocked "
        "every setup (2).",
    ]


@pytest.mark.parametrize(("mean", "luck"), [(0.1, True), (2, False)])
def test_a_gain_that_the_trades_do_not_bear_out_is_called_luck(mean, luck):
    rows = card_of(lambda n, coin: ruled("A", mean + coin, a_ruling())).results
    won = ClosedTrade(rows[0].decision_id, "A", "p", T0, T0 + DAY, "target", 1000.0, 2.0)

    card = score(rows, a_curve((10_000, 0, 1), (11_030, 1030, 1.103)), [won])

    doubt = ", which could be luck" * luck
    assert card.opening[0].startswith(
        f"1 closed trade made 1,000.00 USDT after costs{doubt}. Open positions stand at +30.00"
    )


def test_the_estimate_of_alone_compounds_and_holds_one_position_a_symbol():
    def loser(hours):
        decision = Decision(a_setup(time=T0 + hours * HOUR), Outcome.BLOCKED, "rules", "costs")
        return decision, Result(decision.id, T0 + (hours + 2) * HOUR, 0, Exit.STOP, -100, 0, 0, 0)

    card = scored(map(loser, range(6)), a_curve((10_000, 0, 1), (10_000, 0, 1))).as_json()

    assert (card["alone"]["trades"], card["alone"]["net_profit"]) == (3, -8750)
    assert card["alone"]["return_pct"] == -87.5
    assert card["difference"]["costs"] == {"setups": 3, "r": 300}


def test_a_deposit_does_not_swell_the_return():
    curve = a_curve((1000, 0, 1), (100_000, 0, 1), (102_000, 2000, 1.02))

    account = scored([], curve).advised.account

    assert (account["net_profit"], account["return_pct"]) == (2000, 2.0)


def test_every_comparison_agrees_with_sums_on_paper():
    against_trend, lesson = {"trend_4h": -4.0, "trend_1h": -4.0}, a_lesson(1).text
    relying = a_ruling(confidence=0.9, lessons=(LessonLabel(lesson.id, Label.CONFIRMED, True),))
    unasked = Decision(a_setup("G"), Outcome.BLOCKED, "rules", "symbol_held")
    decided = [
        ruled("A", 2.0, relying, lessons=(lesson,)),
        ruled("B", 1.0, a_ruling(reason="Risky and overbought.", confidence=0.8), flinch_r=-0.85),
        ruled("C", -1.0, a_ruling(confidence=0.6), points=76, streak=5, facts=against_trend),
        ruled("D", -1.0, replace(relying, action=Action.VETO), lessons=(lesson,)),
        ruled("E", 0.4, a_ruling(Action.SWITCH, switch_to="A"), points=72, candidates={"A": "G"}),
        ruled("F", 9.0, None),
        (unasked, Result(unasked.id, T0, T0, Exit.TARGET, 1.5, 0, 0, 0)),
        (replace(unasked, setup=a_setup("H")), None),
    ]
    curve = a_curve(*((10_000 + gain, gain, 1 + gain / 10_000) for gain in (0, 230, -76, 100)))

    card = scored(decided, curve)

    words = np.corrcoef([0, -2, 0], [2, 1, -1])[0, 1]
    confidence = np.corrcoef([0.9, 0.8, 0.6], [2, 1, -1])[0, 1]
    for (comparison, key), (value, count) in {
        ("advisor", "scanner"): ((2 + 1 - 1 - 1) / 4, 4),
        ("advisor", "rubric"): ((2 + 1 - 1 + 0.4) / 4, 4),
        ("advisor", "model"): ((2 + 1 - 1 - 6 * 0.1) / 3, 3),
        ("advisor", "model_minus_scanner"): (2 / 3 - 0.25 - 0.2, 3),
        ("advisor", "side"): (0, 3),
        ("vetoes", "saved"): (1 - 0.1, 1),
        ("switches", "target_minus_original"): (1.5 - 0.4 - 0.1, 1),
        ("flinches", "clean_minus_flinched"): ((2 - 1) / 2 - 1, 1),
        ("flinches", "tighter_stop"): (-0.85 - 1, 1),
        ("flinches", "stop_and_size"): (-0.85 * 0.6 - 1, 1),
        ("by_risk_word", "overbought"): (1 - 0.1, 1),
        ("by_risk_word", "overbought_minus_clean"): (1 - (2 - 1) / 2, 1),
        ("relaxed_threshold", "relaxed"): (-1 - 0.1, 1),
        ("words_or_confidence", "words_minus_confidence"): (words - confidence, 3),
        ("lessons", "relied_minus_others"): (2 - (1 - 1) / 2, 1),
        ("lessons", "vetoes_relied"): (1 - 0.1, 1),
        ("by_outcome", "advisor_failed"): (9 - 0.1, 1),
        ("by_side", "long"): ((2 + 1 - 1 - 1 + 0.4 + 9 + 1.5 - 0.6) / 7, 7),
        ("by_symbol", "G"): (1.5, 1),
    }.items():
        found = line(card, comparison, key)
        assert (found.value, found.count) == (pytest.approx(value, abs=1e-4), count), key
        assert found.sign is Sign.TOO_FEW
    assert (card.advised.account["net_profit"], card.advised.account["return_pct"]) == (
        100 - 30,
        0.7,
    )
    assert card.advised.account["max_drawdown_pct"] == round(100 * (230 + 76) / (10_230 - 30), 2)
    assert (card.counts.setups, card.counts.results, card.counts.decisions) == (8, 7, 6)
    assert "too few" in card.luck[0]


def card_of(decide, count=160, cutoff=None):
    """Four setups a day. `decide` is given each one's number, and 1 or -1 by the toss of a coin."""
    noise, decided = random.Random(1), []
    for n in range(count):
        decision, result = decide(n, noise.choice((-1, 1)))
        setup = replace(decision.setup, time=T0 + n * 6 * HOUR)
        decided.append((replace(decision, setup=setup), result))
    curve = a_curve((10_000, 0, 1), (10_000, 0, 1))
    return scored(decided, curve, cutoffs=Cutoffs(cutoff))


def test_a_model_that_only_copies_the_rubric_gets_no_credit_for_a_hack_note():
    hack = Note(T0, T0 + 99 * DAY, "A", "desk", "The bridge was hacked.", NoteKind.HACK)

    def copy(n, luck):
        if n % 2:
            return ruled("A", luck, a_ruling())
        decision, result = ruled("A", -1.0, a_ruling(), notes=(hack,))
        advice = replace(decision.advice, cause=Cause.ALARMING_NOTE)
        verdict = judge(shipped_book(), advice, decision.setup.side, 85)
        return replace(decision, advice=advice, verdict=verdict, outcome=verdict.outcome), result

    card = card_of(copy)

    assert line(card, "advisor", "rubric").count == line(card, "advisor", "model").count == 80
    assert line(card, "advisor", "model_minus_rubric").value == -0.2
    shown = card.comparisons["advisor"].lines["model_minus_rubric"]
    assert verdict_on(shown) == "same picks, less cost"


def test_the_knowledge_cutoff_shows_a_model_that_only_remembers():
    def remembers(n, luck):
        yes = luck > 0 if n < 200 else n % 2
        return ruled("A", luck, a_ruling(Action.PROCEED if yes else Action.VETO))

    card = card_of(remembers, 400, cutoff=T0 + 50 * DAY)

    assert line(card, "knowledge_cutoff", "before_model").value > 0.7
    assert line(card, "knowledge_cutoff", "before_model_minus_scanner").sign is Sign.ABOVE
    # After the cutoff it guesses, and is left with its bill of 0.2 R a pick.
    assert line(card, "knowledge_cutoff", "after_model_minus_scanner").sign is Sign.BELOW
    assert line(card, "knowledge_cutoff", "after_model").count == 100
    assert "picks after its knowledge cutoff made -" in card.luck[0]
    assert "No pick is from after" in card_of(remembers, cutoff=T0 + 50 * DAY).luck[0]
    assert "after its knowledge cutoff made +" in card_of(remembers, cutoff=T0).luck[0]
    assert not card_of(remembers).comparisons["knowledge_cutoff"].lines


def test_each_risk_word_has_a_line_and_untraded_approvals_are_explained():
    def worded(n, luck):
        reason, r = (("Fine.", luck + 2), ("Overbought.", -1.0), ("Risky.", luck + 2))[n % 3]
        decision, result = ruled("A", r, a_ruling(reason=reason), flinch_r=max(r, -0.85))
        return replace(decision, outcome=Outcome.BLOCKED) if n < 7 else decision, result

    card = card_of(worded, 300)

    assert line(card, "by_risk_word", "overbought_minus_clean").sign is Sign.BELOW
    assert line(card, "by_risk_word", "risk_minus_clean").sign is Sign.UNCLEAR
    assert line(card, "flinches", "stop_and_size").count == 200
    assert line(card, "flinches", "clean_minus_flinched").sign is Sign.ABOVE
    about = card.comparisons["flinches"].about
    assert "Of the 300 approvals with a result, 293 were traded" in about
    assert "stopped the other 7," in about
