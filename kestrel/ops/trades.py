"""A home's trades, with their fills and costs. Money is in USDT, and is not rounded to cents."""

import csv
import io
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from kestrel.config.home import Home
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError
from kestrel.domain.fields import plain
from kestrel.domain.text import as_text, spreadsheet_bytes
from kestrel.domain.times import iso
from kestrel.domain.trade import Trade, TradeState
from kestrel.journal.database import read_journal
from kestrel.journal.queries import filled_trades
from kestrel.scorecard.account import trade_r

COLUMNS = (
    "seq", "id", "symbol", "side", "playbook", "state", "opened", "quantity", "entry_price",
    "closed", "exited_quantity", "exit_price", "exit", "gross", "fees", "funding", "net", "r",
    "stop", "target",
)  # fmt: skip
_TEXTS = ("symbol", "playbook")


def read_trades(
    home: Home, since: int = 0, *, last: int | None = None, skip: int = 0
) -> list[dict[str, Any]]:
    """Those closed from `since` on, oldest first, then the open ones.

    `last` and `skip` count back from the end.
    """
    if not (home.state.is_dir() or (home.root / "config").is_dir()):
        raise InputError(f"{home.root.absolute()} is not a Kestrel home: name one with --home")
    with read_journal(home.journal) as database:
        return [_row(*found) for found in filled_trades(database, since, last, skip)]


def trades_csv(rows: Iterable[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(row | {name: as_text(row[name]) for name in _TEXTS} for row in rows)
    return spreadsheet_bytes(text.getvalue())


def _row(seq: int | None, decision: Decision, trade: Trade) -> dict[str, Any]:
    plan, closed = trade.plan, trade.state is TradeState.CLOSED
    return {
        "seq": seq,
        "id": trade.id,
        "symbol": plan.symbol,
        "side": plan.side,
        "playbook": decision.setup.playbook,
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
        "stop": _number(trade.stop),
        "target": _number(plan.target),
    }


def _number(number: Decimal, places: int = 12) -> str:
    return f"{plain(Decimal(f'{number:z.{places}f}')):f}"
