"""The scripted part of a schedule: its market, its setups and their rulings."""

import asyncio
from dataclasses import replace
from functools import cache

from kestrel.domain.ruling import Action, Advice
from kestrel.domain.times import MINUTE, SECOND, parse_time
from tests.chaos.schedule import FOREIGN, SYMBOLS
from tests.loopback.venue import Terms, steady
from tests.support.builders import a_ruling, a_setup, book_with

FIRST_CLOSE = parse_time("2024-12-31T23:59:00Z")
TERMS = Terms(tick="0.01", lot="0.01", contract_size="0.1")
RULINGS = {
    "clean": a_ruling(),
    "hesitant": a_ruling(reason="Overbought, so be cautious."),
    "veto": a_ruling(Action.VETO),
}


@cache
def book():
    return book_with(limits={"loss_cooldown_minutes": 0, "refusal_cooldown_minutes": 0})


@cache
def histories():
    """Every one-minute candle is flat at 100, so each close puts a moved price back."""
    return [steady(symbol, 100, 70, MINUTE) for symbol in (*SYMBOLS, FOREIGN)]


class Script:
    """Stands in for the scanner."""

    def __init__(self, signals):
        self._rulings, self._setups = {}, []
        for signal in signals:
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
