"""Tells of each fill and exit. What a command books while the daemon is down is kept for it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from kestrel.domain.decision import Decision
from kestrel.domain.errors import JournalError
from kestrel.domain.trade import Trade
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.queries import decisions_of
from kestrel.reports.sentences import trade_news

UNTOLD = "alerts.untold"


class TradeNews(JournalListener):
    def __init__(self, database: Database, tell: Callable[[str], None]) -> None:
        self._database, self._tell = database, tell
        self._decided: dict[str, tuple[int | None, Decision]] = {}
        self._last_held: dict[str, Trade] = {}

    def on_entry_settled(self, decision: Decision, seq: int) -> None:
        self._decided[decision.id] = seq, decision

    def on_trade(self, before: Trade, after: Trade) -> None:
        key = after.decision_id
        if before.held:
            self._last_held[key] = before
        if after.state.final and (held := self._last_held.pop(key, None)):
            # Its last exit was booked while it settled.
            before = replace(
                before, exited_quantity=held.exited_quantity, exit_price=held.exit_price
            )
        if key not in self._decided and trade_news(before, after):
            # It was entered before this start. A damaged decision costs only its number.
            with suppress(JournalError):
                for found in decisions_of(self._database, [key]):
                    self._decided[key] = found
        for news in trade_news(before, after, *self._decided.get(key, ())):
            self._tell(news)
        if after.state.final:
            self._decided.pop(key, None)


def untold_news(database: Database) -> TradeNews:
    lines = (database.get_property(UNTOLD) or "").splitlines()

    def keep(news: str) -> None:
        lines.append(news)
        database.set_property(UNTOLD, "\n".join(lines))

    return TradeNews(database, keep)
