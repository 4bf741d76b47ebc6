"""Whatever a model says, under any valid rule book, it cannot add risk. Seeded."""

import json
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal as D

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kestrel.advisor.reply import parse_reply
from kestrel.advisor.unwrap import InvalidReplyError
from kestrel.domain.decision import Flinch, Standing
from kestrel.domain.market import Instrument, Quote
from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Setup, Side
from kestrel.domain.trade import OrderPlan
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import judge
from kestrel.rules.sizing import plan_order
from kestrel.rules.threshold import Threshold, current_threshold
from tests.support.builders import T0, a_ruling, a_setup, book_with

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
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


@st.composite
def thresholds(draw):
    base = draw(st.integers(0, 110))
    return {
        "base": base,
        "floor": draw(st.integers(0, base)),
        "step": draw(st.integers(0, 100)),
        "every": draw(st.integers(1, 50)),
        "min_confidence": draw(st.integers(0, 10)) / 10,
    }


def hundredths(least, most):
    return st.integers(least, most).map(lambda n: D(n) / 100)


@st.composite
def books(draw):
    counts = sorted(draw(st.sets(st.integers(1, 4), min_size=1)))
    tightenings, scales = hundredths(0, 9999), hundredths(1, 100)
    columns = (
        sorted(draw(tightenings) for _ in counts),
        sorted((draw(scales) for _ in counts), reverse=True),
    )
    forms = draw(st.permutations(FORMS))
    lexicon = {
        "terms": {"a": forms[:2], "b": forms[1:4], "c": forms[4:5], "d": forms[5:7]},
        "short_terms": {"e": forms[7:9], "a": forms[9:]},
        "ignore": draw(st.lists(st.sampled_from(PHRASES), max_size=3)),
        "tiers": [
            {"words": words, "stop_tighten_pct": tighten, "position_scale": scale}
            for words, tighten, scale in zip(counts, *columns, strict=True)
        ],
        "losing_streak": {
            "losses": draw(st.integers(1, 4)),
            "stop_tighten_pct": draw(tightenings),
            "position_scale": draw(scales),
        },
    }
    limits = {
        "risk_per_trade_pct": draw(hundredths(1, 1000)),
        "max_total_risk_pct": draw(hundredths(1, 5000)),
        "max_gross_exposure": draw(hundredths(1, 2000)),
        "max_net_exposure": draw(hundredths(1, 2000)),
        "max_symbol_exposure": draw(hundredths(1, 2000)),
        "leverage": draw(st.integers(1, 20)),
        "min_liquidation_distance": draw(hundredths(100, 300)),
        "max_cost_ratio": draw(hundredths(15, 1000)),
        "max_entry_drift": draw(hundredths(20, 99)),
    }
    return book_with(threshold=draw(thresholds()), risk_lexicon=lexicon, limits=limits)


@dataclass
class Scene:
    book: RuleBook
    setup: Setup
    standing: Standing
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


@st.composite
def scenes(draw):
    def step(near, finest):
        return D(draw(st.integers(1, 25))).scaleb(near.adjusted() - draw(st.integers(1, finest)))

    side = draw(st.sampled_from(Side))
    entry = D(draw(st.integers(1, 10**7))).scaleb(draw(st.integers(-12, 0)))
    distance = entry * draw(hundredths(80, 500)) / 100 * side.sign
    stop, target = entry - distance, entry + 2 * distance
    price = entry + distance * draw(hundredths(-25, 25))
    equity = D(draw(st.integers(1000, 10**7)))
    standing = Standing(
        T0,
        equity,
        equity * draw(hundredths(1, 100)),
        losing_streak=draw(st.integers(0, 5)),
        open_risk=equity * draw(hundredths(0, 1)) / 100,
        net_notional=equity * draw(hundredths(-50, 1)),
    )
    lot = step(equity / entry / 1000, 6)
    return Scene(
        draw(books()),
        a_setup(side=side, score=draw(st.integers(90, 100)), entry=entry, stop=stop, target=target),
        standing,
        Quote(T0, price, price * D("1.0002"), price),
        Instrument(step(distance, 6), lot, lot, D(draw(st.integers(0, 5)))),
    )


def assert_no_riskier(scene, order, bolder):
    assert bolder is not None, "doubt let in a trade that was refused without it"
    assert 0 < order.quantity <= bolder.quantity
    assert 0 < scene.distance(order.stop) <= scene.distance(bolder.stop)
    assert (order.leverage, order.close_by) == (bolder.leverage, bolder.close_by)


def test_no_reply_gets_more_size_or_a_wider_stop_than_a_clean_approval():
    seen = Counter()

    @settings(seeded, max_examples=200)
    @given(scenes(), replies())
    def holds(scene, reply):
        try:
            order = scene.order(parse_reply(reply, scene.book.rubric.readings, None))
        except InvalidReplyError:
            order = None
        if order is None:
            return
        clean, terms, limits = scene.plan(Flinch()), scene.instrument, scene.book.limits
        assert_no_riskier(scene, order, clean)
        assert (order.price - order.stop) * order.side.sign > 0
        assert scene.distance(clean.stop) <= scene.distance(scene.setup.stop)
        at_risk = clean.quantity * abs(clean.price - clean.stop)
        assert at_risk <= scene.standing.equity * limits.risk_per_trade_pct / 100
        assert order.quantity % terms.lot == order.stop % terms.tick == 0
        assert order.quantity * order.price >= terms.min_notional
        seen["flinched" if order != clean else "clean"] += 1

    holds()
    assert min(seen["flinched"], seen["clean"]) >= 10, "too few orders to show anything"


def test_adding_a_risk_word_never_adds_risk():
    seen = Counter()

    @seeded
    @given(scenes(), reasons)
    def holds(scene, reason):
        before = scene.order(a_ruling(reason=reason, confidence=1))
        for form in FORMS:
            for longer in (f"{reason}. {form}", f"{form}. {reason}"):
                if after := scene.order(a_ruling(reason=longer, confidence=1)):
                    assert_no_riskier(scene, after, before)
                    seen[after != before] += 1

    holds()
    assert seen[True] >= 100, "too few added words had any effect"


@seeded
@given(thresholds(), st.integers(min_value=0))
def test_the_threshold_stays_between_floor_and_base_and_never_rises_with_the_streak(values, streak):
    rule = Threshold(**values)
    now, later = current_threshold(rule, streak), current_threshold(rule, streak + 1)
    assert rule.floor <= later <= now <= rule.base == current_threshold(rule, 0)
