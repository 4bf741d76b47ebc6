"""Counts what went wrong with signals, from the senders' records and the exchange's books.

The daemon is asked only how each signal ended, and the books must bear that out.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from kestrel.domain.times import SECOND

NEVER_ENDED = "acknowledged signals that never ended"
NOT_CLOSED = "closes not carried out"
KEPT_WAITING = "exits or alarms kept waiting"
SIGNAL_COUNTS = NEVER_ENDED, NOT_CLOSED, KEPT_WAITING

PROMPT = 5 * SECOND
OPPOSITE = {"long": "short", "short": "long"}


class Step(NamedTuple):
    """A change in the exchange's books that one of the daemon's requests made."""

    time: int
    symbol: str
    what: str
    """long or short for an entry; reduced, flat or tightened."""


class Duty(NamedTuple):
    """A step that the books must show `within` a span from `due`, whatever the entries do."""

    cause: str
    symbol: str
    what: str
    due: int
    within: int = PROMPT


@dataclass
class SignalEvidence:
    sent: list = field(default_factory=list)
    duties: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    ends: dict = field(default_factory=dict)
    """By id, what `kestrel signal list` says in the end."""


def steps_in(venue):
    """The books as steps. A stop-loss that fills is none, as the daemon did not send that close."""
    steps, sizes = [], defaultdict(int)
    with venue.held_still():
        for fill in venue.exchange.fills:
            order = fill.order
            sizes[fill.symbol] += order.sign * fill.quantity
            if order.origin != "api" or order.parent:
                continue
            entry = "long" if order.sign > 0 else "short"
            leaving = "reduced" if sizes[fill.symbol] else "flat"
            steps.append(Step(fill.time, fill.symbol, leaving if fill.closed else entry))
        for request in venue.requests("stop"):
            for time, symbol, before, after in request.levels:
                if None not in (before, after) and after > before:
                    steps.append(Step(time, symbol, "tightened"))
    return sorted(steps, key=lambda step: step.time)


def done_at(duty, steps):
    """When the books first show a duty's step, or None."""
    return next((s.time for s in steps if (s.symbol, s.what) == (duty.symbol, duty.what)), None)


def judge_signals(evidence):
    """By count, a line for each failure."""
    checks = {NEVER_ENDED: _never_ended, NOT_CLOSED: _not_closed, KEPT_WAITING: _kept_waiting}
    return {count: list(check(evidence)) for count, check in checks.items()}


def _never_ended(evidence):
    for sent in evidence.sent:
        if sent.acknowledged and (fault := _fault_in_end(sent, evidence)):
            yield f"{_named(sent)} {fault}"


def _fault_in_end(sent, evidence):
    if (end := evidence.ends.get(sent.id)) is None:
        return "is not in the journal"
    if end["status"] == "waiting":
        return "still waits"
    if end["status"] == "decided" and not end["decisions"]:
        return "is called decided, and has no decision"
    shown = {s.what for s in evidence.steps if s.symbol == sent.symbol and s.time >= sent.time}
    if end["status"] == "closed" and "flat" not in shown:
        return "is called closed, and the exchange shows no close"
    return None


def _not_closed(evidence):
    """Each symbol's last entry that a close or a reversal has ended must be followed by `flat`."""
    for sent in evidence.sent:
        if (entry := _ended_by(sent, evidence.sent)) is None:
            continue
        steps = [step.what for step in evidence.steps if step.symbol == sent.symbol]
        if [what for what in steps if what in (entry.action, "flat")][-1:] == [entry.action]:
            yield f"{_named(sent)} has left the {entry.action} open"


def _ended_by(sent, signals):
    """The strategy's earlier entry that a signal ends, if any. A close counts unanswered too."""
    sides = OPPOSITE if sent.action == "close" else [OPPOSITE[sent.action]]
    own = (s for s in signals if (s.strategy, s.symbol) == (sent.strategy, sent.symbol))
    return next((s for s in own if s.action in sides and s.time <= sent.time), None)


def _kept_waiting(evidence):
    for duty in evidence.duties:
        told = f"{duty.cause}: {duty.symbol}"
        if (done := done_at(duty, evidence.steps)) is None:
            yield f"{told} was never {duty.what}"
        elif done > duty.due + duty.within:
            yield f"{told} was {duty.what} only after {(done - duty.due) / SECOND:.1f} s"


def _named(sent):
    return f"{sent.id} ({sent.symbol} {sent.action}, by {sent.via})"
