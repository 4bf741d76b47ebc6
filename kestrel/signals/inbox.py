"""Outside signals in the journal. Any process may store one, and the daemon settles it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, delete, insert
from sqlmodel import col, func, select

from kestrel.domain.signal import OutsideSignal, Receipt, SignalRefusedError, SignalStatus
from kestrel.domain.times import HOUR
from kestrel.journal.database import Database
from kestrel.journal.tables import SignalRow
from kestrel.rules.strategies import Strategy
from kestrel.signals.admission import Earlier, admit, identity

REFUSALS_KEPT = 5000
"""Of those refused on arrival, so that a sender that runs wild cannot fill the disk."""


@dataclass
class JournalSignals:
    database: Database

    def __post_init__(self) -> None:
        self._seen = 0

    def receive(
        self,
        read: Callable[[], OutsideSignal],
        source: str,
        now: int,
        strategies: Mapping[str, Strategy],
    ) -> Receipt:
        """Store a message durably, whether accepted or refused. Raises JournalError."""
        try:
            receipt = Receipt(0, now, source, read())
        except SignalRefusedError as error:
            receipt = Receipt(0, now, source, None).refused(error.reason, str(error))
        with self.database.transaction() as connection:
            newest = connection.execute(select(func.max(SignalRow.number))).scalar() or 0
            receipt = replace(receipt, number=newest + 1)
            if signal := receipt.signal:
                earlier = _earlier(connection, signal, now)
                receipt = admit(receipt, signal, strategies.get(signal.strategy), earlier)
            taken_in = receipt.status is SignalStatus.WAITING
            connection.execute(insert(SignalRow), _row(receipt, taken_in))
            if not taken_in:
                old = col(SignalRow.number) <= receipt.number - REFUSALS_KEPT
                connection.execute(delete(SignalRow).where(col(SignalRow.strategy).is_(None), old))
        return receipt

    def arrived(self, until: int | None) -> Sequence[Receipt]:
        rows = select(col(SignalRow.body)).where(
            SignalRow.status == SignalStatus.WAITING, SignalRow.number > self._seen
        )
        receipts = []
        for (receipt,) in self.database.read(rows.order_by(col(SignalRow.number))):
            if until is not None and receipt.received > until:
                break
            receipts.append(receipt)
            self._seen = receipt.number
        return receipts

    def settle(self, receipt: Receipt) -> None:
        self.database.stage(SignalRow, receipt.number, **_row(receipt, taken_in=True))

    def newest(self, count: int) -> list[Receipt]:
        """Oldest first."""
        rows = select(col(SignalRow.body)).order_by(col(SignalRow.number).desc()).limit(count)
        return [row.body for row in reversed(self.database.read(rows))]


def _row(receipt: Receipt, taken_in: bool) -> dict[str, Any]:
    signal = receipt.signal if taken_in else None
    return {
        "number": receipt.number,
        "received": receipt.received,
        "status": receipt.status,
        "strategy": signal and signal.strategy,
        "symbol": signal and signal.symbol,
        "action": signal and signal.action,
        "identity": signal and identity(signal),
        "body": receipt,
    }


def _earlier(connection: Connection, signal: OutsideSignal, now: int) -> Earlier:
    def latest(*conditions: Any) -> Receipt | None:
        rows = select(col(SignalRow.body)).where(*conditions)
        return connection.execute(rows.order_by(col(SignalRow.number).desc()).limit(1)).scalar()

    own, here = SignalRow.strategy == signal.strategy, SignalRow.symbol == signal.symbol
    recent = select(func.count()).where(own, SignalRow.received > now - HOUR)
    name = identity(signal)
    return Earlier(
        twin=latest(SignalRow.identity == name) if name else None,
        last=latest(own, here),
        last_entry=latest(own, here, SignalRow.action != "close"),
        in_last_hour=connection.execute(recent).scalar_one(),
    )
