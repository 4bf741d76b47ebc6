"""Outside signals in the journal. Any process may store one, and the daemon settles it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert
from sqlmodel import col, func, select

from kestrel.domain.signal import OutsideSignal, Receipt, SignalStatus
from kestrel.domain.times import HOUR
from kestrel.exchanges.clock import ExchangeClock
from kestrel.journal.database import Database
from kestrel.journal.tables import SignalRow
from kestrel.rules.strategies import Strategy
from kestrel.signals.admission import Earlier, admit, by_exchange_clock, identity, question_key

REFUSALS_KEPT = 5000
"""Of those refused on arrival, so that a sender that runs wild cannot fill the disk."""
_RECEIPTS = select(col(SignalRow.body))
_NEWEST = _RECEIPTS.order_by(col(SignalRow.number).desc())
_WAITING = _RECEIPTS.where(
    SignalRow.status == SignalStatus.WAITING, SignalRow.number > bindparam("seen")
).order_by(col(SignalRow.number))
_NAMED = _RECEIPTS.where(SignalRow.identity == bindparam("name"))


@dataclass
class JournalSignals:
    database: Database
    clock: ExchangeClock | None = None
    """With one, `arrived` gives each receipt by the exchange's time. An entry waits for that."""

    def __post_init__(self) -> None:
        self._seen = 0

    @contextmanager
    def storing(self, strategies: Mapping[str, Strategy]) -> Iterator[Callable[[Receipt], Receipt]]:
        """Give a function that numbers, admits and stores a receipt, whether taken in or refused.

        All are on disk when the block ends, or none is and it raises JournalError.
        """
        with self.database.transaction() as connection:
            newest = connection.execute(select(func.max(SignalRow.number))).scalar() or 0

            def store(receipt: Receipt) -> Receipt:
                nonlocal newest
                receipt = replace(receipt, number=(newest := newest + 1))
                if signal := receipt.signal:
                    earlier = _earlier(connection, receipt, signal)
                    receipt = admit(receipt, signal, strategies.get(signal.strategy), earlier)
                taken_in = receipt.status is SignalStatus.WAITING
                connection.execute(insert(SignalRow), _row(receipt, taken_in))
                return receipt

            yield store
            old = col(SignalRow.number) <= newest - REFUSALS_KEPT
            connection.execute(delete(SignalRow).where(col(SignalRow.strategy).is_(None), old))

    def arrived(self, until: int | None) -> Sequence[Receipt]:
        receipts = []
        for (stored,) in self.database.read(_WAITING, seen=self._seen):
            receipt = stored
            if self.clock and stored.by_host_clock:
                if self.clock.synced:
                    receipt = by_exchange_clock(stored, self.clock.skew, self.clock.now())
                elif stored.signal.side:
                    break
            if until is not None and receipt.received > until:
                break
            receipts.append(receipt)
            self._seen = receipt.number
        return receipts

    def settle(self, receipt: Receipt) -> None:
        self.database.stage(SignalRow, receipt.number, **_row(receipt, taken_in=True))

    def asked(self, strategy: str, label: str | None) -> Receipt | None:
        """A gated bot's question, as far as it is on disk."""
        rows = self.database.read(_NAMED, name=question_key(strategy, label))
        return rows[0].body if rows else None

    def newest(self, count: int) -> list[Receipt]:
        """Oldest first."""
        return [row.body for row in reversed(self.database.read(_NEWEST.limit(count)))]


def _row(receipt: Receipt, taken_in: bool) -> dict[str, Any]:
    signal = receipt.signal if taken_in else None
    return {
        "number": receipt.number,
        "received": receipt.received,
        "status": receipt.status,
        "strategy": signal and signal.strategy,
        "symbol": signal and signal.symbol,
        "action": signal and signal.action,
        "identity": identity(receipt) if taken_in or receipt.packet is not None else None,
        "body": receipt,
    }


def _latest(*conditions: Any) -> Any:
    return _NEWEST.where(*conditions).limit(1).scalar_subquery()


_OWN, _HERE = SignalRow.strategy == bindparam("strategy"), SignalRow.symbol == bindparam("symbol")
_EARLIER = select(
    _latest(SignalRow.identity == bindparam("name"), SignalRow.received > bindparam("named_since")),
    _latest(_OWN, _HERE),
    _latest(_OWN, _HERE, SignalRow.action != "close"),
    select(func.count()).where(_OWN, SignalRow.received > bindparam("since")).scalar_subquery(),
)
"""Built once, as building it takes longer than running it."""


def _earlier(connection: Connection, receipt: Receipt, signal: OutsideSignal) -> Earlier:
    name, named_since, since = identity(receipt), 0, receipt.received - HOUR
    if receipt.delivery and receipt.packet is not None:
        # Packet numbers are used again, so only a recent redelivery tells.
        name, named_since = name if receipt.delivery.again else None, since
    lane = {"strategy": signal.strategy, "symbol": signal.symbol}
    asked = lane | {"name": name, "named_since": named_since, "since": since}
    return Earlier(*connection.execute(_EARLIER, asked).one())
