"""A home's trades, with their fills and costs. Money is in USDT, and is not rounded to cents."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from kestrel.config.home import Home
from kestrel.domain.decision import Decision
from kestrel.domain.fields import plain
from kestrel.domain.setup import Side
from kestrel.domain.text import as_text, csv_bytes
from kestrel.domain.times import iso
from kestrel.domain.trade import ZERO, Trade, TradeFill, TradeState
from kestrel.journal.database import read_journal
from kestrel.journal.fills import fills_of, stored_exits
from kestrel.journal.queries import filled_trades
from kestrel.scorecard.account import trade_r

COLUMNS = (
    "seq", "id", "symbol", "side", "playbook", "state", "opened", "quantity", "entry_price",
    "closed", "exited_quantity", "exit_price", "exit", "gross", "fees", "funding", "net", "r",
    "stop", "target", "remark",
)  # fmt: skip
FILL_COLUMNS = (
    "time", "seq", "id", "symbol", "side", "playbook", "fill", "action", "quantity", "price",
    "value", "gross", "fees", "funding", "net", "remark",
)  # fmt: skip
_TEXTS = ("symbol", "playbook", "remark")


def read_trades(home: Home, since: int = 0) -> list[dict[str, Any]]:
    """The trades closed from `since` on, oldest first, then the open ones."""
    with read_journal(home.require().journal) as database:
        return [trade_row(*found) for found in filled_trades(database, since)]


def read_fills(home: Home, since: int = 0) -> list[dict[str, Any]]:
    """Each entry and each exit from `since` on, oldest first."""
    with read_journal(home.require().journal) as database:
        # In this order, no exit is read that its trade does not hold yet.
        exits, trades = stored_exits(database), filled_trades(database, since)
    rows = (
        row
        for seq, decision, trade in trades
        for row in _fill_rows(seq, decision, trade, fills_of(trade, exits.get(trade.id, ())), since)
    )
    return sorted(rows, key=lambda row: row["time"])


def trades_csv(rows: Iterable[dict[str, Any]], columns: Sequence[str] = COLUMNS) -> bytes:
    cells = ([as_text(row[n]) if n in _TEXTS else row[n] for n in columns] for row in rows)
    return csv_bytes(columns, cells)


def _names(seq: int | None, decision: Decision, trade: Trade) -> dict[str, Any]:
    return {
        "seq": seq,
        "id": trade.id,
        "symbol": trade.plan.symbol,
        "side": trade.plan.side,
        "playbook": decision.setup.playbook,
    }


def _fill_rows(
    seq: int | None, decision: Decision, trade: Trade, fills: Sequence[TradeFill], since: int
) -> Iterator[dict[str, Any]]:
    for number, fill in enumerate(fills):
        ends = trade.state is TradeState.CLOSED and number == len(fills) - 1
        funding = trade.funding if ends else ZERO
        if fill.time >= since:
            yield {
                "time": iso(fill.time),
                **_names(seq, decision, trade),
                "fill": trade.exit if ends else "partial" if number else "entry",
                "action": "buy" if (trade.plan.side is Side.LONG) == (number == 0) else "sell",
                "quantity": _number(fill.quantity),
                "price": _number(fill.price),
                "value": _number(fill.quantity * fill.price, 8),
                "gross": _number(fill.gross, 8),
                "fees": _number(fill.fee, 8),
                "funding": _number(funding, 8),
                "net": _number(fill.gross - fill.fee - funding, 8),
                "remark": trade.detail if ends else "",
            }


def trade_row(seq: int | None, decision: Decision, trade: Trade) -> dict[str, Any]:
    plan, closed = trade.plan, trade.state is TradeState.CLOSED
    return {
        **_names(seq, decision, trade),
        "state": trade.state,
        "opened": iso(trade.opened or trade.decided),
        "quantity": _number(trade.quantity),
        "entry_price": _number(trade.entry_price),
        "closed": iso(trade.closed) if trade.closed else None,
        "exited_quantity": _number(trade.exited_quantity),
        "exit_price": _number(trade.exit_price) if trade.exited_quantity else None,
        "exit": trade.exit if closed else None,
        **{name: _number(getattr(trade, name), 8) for name in ("gross", "fees", "funding", "net")},
        "r": f"{trade_r(decision.setup, trade):z.4f}" if closed and trade.quantity else None,
        "stop": _number(trade.placed_stop) if trade.placed_stop else "",
        "target": _number(plan.target) if plan.target else "",
        "remark": trade.detail,
    }


def _number(number: Decimal, places: int = 12) -> str:
    return f"{plain(Decimal(f'{number:z.{places}f}')):f}"
