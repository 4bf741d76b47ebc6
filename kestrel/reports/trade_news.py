"""Tells of each decision, fill and exit. News from while the daemon is down is kept for it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from loguru import logger

from kestrel.domain.decision import Decision
from kestrel.domain.errors import JournalError
from kestrel.domain.market import price_text
from kestrel.domain.text import amount, shortened
from kestrel.domain.trade import (
    AdjustmentCause,
    AdjustmentState,
    Trade,
    TradeState,
    latest_exit_price,
)
from kestrel.journal.database import Database
from kestrel.journal.journal import JournalListener
from kestrel.journal.queries import decisions_of

UNTOLD = "alerts.untold"


def decision_text(decision: Decision) -> str:
    setup, advice = decision.setup, decision.advice
    text = f"{setup.symbol} {setup.side} {setup.playbook}, score {setup.score}: {decision.outcome}"
    if why := decision.limit or (advice and advice.cause):
        text += f" ({why})"
    if setup.gate:
        text += f", gate: {setup.gate}"
    if advice and (ruling := advice.ruling):
        action = " to ".join(filter(None, (ruling.action, decision.switch_to)))
        text += f". {action} {ruling.score_delta:+d} at {ruling.confidence:.2f}: {ruling.reason}"
    if advice and advice.detail:
        text += f" [{advice.detail}]"
    return text


def trade_news(
    before: Trade, after: Trade, seq: int | None = None, decision: Decision | None = None
) -> list[str]:
    """What changed that is worth a message. A trade can fill and close between two looks."""
    plan, news = after.plan, list[str]()
    if before.state.final and after.state is before.state:
        return news  # A correction has an alert of its own.
    name = f"{plan.symbol} {plan.side}"
    number = f" Decision {seq}." if seq else ""
    terms = decision.instrument if decision else None
    entry = price_text(after.entry_price, terms)
    exit_ = price_text(latest_exit_price(before, after), terms)
    if after.state is TradeState.REJECTED:
        return [f"No entry in {name}: {after.detail}" + "." * bool(seq) + number]
    if after.quantity > before.quantity:
        part = f" of {amount(plan.quantity)}" if after.quantity < plan.quantity else ""
        news.append(
            f"Filled {name}: {amount(after.quantity)}{part} at {entry}, "
            f"planned stop-loss {amount(after.stop)}, take-profit {amount(plan.target)}."
            + number
            + (_grounds(decision) if decision and not before.quantity else "")
        )
    for move in after.moves:
        # An alarm has an alert of its own, and a trail would make one at every close.
        if move.state.settled and move not in before.moves and not move.alarm:
            if move.cause is AdjustmentCause.TRAIL:
                logger.info("{}: {}.", name, move.text)
            elif move.stop or move.state is not AdjustmentState.DONE:
                news.append(f"{name}: {move.text}.{number}")
    if after.state is TradeState.CLOSED:
        news.append(
            f"Closed {name} ({after.exit}) at {exit_}: "
            f"PnL {after.net:+.2f} USDT after costs.{number}"
        )
    elif after.held and after.exited_quantity > before.exited_quantity:
        news.append(f"Reduced {name} at {exit_}: {amount(after.held)} is left.{number}")
    return news


def _grounds(decision: Decision) -> str:
    """Why it was entered, and what doubt took away."""
    advice, verdict, text = decision.advice, decision.verdict, ""
    if decision.approves:
        text += f" The operator approved decision {decision.approves}."
    if verdict and ((flinch := verdict.flinch).stop_tighten_pct or flinch.position_scale < 1):
        text += (
            f" Flinch: {flinch.position_scale:.0%} of the size, and a stop-loss "
            f"{amount(flinch.stop_tighten_pct)}% closer, for {', '.join(flinch.risk_words)}."
        )
    if advice and advice.ruling:
        text += f" Reason: {shortened(advice.ruling.reason, 600)}"
    return text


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
