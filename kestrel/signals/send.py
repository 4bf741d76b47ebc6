"""Sends a signal to a home, and lists what became of those that it was sent."""

import asyncio
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from loguru import logger

from kestrel.commands.give import give_command
from kestrel.config.home import Home
from kestrel.config.rule_files import load_rule_book
from kestrel.domain.command import Command, CommandKind
from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.setup import Setup
from kestrel.domain.signal import (
    OutsideSignal,
    Receipt,
    SignalRefusal,
    SignalRefusedError,
    SignalStatus,
)
from kestrel.domain.text import one_line
from kestrel.domain.times import iso
from kestrel.journal.database import Database, read_journal
from kestrel.journal.live_trades import read_live_trades
from kestrel.journal.queries import decisions_of, last_rule_book
from kestrel.reports.daemon_status import running_status
from kestrel.rules.book import RuleBook
from kestrel.signals.admission import barred
from kestrel.signals.inbox import JournalSignals
from kestrel.signals.messages import read_signal
from kestrel.system.clock import wall_time
from kestrel.wiring.journal import write_journal


def send_signal(
    symbol: str,
    action: str,
    strategy: str,
    *,
    stop: float | Decimal | str | None = None,
    target: float | Decimal | str | None = None,
    score: int | None = None,
    id: str | None = None,
    time: datetime | str | None = None,
    home: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Do what `kestrel signal send` does, and return what it prints with --json.

    The signal is on disk by then, with the `status` waiting, or refused and a `reason`.
    Raises InputError for what is no signal at all, and another KestrelError if it was not stored.
    """
    fields = {"symbol": symbol, "action": action, "strategy": strategy, "time": time}
    fields |= {"stop": str(stop), "target": str(target), "score": str(score), "id": id}
    return receipt_fields(send(Home.find(None if home is None else Path(home)), fields, "python"))


def send(home: Home, fields: Mapping[str, Any], source: str) -> Receipt:
    try:
        signal = read_signal(fields)
    except SignalRefusedError as error:
        raise InputError(f"That is not a signal: {error}.") from None
    home.require()
    try:
        with (
            write_journal(home) as database,
            JournalSignals(database).storing(_book(home, database).signals.strategies) as store,
        ):
            return store(_stamped(home, signal, source))
    except JournalError as error:
        closed = _close_unstored(home, signal)
        raise JournalError(f"The signal was not stored: {error}. {closed}".strip()) from None


def held_setups(database: Database) -> list[Setup]:
    """The setups of the journal's open trades."""
    return [live.setup for live in read_live_trades(database) if live.setup]


def list_signals(home: Home, count: int) -> list[tuple[Receipt, list[dict[str, Any]]]]:
    """The newest, oldest first, each with the decisions that it led to."""
    home.require()
    with read_journal(home.journal) as database:
        receipts = JournalSignals(database).newest(count)
        return [(receipt, _decisions(database, receipt)) for receipt in receipts]


def receipt_fields(receipt: Receipt) -> dict[str, Any]:
    signal = receipt.signal
    return {
        "number": receipt.number,
        "received": iso(receipt.received),
        "source": receipt.source,
        "time": iso(receipt.time),
        "strategy": signal and signal.strategy,
        "symbol": signal and signal.symbol,
        "action": signal and signal.action.value,
        "id": signal and signal.id,
        "status": receipt.status.value,
        "reason": receipt.reason and receipt.reason.value,
        "detail": receipt.detail,
    }


def receipt_line(receipt: Receipt) -> str:
    signal = receipt.signal
    what = f"{signal.strategy} {signal.symbol} {signal.action}" if signal else "a message"
    why = f" ({receipt.reason}: {receipt.detail})" if receipt.reason else ""
    return one_line(f"{what}, by {receipt.source}: {receipt.status}{why}")


def log_receipt(receipt: Receipt) -> None:
    level = "WARNING" if receipt.status is SignalStatus.REFUSED else "INFO"
    logger.log(level, "Signal {}: {}", receipt.number, receipt_line(receipt))


def _stamped(home: Home, signal: OutsideSignal, source: str) -> Receipt:
    """The receipt as the daemon's intake would make it, by the daemon's status."""
    status = running_status(home)
    if status and status.last_close and not status.stopped:
        return Receipt(0, wall_time() + status.venue_ahead, source, signal)
    receipt = Receipt(0, wall_time(), source, signal, by_host_clock=True)
    return barred(receipt, SignalRefusal.SAFE_MODE) if status and status.safe_mode else receipt


def _close_unstored(home: Home, signal: OutsideSignal) -> str:
    """Close what the signal ends as `kestrel close` does, and return the answer."""
    with read_journal(home.journal) as database:
        if not any(map(signal.ends_setup, held_setups(database))):
            return ""
    closing = give_command(home, Command(CommandKind.CLOSE, "signal", symbol=signal.symbol))
    with ThreadPoolExecutor() as thread:  # The caller may be in an event loop of its own.
        return thread.submit(asyncio.run, closing).result().answer


def _decisions(database: Database, receipt: Receipt) -> list[dict[str, Any]]:
    return [
        {"seq": seq, "playbook": each.setup.playbook, "outcome": each.outcome, "limit": each.limit}
        for seq, each in decisions_of(database, receipt.setups)
    ]


def _book(home: Home, database: Database) -> RuleBook:
    """A mistake in the rule files leaves the last good ones in force, and must not stop a close."""
    try:
        return load_rule_book(home.rules)
    except InputError:
        if (book := last_rule_book(database)) is None:
            raise
        return book
