"""Carries each stored signal to its end: it closes what it ends, and an entry is then ruled on.

A signal's end is committed with the decision or the exit that caused it. So after a crash it is
either done or still waiting, and never done twice.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from kestrel.domain.decision import Decision
from kestrel.domain.errors import ExchangeError
from kestrel.domain.market import to_decimal
from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Gate, Setup
from kestrel.domain.signal import (
    OutsideSignal,
    OwnTrade,
    Receipt,
    SignalRefusal,
    SignalRefusedError,
    SignalStatus,
)
from kestrel.domain.symbols import other_units
from kestrel.domain.times import SECOND
from kestrel.domain.trade import Exit, Trade
from kestrel.engine.session import TradingSession
from kestrel.execution.paper import PaperBroker
from kestrel.journal.journal import JournalListener
from kestrel.journal.queries import decisions_of, last_setup_time
from kestrel.rules.book import RuleBook
from kestrel.scanner.scan import rank
from kestrel.signals.admission import check_age, unknown_strategy
from kestrel.signals.setups import Measured, facts_at, signal_setups

_TOGETHER, _CLOSES_WITHIN = 2 * SECOND, 10 * SECOND
"""A strategy's signals of one moment arrive this far apart, and its closes take this long."""
_REMEMBERED = 1000
_SetupsAt = Callable[[int], list[Setup]]


class SignalInbox(Protocol):
    def arrived(self, until: int | None) -> Sequence[Receipt]:
        """The waiting ones that were received by `until`, in order, and each only once."""

    def settle(self, receipt: Receipt) -> None:
        """Keep its end, with the journal's next commit."""


@dataclass(slots=True, eq=False)
class Waiting:
    receipt: Receipt
    signal: OutsideSignal
    ends: tuple[str, ...]
    """The trades that it closes."""
    ended_by: str | None = None
    """Names the later signal that has taken back this entry."""
    busy: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return self.signal.strategy, self.signal.symbol


class SignalHandler(JournalListener):
    """Turns stored signals into setups and closes. `at_closes` waits for a candle close."""

    def __init__(self, inbox: SignalInbox, session: TradingSession, at_closes: bool) -> None:
        self._inbox, self._engine, self._world = inbox, session.engine, session.world
        self._tracker, self._journal = session.tracker, (journal := session.journal)
        session.signals = self if at_closes else None
        self.at_closes = at_closes
        self.on_settled: list[Callable[[Receipt], None]] = []
        self._waiting: list[Waiting] = []
        self._ruling: dict[str, Waiting] = {}
        trades = *journal.live_trades(), *filter(_may_yet_fill, journal.provisional_trades())
        live = decisions_of(journal.database, [trade.decision_id for trade in trades])
        self._held = {decision.id: decision.setup for _, decision in live}
        self._measured: Measured = {}
        self._asked = deque[int](maxlen=_REMEMBERED)
        """When the signals came that the advisor was last asked about."""
        self._unstored: dict[str, OutsideSignal] = {}
        """By trade, the signal that ended it and that the journal has yet to store."""
        self._recorded: list[tuple[Decision, int | None, OwnTrade]] = []
        """In a backtest, the trades of gated bots that have yet to close."""
        self._last_time = last_setup_time(journal.database)
        journal.listeners.append(self)

    def take(self, time: int) -> None:
        """Take up what has arrived, and settle what needs nothing more."""
        for receipt in self._inbox.arrived(time if self.at_closes else None):
            if signal := receipt.signal:
                self._tracker.close_early(signal.ends_setup, time, signal.fill)
                self._take_back(signal, f"signal {receipt.number}")
                early = [key for key, same in self._unstored.items() if same == signal]
                for key in early:
                    del self._unstored[key]
                ends = () if receipt.gate else (*early, *self._ended_by(signal))
                self._waiting.append(Waiting(receipt, signal, ends))
        self._settle_finished()

    def take_unstored(self, signal: OutsideSignal) -> None:
        """Close what a signal ends though it could not be stored. Its entry is not taken."""
        if not self.at_closes:
            self.take(self._world.clock.now())
        self._take_back(signal, "a signal that could not be stored")
        self._unstored |= dict.fromkeys(self._ended_by(signal), signal)

    def report(self, decision: Decision, seq: int | None, trade: OwnTrade) -> None:
        """Take a gated bot's own trade as its setup's result."""
        self._tracker.report(decision, seq, trade, self._world.clock.now())
        self._engine.count_reported(decision, lost=trade.gain < 0)

    def to_close(self) -> list[Setup]:
        """The positions that a signal has ended, and that are not closed yet."""
        keys = set(self._unstored).union(*(waiting.ends for waiting in self._waiting))
        return [setup for key, setup in self._held.items() if key in keys]

    async def close(self, setup: Setup) -> None:
        """May leave it open, or raise ExchangeError: `to_close` then lists it again."""
        fill = next((each.signal.fill for each in self._waiting if setup.id in each.ends), None)
        broker, now = self._engine.broker, self._world.clock.now()
        if setup.id in self._held and fill and isinstance(broker, PaperBroker):
            broker.close_as_of(setup.symbol, to_decimal(fill), now, Exit.SIGNAL)
        elif setup.id in self._held:
            await broker.close(setup.symbol, Exit.SIGNAL, setup.id)
        if all(trade.decision_id != setup.id for trade in self._journal.live_trades()):
            self._held.pop(setup.id, None)

    def entries(self, book: RuleBook, time: int, has_candles: bool) -> list[Waiting]:
        """The entries that can be ruled on now. Each is busy until it is released.

        Between closes only the best few are ruled on at once, and one a symbol, so that the rest
        cost no call if these fill the account or take the symbol.
        """
        self._settle_finished()
        ready = list[Waiting]()
        closing = {each.key for each in self._waiting if self._is_closing(each)}
        for waiting in [each for each in self._waiting if not (each.busy or each.key in closing)]:
            try:
                self._check_fresh(waiting, book, time)
                ready.append(waiting)
            except SignalRefusedError as error:
                self._settle(waiting, waiting.receipt.refused(error.reason, str(error)))
        if not has_candles:
            ready = []
        elif not self.at_closes:
            best = [] if self._is_making_room(time) else self._best_few(ready, book)
            ready = best + [waiting for waiting in ready if waiting.receipt.gate]
        for waiting in ready:
            waiting.busy = True
        self._journal.save()
        return ready

    async def enter(self, entries: Sequence[Waiting], book: RuleBook, close: int) -> None:
        """Rule on the entries, with the candles up to `close`. Raises ExchangeError."""
        try:
            own = {waiting.signal.symbol for waiting in entries if not waiting.receipt.gate}
            await self._engine.broker.await_exits(own)
            looks = (self._look_up(waiting, book, close) for waiting in entries)
            found = await asyncio.gather(*looks, return_exceptions=True)
            time, setups, errors = close if self.at_closes else self._own_time(), [], []
            for waiting, look in zip(entries, found, strict=True):
                if waiting.ended_by:
                    continue
                try:
                    if isinstance(look, BaseException):
                        raise look
                    setups += self._claimed(waiting, look(time))
                except SignalRefusedError as error:
                    # Candles that load across a close move on with it: the next try has them all.
                    if not (error.reason is SignalRefusal.NO_CANDLES and self._has_moved_on(close)):
                        self._settle(waiting, waiting.receipt.refused(error.reason, str(error)))
                except ExchangeError as error:
                    errors.append(error)
            terms: dict[str, Any] = {"is_taken_back": self._is_taken_back}
            if not self.at_closes:
                first = min(waiting.receipt.received for waiting in entries)
                terms["await_closes"] = partial(self._await_closes, first)
                terms["deadline"] = partial(self._deadline, book)
                terms["may_ask"] = partial(self._may_ask, book)
            for batch in _rounds(setups):
                await self._engine.rule_on(batch, book, close, **terms)
            if errors:
                raise errors[0]
        finally:
            self._ruling = {key: w for key, w in self._ruling.items() if w not in entries}
            self._journal.save()

    def release(self, entries: Sequence[Waiting]) -> None:
        """Free the entries. Undecided ones come up in `entries` again until they are stale."""
        for waiting in entries:
            waiting.busy = False

    async def close_due(self, close: int) -> None:
        self.take(close)
        for due in [each for each in self._recorded if each[2].closed <= close]:
            self._recorded.remove(due)
            self.report(*due)
        for setup in self.to_close():
            await self.close(setup)

    async def enter_due(self, close: int, book: RuleBook) -> None:
        if entries := self._waiting and self.entries(book, close, has_candles=True):
            try:
                await self.enter(entries, book, close)
            finally:
                self.release(entries)

    def on_decision(self, decision: Decision, seq: int | None) -> None:
        waiting = self._ruling.get(decision.id)
        if decision.plan is not None and (waiting or decision.approves):
            self._held[decision.id] = decision.setup
        if waiting is None:
            return
        if waiting.ended_by:
            now = self._world.clock.now()
            self._tracker.close_early(lambda setup: setup.id == decision.id, now)
        setups = (*waiting.receipt.setups, decision.id)
        decided = replace(waiting.receipt, reason=None, detail="", setups=setups)
        gate = waiting.receipt.gate
        enters = gate is Gate.OBSERVE or (gate and decision.outcome is Outcome.APPROVED)
        status = SignalStatus.OPEN if enters else SignalStatus.DECIDED
        self._settle(waiting, replace(decided, status=status))
        if decision.setup.gate and (trade := waiting.signal.trade):
            self._tracker.forget(decision.id)
            self._recorded.append((decision, seq, trade))

    def on_trade(self, before: Trade, after: Trade) -> None:
        if before.state.final and not after.state.final:
            # An entry that was given up has filled after all.
            for _, decision in decisions_of(self._journal.database, [after.decision_id]):
                self._held[decision.id] = decision.setup
        elif after.state.final and after.decision_id in self._held and not _may_yet_fill(after):
            del self._held[after.decision_id]
            self._settle_finished()

    def _settle_finished(self) -> None:
        for waiting in [each for each in self._waiting if not self._is_closing(each)]:
            receipt = waiting.receipt
            if waiting.signal.side is None and waiting.ends:
                self._settle(waiting, replace(receipt, status=SignalStatus.CLOSED))
            elif waiting.signal.side is None:
                none = f"{waiting.signal.strategy} holds no such position"
                self._settle(waiting, receipt.refused(SignalRefusal.NO_POSITION, none))
            elif receipt.reason:
                self._settle(waiting, receipt.refused(receipt.reason, receipt.detail))
            elif later := waiting.ended_by:
                # Also in mid-ruling, so that no restart finds the entry waiting and its close done.
                ended = f"{later} ended it before it was entered"
                self._settle(waiting, receipt.refused(SignalRefusal.SUPERSEDED, ended))

    def _settle(self, waiting: Waiting, receipt: Receipt) -> None:
        waiting.receipt = receipt
        if waiting in self._waiting:
            self._waiting.remove(waiting)
        self._inbox.settle(receipt)
        for tell in self.on_settled:
            tell(receipt)

    def _ended_by(self, signal: OutsideSignal) -> list[str]:
        return [key for key, setup in self._held.items() if signal.ends_setup(setup)]

    def _take_back(self, signal: OutsideSignal, name: str) -> None:
        """Mark the entries that a signal ends before they are entered."""
        every = *self._waiting, *self._ruling.values()
        for each in [each for each in every if each.signal.symbol == signal.symbol]:
            # A bot makes its entry whatever follows, so the ruling on it is still due.
            side = None if each.receipt.gate else each.signal.side
            if each.signal.strategy == signal.strategy and side and signal.ends(side):
                each.ended_by = each.ended_by or name

    def _best_few(self, ready: Sequence[Waiting], book: RuleBook) -> list[Waiting]:
        """The best entry of each free symbol, as far as the rulings under way leave room."""

        def score(waiting: Waiting) -> int:
            own = waiting.signal.score
            return book.signals.strategies[waiting.signal.strategy].score if own is None else own

        busy = {each.signal.symbol for each in self._waiting if each.busy and not each.receipt.gate}
        best: dict[str, Waiting] = {}
        for waiting in sorted(ready, key=score, reverse=True):
            if not (waiting.signal.symbol in busy or waiting.receipt.gate):
                best.setdefault(waiting.signal.symbol, waiting)
        return list(best.values())[: max(0, book.limits.max_rulings_per_cycle - len(busy))]

    def _is_closing(self, waiting: Waiting) -> bool:
        return any(key in self._held for key in waiting.ends)

    def _is_making_room(self, time: int) -> bool:
        """Whether a close is under way that entries wait for. One that drags on holds up none."""
        recent = (each for each in self._waiting if time - each.receipt.received < _CLOSES_WITHIN)
        return any(map(self._is_closing, recent))

    async def _await_closes(self, since: int) -> None:
        """Wait for closes that may come along with the entries of `since`, and for their end."""
        for _ in range((_TOGETHER + _CLOSES_WITHIN) // 50):
            now = self._world.clock.now()
            if now >= since + _TOGETHER and not self._is_making_room(now):
                return
            await asyncio.sleep(0.05)

    def _is_taken_back(self, setup: Setup) -> bool:
        return self._ruling[setup.id].ended_by is not None

    def _may_ask(self, book: RuleBook, setup: Setup) -> bool:
        """One moment's signals get two rounds of rulings: the first to come, then the best."""
        if setup.gate:  # Its bot waits for an answer.
            return True
        came = self._ruling[setup.id].receipt.received
        together = sum(abs(came - other) <= _TOGETHER for other in self._asked)
        if may := together < 2 * book.limits.max_rulings_per_cycle:
            self._asked.append(came)
        return may

    def _deadline(self, book: RuleBook, setup: Setup) -> int:
        waiting = self._ruling[setup.id]
        strategy = book.signals.strategies[waiting.signal.strategy]
        return waiting.receipt.time + strategy.max_age_seconds * SECOND

    def _check_fresh(self, waiting: Waiting, book: RuleBook, time: int) -> None:
        name, due = waiting.signal.strategy, waiting.receipt.time
        if (strategy := book.signals.strategies.get(name)) is None:
            raise unknown_strategy(name)
        if self.at_closes:
            due = waiting.receipt.received + -waiting.receipt.received % self._timeframe
        check_age(strategy, time - due)

    @property
    def _timeframe(self) -> int:
        return self._world.market.timeframe

    def _has_moved_on(self, close: int) -> bool:
        return not self.at_closes and self._world.clock.now() >= close + self._timeframe

    async def _look_up(self, waiting: Waiting, book: RuleBook, close: int) -> _SetupsAt:
        """Fetch a signal's facts and price. Raises SignalRefusedError or ExchangeError."""
        market, named = self._world.market, waiting.signal.symbol
        strategy = book.signals.strategies[waiting.signal.strategy]
        if gate := waiting.receipt.gate:  # Whatever a reload has changed since.
            strategy = strategy.model_copy(update={"gate": gate, "counter_signal": False})
        # No order follows a bot's question, so the contract's unit does not matter.
        for symbol in (named, *(other_units(named) if gate else ())):
            if history := await market.load(symbol):
                facts = facts_at(history, book.playbooks, close, self._measured)
                signal, quote = replace(waiting.signal, symbol=symbol), await market.quote(symbol)
                return partial(signal_setups, signal, strategy, facts, (quote.bid + quote.ask) / 2)
        outside = f"{named} is not listed, or is in universe.deny"
        raise SignalRefusedError(SignalRefusal.OUTSIDE_UNIVERSE, outside)

    def _own_time(self) -> int:
        """A setup's id holds its time, so no two rulings may share one."""
        self._last_time = max(self._world.clock.now(), self._last_time + 1)
        return self._last_time

    def _claimed(self, waiting: Waiting, setups: list[Setup]) -> list[Setup]:
        """Raises SignalRefusedError."""
        if twin := self._ruling.get(setups[0].id):
            same = f"signal {twin.receipt.number} asks for the same entry at the same time"
            raise SignalRefusedError(SignalRefusal.REPEAT, same)
        self._ruling |= {setup.id: waiting for setup in setups}
        return setups


def _rounds(setups: Sequence[Setup]) -> list[list[Setup]]:
    """Split setups into rounds of one a symbol, best first, so that each gets a ruling.

    A gated bot's is ruled on alone, as it takes no room from any other.
    """
    rounds: list[dict[str, Setup]] = []
    for setup in sorted((each for each in setups if not each.gate), key=rank):
        free = next((each for each in rounds if setup.symbol not in each), None)
        if free is None:
            rounds.append(free := {})
        free[setup.symbol] = setup
    return [list(each.values()) for each in rounds] + [[s] for s in setups if s.gate]


def _may_yet_fill(trade: Trade) -> bool:
    """Whether it is an entry that was given up, and that no close has been noted on."""
    return trade.provisional and not (trade.quantity or trade.closing)
