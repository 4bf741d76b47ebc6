"""Whether a signal is taken in as it arrives, by rules/signals.yaml and the signals before it.

What ends the strategy's last entry only takes risk away, so it is never too late or too many.
"""

from dataclasses import dataclass, replace

from kestrel.domain.signal import OutsideSignal, Receipt, SignalRefusal, SignalRefusedError
from kestrel.domain.times import HOUR, SECOND, iso
from kestrel.rules.strategies import Strategy

CLOCK_TOLERANCE = 60 * SECOND
"""How far a sender's clock may run ahead of the exchange's."""
_UNLISTED = Strategy(stop="signal", target="none")
"""Stands in for one that has left signals.yaml, whose closes are still taken."""
_BARS = {
    SignalRefusal.SAFE_MODE: "the daemon is in safe mode",
    SignalRefusal.OPEN_BROKER: "the daemon found the MQTT broker open to anybody",
}


@dataclass(frozen=True, slots=True)
class Earlier:
    """What is known of the strategy's earlier accepted signals."""

    twin: Receipt | None
    """One with the same `identity`."""
    last: Receipt | None
    """The latest in this symbol."""
    last_entry: Receipt | None
    in_last_hour: int


def identity(receipt: Receipt) -> str | None:
    """A key that a message shares with its repeat: by its time and id, or else by its packet."""
    if (signal := receipt.signal) is None:
        return None
    if receipt.gate and signal.id:
        return question_key(signal.strategy, signal.id)
    label = signal.id if receipt.packet is None else f"|packet {receipt.packet}"
    if signal.time is None and label is None:
        return None
    parts = signal.strategy, signal.symbol, signal.action, signal.closes, signal.time, label
    return "|".join("" if part is None else str(part) for part in parts)


def question_key(strategy: str, label: str | None) -> str:
    """A gated bot's `id` names one question, whatever else the message says."""
    return f"|{strategy}|{label}"


def barred(receipt: Receipt, reason: SignalRefusal | None) -> Receipt:
    """With a reason, mark an entry so that it may close what it reverses, but not enter."""
    if not (reason and receipt.signal and receipt.signal.side):
        return receipt
    why = f"{_BARS[reason]}, and takes only closes: `kestrel status` says what to fix"
    return replace(receipt, reason=reason, detail=why)


def by_exchange_clock(receipt: Receipt, skew: int, now: int) -> Receipt:
    """Restamp a receipt of this machine's clock, which is `skew` ahead, and check its date."""
    receipt = replace(receipt, received=min(receipt.received - skew, now), by_host_clock=False)
    try:
        _check_date(receipt)
    except SignalRefusedError as error:
        if receipt.signal and receipt.signal.side:
            return replace(receipt, reason=error.reason, detail=str(error))
    return receipt


def admit(
    receipt: Receipt, signal: OutsideSignal, strategy: Strategy | None, earlier: Earlier
) -> Receipt:
    """The receipt as it is to be stored: waiting, or refused."""
    if receipt.gate:  # A bot's questions stand each alone: they have no order, and end nothing.
        earlier = replace(earlier, last=None, last_entry=None)
    try:
        _check_order(receipt, signal, strategy or _UNLISTED, earlier)
    except SignalRefusedError as error:
        return receipt.refused(error.reason, str(error))
    try:
        _check_allowance(receipt, signal, strategy, earlier)
    except SignalRefusedError as error:
        if not _ends_last_entry(signal, earlier):
            return receipt.refused(error.reason, str(error))
        if signal.side:
            return replace(receipt, reason=error.reason, detail=str(error))
    return receipt


def check_age(strategy: Strategy, age: int) -> None:
    if age > strategy.max_age_seconds * SECOND:
        raise SignalRefusedError(
            SignalRefusal.STALE,
            f"it is {age / SECOND:,.0f} s old, and max_age_seconds is {strategy.max_age_seconds}",
        )


def unknown_strategy(name: str) -> SignalRefusedError:
    return SignalRefusedError(
        SignalRefusal.UNKNOWN_STRATEGY,
        f"rules/signals.yaml does not list {name!r} under `strategies`",
    )


def _check_order(
    receipt: Receipt, signal: OutsideSignal, strategy: Strategy, earlier: Earlier
) -> None:
    last = earlier.last
    resent = last if last and _is_resent(receipt, signal, strategy, last) else None
    if original := earlier.twin or resent:
        entry, named = earlier.last_entry, signal.id and signal.time is None
        if named and not signal.side and entry and entry.number > original.number:
            why = f"its `id` is that of signal {original.number}, from before the last entry"
            raise SignalRefusedError(SignalRefusal.OUT_OF_ORDER, f"{why}: add a `time`")
        raise SignalRefusedError(SignalRefusal.REPEAT, f"it repeats signal {original.number}")
    _check_date(receipt)
    # A close is out of order only behind an entry, which it would otherwise end.
    later = last if signal.side else earlier.last_entry
    if later and later.by_host_clock and later.signal and later.signal.time is None:
        return
    # Senders cut times to the second, so arrivals are compared no more finely.
    if later and signal.time is not None and signal.time // SECOND < later.time // SECOND:
        raise SignalRefusedError(
            SignalRefusal.OUT_OF_ORDER,
            f"signal {later.number} fired after it, at {iso(later.time)}",
        )


def _check_date(receipt: Receipt) -> None:
    if not receipt.by_host_clock and receipt.time > receipt.received + CLOCK_TOLERANCE:
        raise SignalRefusedError(
            SignalRefusal.FUTURE,
            f"it is dated {iso(receipt.time)} and came at {iso(receipt.received)}: "
            "check the sender's clock and time zone",
        )


def _is_resent(receipt: Receipt, signal: OutsideSignal, strategy: Strategy, last: Receipt) -> bool:
    """Whether it repeats the last signal under a new time, or none."""
    if last.signal is None or replace(last.signal, time=signal.time) != signal:
        return False
    since = receipt.received - last.received
    if signal.id is not None:
        return since < HOUR
    return signal.time is None and since <= strategy.max_age_seconds * SECOND


def _check_allowance(
    receipt: Receipt, signal: OutsideSignal, strategy: Strategy | None, earlier: Earlier
) -> None:
    if receipt.reason:
        raise SignalRefusedError(receipt.reason, receipt.detail)
    if strategy is None:
        raise unknown_strategy(signal.strategy)
    if strategy.gate and signal.side and not receipt.gate:
        why = f"{signal.strategy} has a `gate`, so Kestrel trades nothing for it: POST to /ruling"
        raise SignalRefusedError(SignalRefusal.WRONG_ROUTE, why)
    if signal.side and signal.time is None and receipt.delivery and receipt.delivery.kept:
        why = "the broker kept it while Kestrel was away, and it has no `time`"
        raise SignalRefusedError(SignalRefusal.STALE, why)
    if not receipt.by_host_clock:
        check_age(strategy, receipt.received - receipt.time)
    if earlier.in_last_hour >= strategy.max_per_hour:
        raise SignalRefusedError(
            SignalRefusal.OVER_RATE,
            f"{signal.strategy} has reached its max_per_hour of {strategy.max_per_hour}",
        )


def _ends_last_entry(signal: OutsideSignal, earlier: Earlier) -> bool:
    """Whether a close ends the last entry. Only the first does, so a flood is not stored."""
    entry = earlier.last_entry and earlier.last_entry.signal
    last = earlier.last and earlier.last.signal
    if not (entry and entry.side and last):
        return False
    return signal.ends(entry.side) and not last.ends(entry.side)
