"""What waits for the operator's approval."""

from typing import Any

from kestrel.config.home import Home
from kestrel.domain.decision import Decision
from kestrel.domain.market import price_text
from kestrel.domain.ruling import Cause
from kestrel.domain.text import one_line, shortened
from kestrel.domain.times import iso
from kestrel.journal.database import Database, read_journal
from kestrel.journal.escalations import unanswered
from kestrel.ops.daemon_status import DaemonStatus, read_daemon_status
from kestrel.system.clock import wall_time


def read_waiting(home: Home) -> list[dict[str, Any]]:
    with read_journal(home.journal) as database:
        return waiting(database, read_daemon_status(home))


def waiting(database: Database, status: DaemonStatus | None) -> list[dict[str, Any]]:
    """Oldest first. The time limit is the daemon's, which may have it from its environment."""
    if status is None or not (within := status.approve_within):
        return []
    rows = unanswered(database, wall_time() + status.venue_ahead - within)
    return [escalation(seq, decision, within) for seq, decision in rows]


def escalation(seq: int, decision: Decision, within: int) -> dict[str, Any]:
    setup, advice = decision.setup, decision.advice
    assert advice is not None
    news = [f"{note.source}: {note.text}" for note in decision.notes if note.alarming]
    if advice.cause is Cause.ALARMING_NEWS:
        news += [f"{item.source}: {item.title}" for item in decision.headlines]
    return {
        "seq": seq,
        "time": iso(setup.time),
        "expires": iso(setup.time + within),
        "symbol": setup.symbol,
        "side": setup.side,
        "playbook": setup.playbook,
        "score": setup.score,
        "cause": advice.cause,
        "reason": advice.ruling and advice.ruling.reason,
        "entry": price_text(setup.entry, decision.instrument),
        "stop": price_text(setup.stop, decision.instrument),
        "target": price_text(setup.target, decision.instrument),
        "news": news,
    }


def escalation_text(escalated: dict[str, Any]) -> str:
    """On one line, with outside text cut short."""
    news = "".join(f" [{shortened(item, 200)}]" for item in escalated["news"][:3])
    plan = (
        "Decision {seq}: {symbol} {side} was escalated ({cause}), and waits until {expires}. "
        "Entry near {entry}, stop-loss {stop}, take-profit {target}."
    ).format(**escalated)
    return one_line(f"{plan} The advisor said PROCEED: {shortened(escalated['reason'], 600)}{news}")
