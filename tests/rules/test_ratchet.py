"""Whatever a model says, under any valid rule book, it cannot add risk. Seeded."""

import json
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal as D
from functools import cache
from itertools import product
from random import Random

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kestrel.advisor.reply import InvalidReplyError, parse_reply
from kestrel.domain.decision import AccountState, Flinch
from kestrel.domain.market import Instrument, Quote
from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Setup, Side
from kestrel.domain.trade import OrderPlan
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import judge
from kestrel.rules.sizing import plan_order
from kestrel.rules.threshold import current_threshold
from tests.support.builders import T0, a_ruling, a_setup, book_with, shipped_book

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)

FORMS = ["risk", "over bought", "thin", "late", "é", "风险", "过热", "险", "⚠", "risk on"]
PHRASES = ["risk reward", "风险收益比", "not thin", "late late", "过热门"]

reasons = st.lists(
    st.sampled_from([*FORMS, *PHRASES, "ＲＩＳＫ", "\u200b", "10x"]) | st.text(max_size=6),
    min_size=1,
    max_size=8,
).flatmap(lambda parts: st.sampled_from([gap.join(parts) for gap in (" ", ", ", "")]))
junk = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5)
proceeds = st.fixed_dictionaries(
    {
        "reason": reasons,
        "ruling": st.sampled_from(["PROCEED", "proceed"]),
        "score_delta": st.integers(-5, 500),
        "confidence": st.sampled_from([1, 0.9, "0.8", 0.5]),
    },
    optional={"position_scale": junk, "stop": junk, "quantity": junk, "leverage": junk},
)


@st.composite
def replies(draw):
    """Mostly a yes, as only a yes can add risk; else a broken one, a no, or any text."""
    fields, kind = draw(proceeds), draw(st.integers(0, 9))
    if kind == 9:
        return draw(st.text())
    if kind == 8:
        fields[draw(st.sampled_from(sorted(fields)))] = draw(junk)
    if kind == 7:
        fields |= {"ruling": draw(st.sampled_from(["VETO", "SWITCH"])), "switch_to": "A"}
    return json.dumps(fields)


def a_threshold(draw):
    base = draw.randint(0, 110)
    return {
        "base": base,
        "floor": draw.randint(0, base),
        "step": draw.randint(0, 100),
        "every": draw.randint(1, 50),
        "min_confidence": draw.randint(0, 10) / 10,
    }


def hundredths(draw, least, most):
    """One time in five at an end of its range."""
    return D(draw.choice([least, most]) if draw.random() < 0.2 else draw.randint(least, most)) / 100


def a_book(draw):
    counts = sorted(draw.sample(range(1, 5), draw.randint(1, 4)))
    columns = (
        sorted(hundredths(draw, 0, 9999) for _ in counts),
        sorted((hundredths(draw, 1, 100) for _ in counts), reverse=True),
    )
    forms = draw.sample(FORMS, len(FORMS))
    lexicon = {
        "terms": {"a": forms[:2], "b": forms[1:4], "c": forms[4:5], "d": forms[5:7]},
        "short_terms": {"e": forms[7:9], "a": forms[9:]},
        "ignore": draw.sample(PHRASES, draw.randint(0, 3)),
        "tiers": [
            {"words": words, "stop_tighten_pct": tighten, "position_scale": scale}
            for words, tighten, scale in zip(counts, *columns, strict=True)
        ],
        "losing_streak": {
            "losses": draw.randint(1, 4),
            "stop_tighten_pct": hundredths(draw, 0, 9999),
            "position_scale": hundredths(draw, 1, 100),
        },
    }
    limits = {
        "risk_per_trade_pct": hundredths(draw, 1, 1000),
        "max_total_risk_pct": hundredths(draw, 1, 5000),
        "max_gross_exposure": hundredths(draw, 1, 2000),
        "max_net_exposure": hundredths(draw, 1, 2000),
        "max_symbol_exposure": hundredths(draw, 1, 2000),
        "leverage": draw.randint(1, 20),
        "min_liquidation_distance": hundredths(draw, 100, 300),
        "max_cost_ratio": hundredths(draw, 15, 1000),
        "max_entry_drift": hundredths(draw, 20, 99),
    }
    return book_with(threshold=a_threshold(draw), risk_lexicon=lexicon, limits=limits)


@dataclass
class Scene:
    book: RuleBook
    setup: Setup
    standing: AccountState
    quote: Quote
    instrument: Instrument

    def plan(self, flinch):
        market = self.standing, self.quote, self.instrument
        plan = plan_order(self.book.limits, self.setup, flinch, *market)
        return plan if isinstance(plan, OrderPlan) else None

    def order(self, ruling):
        losses = self.standing.losing_streak
        verdict = judge(self.book, ruling, self.setup.side, self.setup.score, 7, losses)
        return self.plan(verdict.flinch) if verdict.outcome is Outcome.APPROVED else None

    def distance(self, stop):
        return (self.setup.entry - stop) * self.setup.side.sign


def a_scene(draw):
    def step(near, finest):
        return D(draw.randint(1, 25)).scaleb(near.adjusted() - draw.randint(1, finest))

    side = draw.choice(list(Side))
    entry = D(draw.randint(1, 10**7)).scaleb(draw.randint(-12, 0))
    distance = entry * hundredths(draw, 80, 500) / 100 * side.sign
    stop, target = entry - distance, entry + 2 * distance
    price = entry + distance * hundredths(draw, -25, 25)
    equity = D(draw.randint(1000, 10**7))
    standing = AccountState(
        T0,
        equity,
        equity * hundredths(draw, 1, 100),
        losing_streak=draw.randint(0, 5),
        open_risk=equity * hundredths(draw, 0, 1) / 100,
        net_notional=equity * hundredths(draw, -50, 1),
    )
    lot = step(equity / entry / 1000, 6)
    return Scene(
        a_book(draw),
        a_setup(side=side, score=draw.randint(90, 100), entry=entry, stop=stop, target=target),
        standing,
        Quote(T0, price, price * D("1.0002"), price),
        Instrument(step(distance, 6), lot, lot, D(draw.randint(0, 5))),
    )


@cache
def scenes():
    """Drawn evenly: Hypothesis favours small numbers, under which few flinches could do harm."""
    draw = Random(72)
    return [a_scene(draw) for _ in range(500)]


def some_scenes(count):
    return st.integers().map(lambda seed: Random(seed).sample(scenes(), count))


def assert_no_riskier(scene, order, bolder):
    assert bolder is not None, "doubt let in a trade that was refused without it"
    assert 0 < order.quantity <= bolder.quantity
    assert 0 < scene.distance(order.stop) <= scene.distance(bolder.stop)
    assert (order.leverage, order.close_by) == (bolder.leverage, bolder.close_by)


def assert_sound(scene, order):
    terms, budget = scene.instrument, scene.book.limits.risk_per_trade_pct / 100
    assert scene.distance(order.stop) <= scene.distance(scene.setup.stop)
    at_risk = order.quantity * (order.price - order.stop) * order.side.sign
    assert 0 < at_risk <= scene.standing.equity * budget
    assert order.quantity % terms.lot == order.stop % terms.tick == 0
    assert order.quantity * order.price >= terms.min_notional


def test_no_reply_gets_more_size_or_a_wider_stop_than_a_clean_approval():
    seen = Counter()

    @seeded
    @given(replies(), some_scenes(40))
    def holds(reply, drawn):
        try:
            ruling = parse_reply(reply, shipped_book().rubric.readings, None)
        except InvalidReplyError:
            return
        for scene in drawn:
            if order := scene.order(ruling):
                clean = scene.plan(Flinch())
                assert_no_riskier(scene, order, clean)
                assert_sound(scene, order)
                seen[order != clean] += 1

    holds()
    assert min(seen[True], seen[False]) >= 100, "too few orders to show anything"


def test_adding_a_risk_word_never_adds_risk():
    seen = Counter()

    @seeded
    @given(reasons, some_scenes(2))
    def holds(reason, drawn):
        for scene, form in product(drawn, FORMS):
            before = scene.order(a_ruling(reason=reason, confidence=1))
            for longer in (f"{reason}. {form}", f"{form}. {reason}"):
                if after := scene.order(a_ruling(reason=longer, confidence=1)):
                    assert_no_riskier(scene, after, before)
                    seen[after != before] += 1

    holds()
    assert seen[True] >= 100, "too few added words had any effect"


@seeded
@given(st.integers(min_value=0) | st.integers(0, 200))
def test_the_threshold_stays_between_floor_and_base_and_never_rises_with_the_streak(streak):
    for rule in (scene.book.threshold for scene in scenes()):
        now, later = current_threshold(rule, streak), current_threshold(rule, streak + 1)
        assert rule.floor <= later <= now <= rule.base == current_threshold(rule, 0)
