"""Acts on stored signals at once, between candle closes.

Each close and each ruling is a task of its own, so none waits for another's model or exchange.
"""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from loguru import logger

from kestrel.domain.errors import ExchangeError
from kestrel.domain.setup import Setup
from kestrel.domain.signal import OutsideSignal, Receipt, SignalRefusal, SignalStatus
from kestrel.domain.times import HOUR
from kestrel.engine.session import TradingSession
from kestrel.exchanges.clock import ExchangeClock
from kestrel.rules.book import RuleBook
from kestrel.signals.gate import Gatekeeper, Overdue
from kestrel.signals.handler import SignalHandler, Waiting
from kestrel.signals.inbox import JournalSignals
from kestrel.signals.intake import Intake
from kestrel.signals.send import log_receipt, receipt_line
from kestrel.system.alerts import FaultGuard

_LOOK_SECONDS = 0.1
"""For signals that another process has stored."""
_HARMLESS = (
    None,
    SignalRefusal.REPEAT,
    SignalRefusal.RESIZE,
    SignalRefusal.SUPERSEDED,
    SignalRefusal.NO_POSITION,
)


class SignalRunner:
    def __init__(
        self,
        session: TradingSession,
        book: Callable[[], RuleBook],
        guard: FaultGuard,
        *,
        clock: ExchangeClock,
        at_closes: bool,
        retry_seconds: float,
    ) -> None:
        """`book` is called from other threads too."""
        self._session, self._book, self._guard = session, book, guard
        inbox = JournalSignals(session.journal.database, clock)
        self._handler = SignalHandler(inbox, session, at_closes)
        self._handler.on_settled += [log_receipt, self._alert]
        self._overdue = Overdue(session)
        session.journal.listeners.append(self._overdue)
        self._alerted: dict[object, int] = {}
        self._clock, self._retry_seconds = clock, retry_seconds
        self._events, self._wake = asyncio.get_running_loop(), asyncio.Event()
        self._tasks: dict[asyncio.Task[None], str | None] = {}
        """Each with the id of the setup that it closes, if it does."""
        self._stopping, self._prepared = False, 0

    def open_intake(self) -> Intake:
        """Start an intake whose signals this runner acts on. The caller closes it."""
        return Intake(
            journal=self._session.journal.database,
            clock=self._clock,
            strategies=lambda: self._book().signals.strategies,
            held=lambda: {trade.plan.symbol for trade in self._session.journal.live_trades()},
            on_unstored=self.close_unstored,
            on_stored=lambda receipts: self._events.call_soon_threadsafe(self._on_stored, receipts),
        )

    def open_gate(self, intake: Intake) -> Gatekeeper:
        """Answer gated bots, whose questions come in through `intake`."""
        gate = Gatekeeper(intake, self._session, self._handler, self._overdue.heard)
        self._handler.on_settled.append(gate.on_settled)
        return gate

    def close_unstored(self, signal: OutsideSignal) -> None:
        """From any thread: close what a signal ends, though the journal could not store it."""
        self._events.call_soon_threadsafe(self._handler.take_unstored, signal)
        self._events.call_soon_threadsafe(self._wake.set)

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

    def _on_stored(self, receipts: Collection[Receipt]) -> None:
        self._wake.set()
        for receipt in receipts:
            self._alert(receipt)

    def _alert(self, receipt: Receipt) -> None:
        """Tell of each kind of refusal once an hour, as TradingView shows nobody the answer."""
        if receipt.status is SignalStatus.REFUSED and receipt.reason not in _HARMLESS:
            kind = receipt.reason, bool(receipt.signal and receipt.signal.side)
            if self._clock.now() >= self._alerted.get(kind, 0) + HOUR:
                self._alerted[kind] = self._clock.now()
                told = f"Signal {receipt.number} was not followed: {receipt_line(receipt)}. "
                told += "`kestrel signal list` has any others."
                self._session.world.alerts.event(told)

    def _act(self) -> None:
        handler, session, now, book = self._handler, self._session, self._clock.now(), self._book()
        handler.take(now)
        for setup in handler.to_close():
            if setup.id not in self._tasks.values():
                self._start(self._close(setup), setup.id)
        # A signal that fires at a close is judged on that candle, as it is in replay.
        close = session.candles_to
        has_candles = now - close < session.world.market.timeframe
        # Until the first candles have come, the clock may be this machine's, and wrong.
        if close and (entries := handler.entries(book, now, has_candles)):
            session.use(book)
            own = [waiting for waiting in entries if not waiting.receipt.gate]
            for batch in filter(None, (own, *([w] for w in entries if w.receipt.gate))):
                self._start(self._enter(batch, book, close))
        elif book.signals.strategies and close != self._prepared and not self._tasks:
            self._prepare(close)

    def _prepare(self, close: int) -> None:
        """Facts about the whole market are slow to work out, and are kept until the next close."""
        world, self._prepared = self._session.world, close
        if universe := world.market.universe():
            world.facts.known(universe[0].symbol, close)

    def _start(self, work: Coroutine[Any, Any, None], closes: str | None = None) -> None:
        task = asyncio.create_task(work)
        self._tasks[task] = closes
        task.add_done_callback(self._tasks.pop)

    async def _close(self, setup: Setup) -> None:
        with self._guard("closing on a signal"):
            await self._handler.close(setup)
        self._wake.set()
        await asyncio.sleep(self._retry_seconds)

    async def _enter(self, entries: Sequence[Waiting], book: RuleBook, close: int) -> None:
        with self._guard("ruling on a signal"):
            try:
                await self._handler.enter(entries, book, close)
            except ExchangeError as error:
                logger.warning("The exchange failed a signal, which will try again: {}", error)
        self._wake.set()
        await asyncio.sleep(self._retry_seconds)
        self._handler.release(entries)
