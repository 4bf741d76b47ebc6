"""Acts on stored signals at once, between candle closes.

Each close and each ruling is a task of its own, so none waits for another's model or exchange.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from loguru import logger

from kestrel.daemon.loop import Loop
from kestrel.domain.errors import ExchangeError, JournalError
from kestrel.domain.setup import Setup
from kestrel.domain.signal import OutsideSignal, Receipt, Refusal, SignalRefusedError, SignalStatus
from kestrel.engine.signals import Waiting
from kestrel.journal.database import Database
from kestrel.journal.signals import JournalSignals
from kestrel.ops.signals import receipt_line
from kestrel.rules.book import RuleBook
from kestrel.signals.messages import MAX_MESSAGE_BYTES, read_body, read_signal

Receive = Callable[[Database, Callable[[], OutsideSignal], str], Receipt]

MOST_A_SECOND = 100
"""Of the messages that are stored, by each way in."""
MOST_QUEUED = 1000

_LOOK_SECONDS = 0.1
"""For signals that another process has stored."""


class SignalRunner:
    def __init__(self, loop: Loop, book: Callable[[], RuleBook], at_closes: bool) -> None:
        """`book` is called from other threads too."""
        session = loop.session
        self._session, self._book, self._supervisor = session, book, loop.supervisor
        self._handler = session.accept_signals(JournalSignals(session.journal.database), at_closes)
        self._handler.on_settled = _log
        self._clock, self._retry_seconds = session.engine.clock, loop.timing.housekeeping
        self._events, self._wake = asyncio.get_running_loop(), asyncio.Event()
        self._tasks: dict[asyncio.Task[None], str | None] = {}
        """Each with the id of the setup that it closes, if it does."""
        self._stopping, self._prepared = False, 0

    def receive(self, database: Database, read: Callable[[], OutsideSignal], via: str) -> Receipt:
        """Store one, from any thread that owns `database`. Raises JournalError."""
        strategies = self._book().signals.strategies
        receipt = JournalSignals(database).receive(read, via, self._clock.now(), strategies)
        if receipt.status is SignalStatus.WAITING:
            self._events.call_soon_threadsafe(self._wake.set)
        else:
            _log(receipt)
        return receipt

    async def run(self) -> None:
        while not (self._handler.at_closes or self._stopping):
            self._wake.clear()
            self._act()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._wake.wait()

    async def stop(self) -> None:
        """Finish the order in hand. What is left waits in the journal for the next start."""
        self._stopping = True
        async with self._session.engine.ordering:
            tasks = list(self._tasks)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _act(self) -> None:
        handler, session, now, book = self._handler, self._session, self._clock.now(), self._book()
        handler.take(now)
        for setup in handler.to_close():
            if setup.id not in self._tasks.values():
                self._start(self._close(setup), setup.id)
        # A signal that fires at a close is judged on that candle, as it is in replay.
        close = session.candles_to
        if entries := handler.entries(book, now, now - close < session.engine.market.timeframe):
            session.use(book)
            self._start(self._enter(entries, book, close))
        elif book.signals.strategies and close != self._prepared and not self._tasks:
            self._prepare(close)

    def _prepare(self, close: int) -> None:
        """Facts about the whole market are slow to work out, and are kept until the next close."""
        engine, self._prepared = self._session.engine, close
        if engine.facts and (universe := engine.market.universe()):
            engine.facts.known(universe[0].symbol, close)

    def _start(self, work: Coroutine[Any, Any, None], closes: str | None = None) -> None:
        task = asyncio.create_task(work)
        self._tasks[task] = closes
        task.add_done_callback(self._tasks.pop)

    async def _close(self, setup: Setup) -> None:
        with self._supervisor.guard("closing on a signal"):
            await self._handler.close(setup)
        self._wake.set()
        await asyncio.sleep(self._retry_seconds)

    async def _enter(self, entries: Sequence[Waiting], book: RuleBook, close: int) -> None:
        with self._supervisor.guard("ruling on a signal"):
            try:
                await self._handler.enter(entries, book, close)
            except ExchangeError as error:
                logger.warning("The exchange failed a signal, which will try again: {}", error)
        await asyncio.sleep(self._retry_seconds)
        self._handler.release(entries)


class SignalQueue:
    """MQTT's messages on their way to the journal, at a pace that leaves the order path free."""

    def __init__(self, database: Database, receive: Receive) -> None:
        self._database, self._receive = database, receive
        self._queue = asyncio.Queue[Callable[[], OutsideSignal]](MOST_QUEUED)
        self._overflowing = False

    def put(self, payload: bytes, held: bool) -> None:
        """`held` is for one that the broker kept, for nobody knows how long."""
        if not self._queue.full():
            self._queue.put_nowait(partial(_read, payload[: MAX_MESSAGE_BYTES + 1], held))
        elif not self._overflowing:
            self._overflowing = True
            logger.warning("MQTT: {} signals wait to be stored, so more are dropped.", MOST_QUEUED)

    async def run(self) -> None:
        while True:
            await self._store(await self._queue.get())
            self._overflowing &= not self._queue.empty()
            await asyncio.sleep(1 / MOST_A_SECOND)

    async def _store(self, read: Callable[[], OutsideSignal]) -> None:
        while True:
            with suppress(JournalError):
                self._receive(self._database, read, "mqtt")
                return
            await asyncio.sleep(1)


def _read(payload: bytes, held: bool) -> OutsideSignal:
    signal = read_signal(read_body(payload))
    if held and signal.side and signal.time is None:
        what = f"{signal.strategy} {signal.symbol} {signal.action}"
        raise SignalRefusedError(
            Refusal.STALE, f"the broker kept {what} while Kestrel was away, and it has no `time`"
        )
    return signal


def _log(receipt: Receipt) -> None:
    level = "WARNING" if receipt.status is SignalStatus.REFUSED else "INFO"
    logger.log(level, "Signal {}: {}", receipt.number, receipt_line(receipt))
