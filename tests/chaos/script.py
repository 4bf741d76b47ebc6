"""The scripted part of a schedule: its market, its setups and their rulings."""

import asyncio
from dataclasses import replace
from functools import cache

import numpy as np

from kestrel.domain.ruling import Action, Advice
from kestrel.domain.times import HOUR, MINUTE, SECOND, parse_time
from tests.chaos.schedule import FOREIGN, SPARE, SYMBOLS
from tests.loopback.venue import Terms, steady
from tests.support.builders import a_ruling, a_setup, book_with

FIRST_CLOSE = parse_time("2024-12-31T23:59:00Z")
TERMS = Terms(tick="0.01", lot="0.01", contract_size="0.1")
RULINGS = {
    "clean": a_ruling(),
    "hesitant": a_ruling(reason="Overheated, so be cautious."),
    "veto": a_ruling(Action.VETO),
}


ROOMY = {
    "loss_cooldown_minutes": 0,
    "refusal_cooldown_minutes": 0,
    "max_daily_loss_pct": 90,
    "max_drawdown_pct": 90,
    "max_total_risk_pct": 5,
    "max_positions_per_side": 5,
}
"""No limit has a reason to block the probe."""


class _ShortHour(int):
    """A holding time of seconds. The rules count whole hours, and one takes too long to play."""

    seconds = 0

    def __mul__(self, span):
        return self.seconds * SECOND * span // HOUR


EXITS = {
    "break_even": {"after_r": 0.5},
    "trail": {"after_r": 0.5, "distance_atr": 0.8},
    "partials": [{"at_r": 0.5, "share": 0.4}],
}
"""A close that is 3 in profit sets off all of them."""


@cache
def book(holding=None, exits=False):
    usual = book_with(limits=ROOMY, exits=EXITS if exits else {})
    if holding is None:
        return usual
    hours = _ShortHour(1)
    hours.seconds = holding
    limits = usual.limits.model_copy(update={"max_holding_hours": hours})
    return usual.model_copy(update={"limits": limits})


def histories(gainers=()):
    """Candles are flat at 100, so each close puts a moved price back.

    For the signals in `gainers`, the second close alone is 3 in profit.
    """
    signs = {signal.symbol: signal.side.sign for signal in gainers}
    return [_history(symbol, signs.get(symbol, 0)) for symbol in (*SYMBOLS, FOREIGN, SPARE)]


@cache
def _history(symbol, sign):
    flat = steady(symbol, 100, 70, MINUTE)
    close = flat.candles.close.copy()
    close[flat.candles.closed_by(FIRST_CLOSE)] += 3 * sign
    opened = np.roll(close, 1)
    high, low = np.maximum(opened, close), np.minimum(opened, close)
    return replace(
        flat, candles=replace(flat.candles, open=opened, high=high, low=low, close=close)
    )


class Script:
    """Stands in for the scanner."""

    def __init__(self, signals):
        self._rulings, self._setups = {}, []
        for signal in signals:
            self.add(signal)

    def add(self, signal):
        setup = a_setup(signal.symbol, signal.side, time=FIRST_CLOSE + signal.at * SECOND)
        self._setups.append(replace(setup, score=95))
        self._rulings[setup.id] = RULINGS[signal.ruling]

    def setups(self, universe, playbooks, close):
        return [setup for setup in self._setups if setup.time == close]

    def advisor(self, ruled):
        return _Advisor(self._rulings, ruled)


class _Advisor:
    def __init__(self, rulings, ruled):
        self._rulings, self._ruled = rulings, ruled

    async def rule(self, question, book):
        await asyncio.sleep(0.1)
        self._ruled.append(question.setup)
        return Advice("scripted", self._rulings[question.setup.id])
