"""The gate: answers a bot that asks before it enters, and takes its results.

A question is a signal, and goes the way of any other. Its answer is only ever read from the
journal on disk, so no restart or reload changes it.

    waiting -> refused | decided (the bot stays out) | open (it may enter) -> [overdue] -> closed
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

from kestrel.domain.decision import Flinch
from kestrel.domain.engine_state import Performance
from kestrel.domain.errors import JournalError
from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Gate, Side
from kestrel.domain.signal import (
    OutsideSignal,
    OwnTrade,
    Receipt,
    SignalRefusal,
    SignalRefusedError,
    SignalStatus,
)
from kestrel.domain.text import counted, one_line
from kestrel.domain.times import DAY, iso
from kestrel.engine.session import TradingSession
from kestrel.journal.journal import JournalListener
from kestrel.journal.queries import awaiting_results, decisions_of
from kestrel.signals.admission import CLOCK_TOLERANCE, unknown_strategy
from kestrel.signals.handler import SignalHandler
from kestrel.signals.inbox import JournalSignals
from kestrel.signals.intake import Intake
from kestrel.signals.messages import malformed, named_fields, number_in, read_question, read_result
from kestrel.signals.send import log_receipt

_USUAL_WAIT, _LONGEST_WAIT, _LOOK_SECONDS = 2, 60, 0.05
_FEES, _FUNDING_A_DAY = 0.015, 0.02
"""The most by which a true net return differs from the move between its two prices."""
_OVERDUE_DAYS = 30
_NOT_AWAITED = {
    SignalStatus.CLOSED: (SignalRefusal.REPEAT, "this `id` has its result already"),
    SignalStatus.REFUSED: (SignalRefusal.UNKNOWN_ID, "this `id` was refused a ruling: "),
    SignalStatus.DECIDED: (SignalRefusal.IMPOSSIBLE, "the answer was not to enter"),
}

Answer = dict[str, Any]


class Overdue(JournalListener):
    """Frees the public log from old results that no bot is there to report."""

    def __init__(self, session: TradingSession) -> None:
        self._journal, self._alerts = session.journal, session.world.alerts
        self._started = 0
        self.heard: dict[int, int] = {}
        """By question, when its bot last asked what is awaited. One that does still holds it."""

    def on_hour(self, performance: Performance) -> None:
        now, journal = performance.time, self._journal
        self._started = self._started or now
        # Read again once saved, or a result that met a locked journal would be written over.
        if self._overdue(now) and journal.save() and (overdue := self._overdue(now)):
            for each in overdue:
                JournalSignals(journal.database).settle(replace(each, status=SignalStatus.OVERDUE))
            journal.positions_changed()
            self._alerts.event(
                f"A gated bot has left {counted(len(overdue), 'result')} unreported for "
                f"{_OVERDUE_DAYS} days. The public log waits no longer."
            )

    def _overdue(self, now: int) -> list[Receipt]:
        return [
            each
            for each in awaiting_results(self._journal.database)
            if each.status is SignalStatus.OPEN and now - each.received > _OVERDUE_DAYS * DAY
            if now - self.heard.get(each.number, self._started) > DAY
        ]


@dataclass
class Gatekeeper:
    """Runs on the daemon's loop. Safe mode has no session, and gives only stored answers."""

    intake: Intake
    session: TradingSession | None = None
    handler: SignalHandler | None = None
    heard: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._database, self._inbox = self.intake.journal, JournalSignals(self.intake.journal)
        self._settled = WeakValueDictionary[int, asyncio.Event]()

    async def ruling(self, sent: Mapping[str, str]) -> Answer:
        gate = None
        try:
            gate = self._gate_of(sent)
            question, given = read_question(sent), number_in(sent, "wait")
            if (wait := _USUAL_WAIT if given is None else float(given)) > _LONGEST_WAIT:
                raise malformed(f"`wait` is in seconds, and {_LONGEST_WAIT} is the most")
            receipt = await self._stored(question, gate)
            gate, settled = receipt.gate, self._settled.setdefault(receipt.number, asyncio.Event())
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    while receipt.status is SignalStatus.WAITING:
                        # On a locked journal it may be settled, even before this request came.
                        unsaved = settled.is_set() or self._database.due
                        await (asyncio.sleep(_LOOK_SECONDS) if unsaved else settled.wait())
                        receipt = self._asked(sent)
            return self._answer(receipt)
        except (SignalRefusedError, JournalError) as error:
            return _terms(gate) | refusal(error)

    async def result(self, sent: Mapping[str, str]) -> Answer:
        """Raises SignalRefusedError or JournalError, as `state` does."""
        if not (self.session and self.handler):
            raise SignalRefusedError(SignalRefusal.SAFE_MODE, "send it again after safe mode")
        journal = self.session.journal
        journal.flush()  # Or a result that met a locked journal would count twice.
        if (receipt := self._asked(sent)).status is SignalStatus.WAITING:
            return {"status": "pending"}
        if why := _NOT_AWAITED.get(receipt.status):
            raise SignalRefusedError(why[0], why[1] + receipt.detail)
        assert receipt.signal
        ((seq, decision),) = decisions_of(self._database, receipt.setups)
        if trade := None if sent.get("dropped", "").lower() == "true" else read_result(sent):
            _check_possible(trade, decision.setup.side, receipt.time, self.intake.clock.now())
        signal = replace(receipt.signal, trade=trade)
        self._inbox.settle(receipt := replace(receipt, signal=signal, status=SignalStatus.CLOSED))
        self.heard.pop(receipt.number, None)
        journal.positions_changed()
        if trade:
            self.handler.report(decision, seq, trade)
        journal.flush()
        log_receipt(receipt)
        return {"status": "recorded"}

    async def state(self, sent: Mapping[str, str]) -> Answer:
        """What a bot needs to know between questions, so that it has nothing to remember."""
        gate, awaited = self._gate_of(sent), []
        for each in awaiting_results(self._database):
            if each.signal and each.signal.id and each.signal.strategy == sent["strategy"]:
                awaited.append(each.signal.id)
                if each.signal.id.startswith(sent.get("prefix", "")):
                    self.heard[each.number] = self.intake.clock.now()
        halted = not self.session or self.session.engine.switch.reason() is not None
        return {"status": "ok", "gate": gate, "halted": halted, "awaited": awaited}

    def on_settled(self, receipt: Receipt) -> None:
        if settled := self._settled.get(receipt.number):
            settled.set()

    def _gate_of(self, sent: Mapping[str, str]) -> Gate:
        if (name := sent.get("strategy")) is None:
            raise malformed("`strategy` is missing")
        if (strategy := self.intake.strategies().get(name)) is None:
            raise unknown_strategy(name[:100])
        if strategy.gate is None:
            why = f"{name} has no `gate` in rules/signals.yaml: write `gate: observe`"
            raise SignalRefusedError(SignalRefusal.WRONG_ROUTE, why)
        return strategy.gate

    async def _stored(self, question: OutsideSignal, gate: Gate) -> Receipt:
        """The question's receipt, new or old. One that is refused on arrival may be sent again."""
        key = question.strategy, question.id
        if (receipt := self._inbox.asked(*key)) is None:
            storing = self.intake.receive(lambda: question, "gate", gate=gate)
            new = await asyncio.wrap_future(storing)
            if (receipt := self._inbox.asked(*key)) is None:
                raise SignalRefusedError(new.reason or SignalRefusal.NOT_STORED, new.detail)
        first = receipt.signal
        if first and (first.symbol, first.action) != (question.symbol, question.action):
            why = f"this `id` named a {first.action} on {first.symbol}: give each entry its own"
            raise SignalRefusedError(SignalRefusal.REPEAT, why)
        return receipt

    def _asked(self, sent: Mapping[str, str]) -> Receipt:
        fields = named_fields(sent)
        if not fields.keys() >= {"strategy", "id"}:
            raise malformed("give the `strategy` and the `id` of the ruling")
        if receipt := self._inbox.asked(fields["strategy"], one_line(fields["id"])):
            return receipt
        raise SignalRefusedError(SignalRefusal.UNKNOWN_ID, "no ruling was asked under this `id`")

    def _answer(self, receipt: Receipt) -> Answer:
        if receipt.status is SignalStatus.WAITING:
            return _terms(receipt.gate) | {"status": "pending"}
        if receipt.reason:
            raise SignalRefusedError(receipt.reason, receipt.detail)
        ((seq, decision),) = decisions_of(self._database, receipt.setups)
        advice, verdict = decision.advice, decision.verdict
        approval = verdict.flinch if verdict and decision.outcome is Outcome.APPROVED else None
        said = advice and (advice.cause or (advice.ruling and advice.ruling.reason))
        ended = {"seq": seq, "outcome": decision.outcome, "reason": decision.limit or said}
        return _terms(receipt.gate, approval) | {"status": "decided"} | ended


def refusal(error: SignalRefusedError | JournalError) -> Answer:
    if isinstance(error, JournalError):
        error = SignalRefusedError(SignalRefusal.NOT_STORED, "the journal failed: send it again")
    return {"status": "refused", "reason": error.reason, "detail": str(error)}


def _terms(gate: Gate | None, approval: Flinch | None = None) -> Answer:
    """What the bot is to do. Under observe, that is what it would do anyway."""
    flinch = Flinch() if gate is Gate.OBSERVE else approval
    return {
        "gate": gate,
        "enter": flinch is not None,
        "scale": float(flinch.position_scale) if flinch else 0.0,
        "stop_tighten_pct": float(flinch.stop_tighten_pct) if flinch else 0.0,
        **dict.fromkeys(("seq", "outcome", "reason")),
    }


def _check_possible(trade: OwnTrade, side: Side, asked: int, now: int) -> None:
    if trade.closed > now + CLOCK_TOLERANCE:
        why = f"`closed` is {iso(trade.closed)}, after {iso(now)}: check the clock and time zone"
        raise SignalRefusedError(SignalRefusal.FUTURE, why)
    if trade.closed < trade.opened:
        why = "`closed` is before `opened`"
    elif trade.opened < asked - CLOCK_TOLERANCE:
        why = f"`opened` is before the ruling was asked, at {iso(asked)}"
    elif not (trade.entry_price and trade.exit_price):
        why = "prices must be above zero"
    else:
        move = (trade.exit_price / trade.entry_price - 1) * side.sign
        if abs(trade.gain - move) <= _FEES + _FUNDING_A_DAY * (trade.closed - trade.opened) / DAY:
            return
        why = f"these prices give a {side} {move:+.2%}: send a percentage, without leverage"
    raise SignalRefusedError(SignalRefusal.IMPOSSIBLE, why)
