"""Whatever a signal or its plan says, it risks no more than the rule book allows. Seeded."""

import json
from collections import Counter
from decimal import Decimal as D

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kestrel.domain.decision import Flinch
from kestrel.domain.engine_state import EngineState
from kestrel.domain.market import Instrument, Quote
from kestrel.domain.signal import SignalRefusedError
from kestrel.domain.times import HOUR
from kestrel.domain.trade import Account, Tally
from kestrel.rules.account_state import account_state_for
from kestrel.rules.sizing import plan_order
from kestrel.rules.strategies import Strategy
from kestrel.signals.messages import read_body, read_signal
from kestrel.signals.setups import signal_setups
from tests.support.builders import T0, a_setup, book_with

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=600,
    suppress_health_check=list(HealthCheck),
)

EQUITY, BID, ASK = D(10_000), D("99.99"), D("100.01")
junk = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=6)
extremes = st.sampled_from(["1e99", "1e-99", "0", "-95", "9" * 99, "100", "100.0000001"])
near = st.floats(80, 120)
prices = st.one_of(near, near.map(str), st.floats(95, 105), extremes | junk)
entries = st.fixed_dictionaries(
    {
        "strategy": st.just("s"),
        "symbol": st.just("BTC"),
        "action": st.sampled_from(["long", "short"]),
    },
    optional={"stop": prices, "target": prices, "score": st.integers(0, 110)}
    | dict.fromkeys(("size", "quantity", "leverage", "risk_per_trade_pct", "close_by"), junk),
)
stops = st.one_of(
    st.fixed_dictionaries({"stop_atr": st.floats(0.1, 20)}),
    st.fixed_dictionaries({"stop_pct": st.integers(1, 50)}),
    st.just({"stop": "signal"}),
)
targets = st.one_of(
    st.fixed_dictionaries({"reward_ratio": st.floats(0.1, 20)}),
    st.fixed_dictionaries({"target_pct": st.integers(1, 200)}),
    st.fixed_dictionaries(
        {"roi": st.dictionaries(st.integers(0, 2), st.integers(-5, 200), min_size=1)}
    ),
    st.sampled_from([{"target": "signal"}, {"target": "none"}]),
)
others = st.fixed_dictionaries(
    {
        "min_stop_pct": st.sampled_from(["0.01", "0.1", "2"]),
        "max_stop_pct": st.sampled_from(["2", "15", "50"]),
        "counter_signal": st.sampled_from([False, True, "beside"]),
        "risk_per_trade_pct": st.sampled_from([None, "0.05", "1", "10"]),
    }
)
strategies = st.builds(lambda a, b, c: Strategy(**a, **b, **c), stops, targets, others)


def plans(message, strategy, limits):
    signal = read_signal(read_body(json.dumps(message).encode()))
    quote, terms = Quote(T0, BID, ASK, D(100)), Instrument(D("0.01"), D("0.001"), D(0), D(5))
    for setup in signal_setups(signal, strategy, a_setup().facts, D(100), T0):
        account = Account(EQUITY, EQUITY, (), Tally())
        standing = account_state_for(setup, account, EngineState(), False, T0)
        yield plan_order(limits, setup, Flinch(), standing, quote, terms)


def test_no_signal_and_no_plan_risks_more_than_the_rule_book_allows():
    ends = Counter()

    @seeded
    @given(entries, strategies, st.sampled_from(["0.1", "0.5", "5"]))
    def check(message, strategy, risk):
        limits = book_with(limits={"risk_per_trade_pct": risk}).limits
        try:
            made = [plan for plan in plans(message, strategy, limits) if not isinstance(plan, str)]
        except SignalRefusedError as error:
            ends[error.reason] += 1
            return
        for plan in made:
            ends["planned"] += 1
            distance = (plan.price - plan.stop) * plan.side.sign
            allowed = min(
                strategy.risk_per_trade_pct or 100,
                limits.risk_per_trade_pct,
                limits.max_total_risk_pct,
            )
            assert 0 < distance * plan.quantity <= EQUITY * allowed / 100
            assert abs(plan.stop - 100) <= max(strategy.max_stop_pct, strategy.stop_pct or 0)
            assert plan.target is None or (plan.target - plan.price) * plan.side.sign > 0
            assert plan.quantity * plan.price <= EQUITY * limits.max_symbol_exposure
            assert 1 <= plan.leverage <= limits.leverage
            assert plan.price / plan.leverage >= limits.min_liquidation_distance * distance
            usual_limit = T0 + limits.max_holding_hours * HOUR
            assert plan.close_by == (None if strategy.has_own_exits else usual_limit)

    check()
    assert min(ends[end] for end in ("planned", "bad_stop", "bad_target", "malformed")) >= 10, ends


@seeded
@given(
    st.dictionaries(
        st.sampled_from(["strategy", "symbol", "action", "time", "id", "stop", "position", "side"]),
        junk | extremes | st.sampled_from(["long", "close", "9999-12-31T23:59:59-23:00", "\ud800"]),
        max_size=2,
    )
)
def test_any_message_is_a_signal_or_a_refusal_and_can_be_stored(changes):
    body = json.dumps({"strategy": "s", "symbol": "BTC", "action": "long"} | changes).encode()
    try:
        signal = read_signal(read_body(body))
        texts = signal.strategy, signal.symbol, signal.id or ""
    except SignalRefusedError as error:
        texts = (str(error),)
    assert not any("\n" in text.encode().decode() for text in texts)
