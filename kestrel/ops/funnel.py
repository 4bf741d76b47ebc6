"""What became of a day's setups."""

from collections import Counter
from typing import Any

from sqlmodel import col, func, select

from kestrel.domain.ruling import Outcome
from kestrel.domain.times import DAY, iso
from kestrel.journal.database import Database
from kestrel.journal.queries import decision_field
from kestrel.journal.tables import DecisionRow


def funnel(database: Database, since: int, until: int | None = None) -> dict[str, Any]:
    """Setups are blocked or asked, and those asked are refused or traded. A day, by default.

    An approval is no new setup: where it traded, its escalation counts as that trade.
    """
    outcome, limit, model, approves = map(
        decision_field, ("outcome", "limit", "advice.model", "approves")
    )
    keys = outcome, limit, model.is_not(None), approves.is_not(None)
    period = col(DecisionRow.time) >= since, col(DecisionRow.time) < (until or since + DAY)
    rows = select(*keys).add_columns(func.count()).where(*period, outcome.is_not(None))
    blocked, asked, let_go = Counter[str](), Counter[str](), 0
    for ended, by_limit, was_asked, is_approval, count in database.read(rows.group_by(*keys)):
        if is_approval:
            let_go += count * (ended == Outcome.APPROVED)
        else:
            (asked if was_asked else blocked)[by_limit or ended] += count
    total = asked.total()
    let_go = min(let_go, asked[Outcome.ESCALATED])
    asked[Outcome.ESCALATED] -= let_go
    traded = asked.pop(Outcome.APPROVED, 0) + let_go
    return {
        "day": iso(since)[:10],
        "setups": blocked.total() + total,
        "blocked": _commonest_first(blocked),
        "asked": total,
        "refused": _commonest_first(asked),
        "traded": traded,
    }


def funnel_text(counts: dict[str, Any]) -> str:
    def part(name: str) -> str:
        causes = ", ".join(f"{count} {cause}" for cause, count in counts[name].items())
        return f"{sum(counts[name].values())} {name}" + (f" ({causes})" if causes else "")

    setups = f"{counts['setups']} setup{'s' * (counts['setups'] != 1)}"
    stages = part("blocked"), f"{counts['asked']} asked", part("refused")
    return f"{setups}: {', '.join(stages)}, {counts['traded']} traded"


def _commonest_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted((+counts).items(), key=lambda item: (-item[1], item[0])))
