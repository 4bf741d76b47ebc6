"""Escalated setups that wait for the operator. Each takes one answer, also across a restart."""

from sqlmodel import col, select

from kestrel.domain.decision import Decision
from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Setup
from kestrel.journal.database import Database
from kestrel.journal.queries import decision_field, stored_property
from kestrel.journal.tables import DecisionRow, PropertyRow, SignalRow


def unanswered(database: Database, since: int) -> list[tuple[int, Decision]]:
    """Oldest first."""
    rows = select(DecisionRow.seq, col(DecisionRow.body)).where(
        DecisionRow.time >= since, decision_field("outcome") == Outcome.ESCALATED
    )
    found = database.read(rows.order_by(col(DecisionRow.time), col(DecisionRow.seq)))
    return [(seq, decision) for seq, decision in found if not answer_to(database, seq)]


def answer_to(database: Database, seq: int) -> str | None:
    return stored_property(database, _key(seq))


def stage_answer(database: Database, seq: int, answer: str) -> None:
    database.stage(PropertyRow, _key(seq), key=_key(seq), value=answer)


def ended_by_signal(database: Database, setup: Setup) -> bool:
    """Whether its strategy has closed or reversed it since."""
    if setup.strategy is None:
        return False
    rows = select(col(SignalRow.body)).where(
        SignalRow.strategy == setup.strategy, SignalRow.symbol == setup.symbol
    )
    for (receipt,) in database.stream(rows.order_by(col(SignalRow.number).desc())):
        if setup.id in receipt.setups:
            break
        if receipt.signal and receipt.signal.ends_setup(setup):
            return True
    return False


def _key(seq: int) -> str:
    return f"escalation:{seq}"
