"""Decisions and trades as the operator reads them, in the log, in alerts and in `status`."""

from decimal import Decimal

from kestrel.domain.decision import Decision
from kestrel.domain.trade import Trade, TradeState


def amount(number: Decimal) -> str:
    """To eight significant digits, with no exponent."""
    return f"{Decimal(f'{number:.8g}').normalize():f}"


def decision_text(decision: Decision) -> str:
    setup, advice = decision.setup, decision.advice
    text = f"{setup.symbol} {setup.side} {setup.playbook}, score {setup.score}: {decision.outcome}"
    if why := decision.limit or (advice and advice.cause):
        text += f" ({why})"
    if advice and (ruling := advice.ruling):
        action = " to ".join(filter(None, (ruling.action, decision.switch_to)))
        text += f". {action} {ruling.score_delta:+d} at {ruling.confidence:.2f}: {ruling.reason}"
    if advice and advice.detail:
        text += f" [{advice.detail}]"
    return text


def trade_news(before: Trade, after: Trade) -> list[str]:
    """What changed that is worth a message. A trade can fill and close between two looks."""
    plan, news = after.plan, []
    name = f"{plan.symbol} {plan.side}"
    if after.state is TradeState.REJECTED:
        return [f"No entry in {name}: {after.detail}"]
    if after.quantity > before.quantity:
        part = f" of {amount(plan.quantity)}" if after.quantity < plan.quantity else ""
        news.append(
            f"Filled {name}: {amount(after.quantity)}{part} at {amount(after.entry_price)}, "
            f"stop {amount(plan.stop)}, target {amount(plan.target)}."
        )
    if after.state is TradeState.CLOSED:
        news.append(
            f"Closed {name} ({after.exit}) at {amount(after.exit_price)}: "
            f"{after.net:+.2f} USDT after costs."
        )
    elif after.exited_quantity > before.exited_quantity:
        news.append(f"Reduced {name} at {amount(after.exit_price)}: {amount(after.held)} is left.")
    return news
