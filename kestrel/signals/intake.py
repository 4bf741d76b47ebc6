"""The one way in for the webhook's and MQTT's signals. Each is answered once it is on disk.

A thread of its own commits them in short groups, exits first, so that a burst holds up neither a
close nor the trading loop's writes. What a signal ends is closed even if it cannot be stored.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from threading import Event, Thread

from loguru import logger

from kestrel.domain.errors import JournalError
from kestrel.domain.setup import Gate
from kestrel.domain.signal import (
    Delivery,
    OutsideSignal,
    Receipt,
    SignalRefusal,
    SignalRefusedError,
    SignalStatus,
)
from kestrel.domain.times import SECOND
from kestrel.exchanges.clock import ExchangeClock, monotonic
from kestrel.journal.database import Access, Database
from kestrel.rules.strategies import Strategy
from kestrel.signals.admission import barred
from kestrel.signals.inbox import JournalSignals
from kestrel.signals.send import log_receipt

_LOCK_WAIT_MS = 2000
"""TradingView gives up after three seconds."""
_CLOCK_WAIT = SECOND // 2
"""For the exchange's time, just after a start."""
_TURN_SECONDS = 0.02
"""How long a group holds the journal's lock, and then leaves it to the trading loop."""
_RETRY_SECONDS = 0.2


@dataclass(slots=True, eq=False)
class _Arrival:
    receipt: Receipt
    came: int = field(default_factory=monotonic)
    answer: Future[Receipt] = field(default_factory=Future)
    failed: bool = False

    @property
    def lane(self) -> tuple[str, str]:
        signal = self.receipt.signal
        return (signal.strategy, signal.symbol) if signal else ("", "")


@dataclass(kw_only=True)
class Intake:
    """Stores signals until it is closed. Its callables are called from its own thread."""

    journal: Database
    """The trading loop's. The thread opens a connection of its own to the same file."""
    clock: ExchangeClock
    strategies: Callable[[], Mapping[str, Strategy]]
    held: Callable[[], Collection[str]]
    """The symbols that have a position."""
    on_unstored: Callable[[OutsideSignal], None]
    on_stored: Callable[[Collection[Receipt]], object] = lambda receipts: None
    safe_mode: bool = False

    def __post_init__(self) -> None:
        self._arrived, self._waiting = deque[_Arrival](), list[_Arrival]()
        self._wake, self._closing = Event(), False
        self._database: Database | None = None
        self._thread = Thread(target=self._run, name="intake", daemon=True)
        self._thread.start()

    def receive(
        self,
        read: Callable[[], OutsideSignal],
        source: str,
        delivery: Delivery | None = None,
        gate: Gate | None = None,
        bar: SignalRefusal | None = None,
    ) -> Future[Receipt]:
        """Queue a message, from any thread. Its future gives the stored receipt, or JournalError.

        One that a broker wants acknowledged does not fail, but waits until it can be stored.
        """
        try:
            receipt = Receipt(0, 0, source, read(), delivery=delivery, gate=gate)
        except SignalRefusedError as error:
            receipt = Receipt(0, 0, source, None, delivery=delivery)
            receipt = receipt.refused(error.reason, str(error))
        arrival = _Arrival(barred(receipt, SignalRefusal.SAFE_MODE if self.safe_mode else bar))
        arrival.answer.set_running_or_notify_cancel()  # It is stored even if its sender leaves.
        self._arrived.append(arrival)
        self._wake.set()
        return arrival.answer

    def close(self) -> None:
        """Store what is queued, if the journal allows, and end the thread."""
        self._closing = True
        self._wake.set()
        self._thread.join()
        if self._database:
            self._database.close()

    def _run(self) -> None:
        while not self._closing:
            self._wake.wait()
            self._wake.clear()
            while self._collect():
                try:
                    self._store_group()
                except Exception as error:  # Whatever it was, no sender may be left waiting.
                    self._fail(error)
                    if self._closing:
                        return
                    time.sleep(_RETRY_SECONDS)
                time.sleep(_TURN_SECONDS)

    def _collect(self) -> list[_Arrival]:
        while self._arrived:
            self._waiting.append(self._arrived.popleft())
        return self._waiting

    def _store_group(self) -> None:
        if not self.clock.synced and monotonic() < self._waiting[0].came + _CLOCK_WAIT:
            return
        if self.journal.unlinked:
            raise JournalError(f"the journal {self.journal.path} was deleted or replaced")
        self._database = self._database or Database(self.journal.path, _LOCK_WAIT_MS, Access.WRITER)
        stored: dict[_Arrival, Receipt] = {}
        with JournalSignals(self._database).storing(self.strategies()) as store:
            until = time.monotonic() + _TURN_SECONDS
            for arrival in self._exits_first():
                stored[arrival] = store(self._stamped(arrival))
                if time.monotonic() > until:
                    break
        self._waiting = [arrival for arrival in self._waiting if arrival not in stored]
        for arrival, receipt in stored.items():
            arrival.answer.set_result(receipt)
        self.on_stored(stored.values())
        for receipt in stored.values():
            if receipt.status is SignalStatus.REFUSED:
                log_receipt(receipt)

    def _exits_first(self) -> list[_Arrival]:
        """Order the queue. One strategy's signals on one symbol rank alike, so keep their order."""
        waiting, held = self._collect(), self.held()
        closes = {
            each.lane for each in waiting if each.receipt.signal and not each.receipt.signal.side
        }
        return sorted(waiting, key=lambda each: (each.lane[1] not in held, each.lane not in closes))

    def _stamped(self, arrival: _Arrival) -> Receipt:
        by_host_clock = not self.clock.synced
        received = self.clock.now() - (monotonic() - arrival.came)
        return replace(arrival.receipt, received=received, by_host_clock=by_host_clock)

    def _fail(self, error: Exception) -> None:
        """Have what the queue's signals end closed, and tell each sender that cannot wait."""
        if fresh := [arrival for arrival in self._collect() if not arrival.failed]:
            bug = None if isinstance(error, JournalError) else error
            logger.opt(exception=bug).warning("{} signals were not stored: {}", len(fresh), error)
        for arrival in fresh:
            arrival.failed, receipt = True, arrival.receipt
            if receipt.signal and not receipt.gate:
                self.on_unstored(receipt.signal)
            if not receipt.delivery:
                arrival.answer.set_exception(JournalError(str(error)))
        self._waiting = [arrival for arrival in self._waiting if not arrival.answer.done()]
