"""Tells of a hack, depeg or delisting of a held coin, and does what `on_alarm` says.

A note needs no model. A feed's item needs the reader's quorum to act, and without an answer it only
alerts. Each kind of alarm acts once on a position.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from math import inf

from kestrel.domain.context import Headline, NoteKind, Report, coin_of
from kestrel.domain.errors import ExchangeError
from kestrel.domain.market import to_decimal
from kestrel.domain.ports import Advisor, Broker, World
from kestrel.domain.ruling import Question
from kestrel.domain.text import amount, shortened
from kestrel.domain.times import MINUTE
from kestrel.domain.trade import (
    ZERO,
    Adjustment,
    AdjustmentCause,
    AdjustmentState,
    Trade,
    TradeState,
)
from kestrel.journal.journal import Journal
from kestrel.rules.book import RuleBook
from kestrel.rules.exits import OnAlarm, on_alarm_held, stop_on_tick

_ASK_AGAIN = 5 * MINUTE
_MOST_AT_ONCE = 20
_QUOTE_SECONDS = 2
_UNCONFIRMED = "unconfirmed "


@dataclass
class AlarmWatch:
    world: World
    advisor: Advisor[RuleBook]
    broker: Broker
    journal: Journal
    _read: dict[str, dict[Headline, tuple[Report, float]]] = field(default_factory=dict)
    """By trade: each item's report, and when the reader may be asked for it again."""
    _alerted: set[tuple[str, str]] = field(default_factory=set)
    """A broker stores no move until it knows the key's account, and is asked until it does."""

    async def check_notes(self, book: RuleBook) -> None:
        """Raise an alarm for each note since the decision. Earlier ones were weighed in it."""
        now = self.world.clock.now()
        for trade in self._open_trades():
            for note in self.world.notes.active(trade.plan.symbol, now):
                if note.alarming and note.received > trade.decided:
                    await self._raise(trade, book, note.kind, f"{note.source}: {note.text}")

    async def check_news(self, book: RuleBook) -> None:
        """Have new headlines read, all at once. That is slow, so run it beside `check_notes`."""
        now, trades = self.world.clock.now(), self._open_trades()
        self._read = {t.decision_id: self._read.get(t.decision_id, {}) for t in trades}
        due = [(trade, item) for trade in trades for item in self._due(trade, now)]
        answers = await asyncio.gather(*(self._ask(*each, book) for each in due)) if due else ()
        for (trade, item), answer in zip(due, answers, strict=True):
            self._read[trade.decision_id][item] = answer
        for trade in trades:
            for item, (report, _) in self._read[trade.decision_id].items():
                told = f"{item.source}: {item.title}"
                if coin_of(trade.plan.symbol) in report.alarms:
                    await self._raise(trade, book, f"{report.event}", told)
                elif not (
                    report.event or item.nominates is NoteKind.NEWS or _told(trade, item.nominates)
                ):
                    await self._raise(trade, book, _UNCONFIRMED + item.nominates, told)

    def _due(self, trade: Trade, now: int) -> list[Headline]:
        """The headlines to ask about, the unread ones first."""
        read = self._read[trade.decision_id]
        items = self.world.news.urgent(trade.plan.symbol, trade.decided, now)
        due = [item for item in items if item not in read or read[item][1] <= now]
        return sorted(due, key=lambda item: item in read)[:_MOST_AT_ONCE]

    def _open_trades(self) -> list[Trade]:
        return [trade for trade in self.journal.live_trades() if trade.state is TradeState.OPEN]

    def _as_now(self, trade: Trade) -> Trade | None:
        return next((t for t in self._open_trades() if t.decision_id == trade.decision_id), None)

    async def _ask(self, trade: Trade, item: Headline, book: RuleBook) -> tuple[Report, float]:
        """The item's report, which is empty where no model has read it, and when to ask again."""
        report, now = Report(), self.world.clock.now()
        if setup := self.journal.setup_of(trade):
            names = self.world.news.coin_names()
            asked = Question(
                replace(setup, time=now), headlines=(item,), coin_names=names, held=True
            )
            (report,) = (await self.advisor.rule(asked, book)).reports or (report,)
        return report, inf if report.event else now + _ASK_AGAIN

    async def _raise(self, meant: Trade, book: RuleBook, kind: str, report: str) -> None:
        if _told(meant, kind):
            return
        price = await self._price(meant)
        if (trade := self._as_now(meant)) is None or _told(trade, kind):
            return
        plan, setup, report = trade.plan, self.journal.setup_of(trade), shortened(report, 300)
        move = Adjustment(self.world.clock.now(), AdjustmentCause.ALARM, price or trade.entry_price)
        move = replace(move, detail=report, alarm=kind)
        playbook = setup.playbook if setup else None
        on_alarm = on_alarm_held(self.journal.exits_of(trade), book.exits, playbook)
        response, action = self._response(trade, move, on_alarm, priced=price is not None)
        if response:
            self.broker.adjust(trade, response)
        if (trade.decision_id, kind) in self._alerted:
            return
        self._alerted.add((trade.decision_id, kind))
        now_at = f"now at {amount(price)}" if price else "price unknown"
        self.world.alerts.event(
            f"Alarm ({kind}) on {plan.symbol}, which is held: {plan.side} {amount(trade.held)} "
            f"from {amount(trade.entry_price)}, {now_at}, stop-loss "
            f"{amount(trade.stop)}. {action} From {report}"
        )

    def _response(
        self, trade: Trade, move: Adjustment, on_alarm: OnAlarm, priced: bool
    ) -> tuple[Adjustment | None, str]:
        """The response to an alarm. One that must wait makes no move, and is raised again."""
        told = replace(move, state=AdjustmentState.DONE)
        by_hand = f"`kestrel close {trade.plan.symbol}` closes it."
        if move.alarm.startswith(_UNCONFIRMED):
            return told, f"No model has read it, so nothing is done: {by_hand}"
        if on_alarm is OnAlarm.CLOSE:
            return replace(told, size=ZERO), "It is being closed."
        if on_alarm is OnAlarm.TIGHTEN:
            terms = None
            with suppress(ExchangeError):
                terms = self.world.market.instrument(trade.plan.symbol)
            if terms is None or not priced:
                return None, "The stop-loss is tightened as soon as the exchange has been read."
            stop = stop_on_tick(trade, (move.price + trade.stop) / 2, terms)
            if trade.tightened_by(stop):
                return replace(move, stop=stop), f"The stop-loss moves to {amount(stop)}."
        return told, f"Nothing is done: {by_hand}"

    async def _price(self, trade: Trade) -> Decimal | None:
        """The live price, or else the last close, since an alarm does not wait."""
        market, symbol = self.world.market, trade.plan.symbol
        with suppress(ExchangeError, TimeoutError):
            async with asyncio.timeout(_QUOTE_SECONDS):
                return (await market.quote(symbol)).mark
        history = market.history(symbol)
        if history and (closed := history.candles.closed_by(self.world.clock.now())):
            return to_decimal(history.candles.close.item(closed - 1))
        return None


def _told(trade: Trade, kind: str) -> bool:
    return any(move.alarm == kind for move in trade.moves)
