"""Every loss counts: a fall in equity that neither the trades nor a listed transfer explains.

It is carried as a running sum, so a loss that is booked later, or a withdrawal that is listed
later, takes its place and is not counted twice. A surplus is never a gain.
"""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from kestrel.domain.engine_state import Performance, Transfer, Unbooked
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.domain.trade import ZERO, Account

_MATERIAL = Decimal("0.001")
"""Of equity. Less is usual: funding is booked hourly, and no two replies have the same mark."""
_LISTED_WITHIN = HOUR
_BOOKED_WITHIN = 7 * DAY
_SECOND_READING = MINUTE


def material_change(before: Performance, account: Account) -> Decimal:
    """The change of equity that the trades do not explain, or zero where it is slight."""
    change = _unexplained(before, account)
    return change if abs(change) > before.equity * _MATERIAL else ZERO


def transfers_due(unbooked: Unbooked, before: Performance, account: Account) -> bool:
    """Whether the exchange's list of transfers could change the result."""
    return bool(material_change(before, account)) or unbooked.awaits(_LISTED_WITHIN)


def carried(
    unbooked: Unbooked,
    before: Performance,
    account: Account,
    transfers: Sequence[Transfer] | None,
    now: int,
) -> Unbooked:
    """Carry unbooked money forward. `transfers` are those since `unbooked.since`, or None."""
    unbooked = _recalled(unbooked, account.tally.corrected)
    new = {each.id: each for each in transfers or () if each.id not in unbooked.counted}
    change = _unexplained(before, account) - sum(each.amount for each in new.values())
    material = abs(change) > before.equity * _MATERIAL
    amount, pending, doubted = unbooked.amount + change, ZERO, None
    if material and change > 0 and transfers is None:
        # It may be a deposit, which must not make up for a loss.
        pending = change
    elif material and change < 0:
        doubted = now if unbooked.doubted is None else min(unbooked.doubted, now)
        if now - doubted < _SECOND_READING:
            pending = min(amount, ZERO) - min(unbooked.amount, ZERO)
    amount -= pending
    changed = now if material else unbooked.changed
    lapsed = changed is not None and now - changed > _LISTED_WITHIN
    since = unbooked.since if pending else min(max(unbooked.since, now - _LISTED_WITHIN), now)
    counted = {**unbooked.counted, **{key: each.time for key, each in new.items()}}
    result = min(amount, ZERO) - min(unbooked.amount, ZERO)
    whole, (losses, surpluses) = amount, unbooked.dropped
    # An old surplus would hide a new loss, and an old loss would make a gain of a new surplus.
    if amount > 0 and (lapsed or changed is None):
        amount = min(amount, before.equity * _MATERIAL)
    elif amount < 0 and changed is not None and now - changed > _BOOKED_WITHIN:
        amount, changed = ZERO, None
    return Unbooked(
        read=now,
        since=since,
        amount=amount,
        result=result,
        pending=pending,
        changed=changed,
        doubted=doubted if pending else None,
        counted={key: time for key, time in counted.items() if time >= since},
        dropped=(losses + min(whole - amount, ZERO), surpluses + max(whole - amount, ZERO)),
        corrected=unbooked.corrected,
    )


def _recalled(unbooked: Unbooked, corrected: Decimal) -> Unbooked:
    """Take back what was dropped, as far as late fills show that it was an estimate's error."""
    losses, surpluses = unbooked.dropped
    back = min(max(corrected - unbooked.corrected, losses), surpluses)
    dropped = losses - min(back, ZERO), surpluses - max(back, ZERO)
    return replace(unbooked, amount=unbooked.amount + back, dropped=dropped, corrected=corrected)


def _unexplained(before: Performance, account: Account) -> Decimal:
    return (account.equity - before.equity) - (account.profit - before.profit)
