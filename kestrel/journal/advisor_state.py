"""What the advisor keeps in the journal: each day's spending, served names and audit waivers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import insert
from sqlmodel import col, select

from kestrel.domain.ruling import Usage
from kestrel.domain.times import DAY
from kestrel.journal.database import Database
from kestrel.journal.tables import ShadowSpendingRow, SpendingRow, WaiverRow
from kestrel.system.clock import wall_time


@dataclass(frozen=True, slots=True)
class DailySpending:
    """Shared by every process of a home: a booking reads and writes under one lock."""

    database: Database
    shadow: str | None = None
    """Whose it is. None is the live advisor, with its learner."""

    def spent(self, day: int) -> Usage:
        table, key = self._place(day)
        rows = self.database.read(select(col(table.body)).filter_by(**key))
        return rows[0].body if rows else Usage()

    def book(self, period: int, usage: Usage, fits: Callable[[Usage], bool]) -> bool:
        table, key = self._place(period)
        with self.database.transaction() as connection:
            row = select(col(table.body)).filter_by(**key)
            total = (connection.execute(row).scalar() or Usage()) + usage
            if booked := fits(total):
                connection.execute(insert(table).prefix_with("OR REPLACE"), key | {"body": total})
        return booked

    def _place(self, day: int) -> tuple[type[SpendingRow | ShadowSpendingRow], dict[str, Any]]:
        if self.shadow is None:
            return SpendingRow, {"day": day}
        return ShadowSpendingRow, {"shadow": self.shadow, "day": day}


def spent_today(database: Database) -> Usage:
    """What models cost today, by the machine's day, as the bill counts it."""
    return DailySpending(database).spent(wall_time() // DAY)


def served_names(database: Database, model: str) -> list[str]:
    names: list[str] = json.loads(database.get_property(f"served:{model}") or "[]")
    return names


def keep_served_names(database: Database, model: str, names: list[str]) -> None:
    """Committed with the decision that follows."""
    key = f"served:{model}"
    database.set_property(key, json.dumps(names))


def record_waiver(database: Database, time: int, rules_hash: str, reason: str) -> None:
    with database.transaction() as connection:
        row = {"time": time, "rules_hash": rules_hash, "reason": reason}
        connection.execute(insert(WaiverRow).prefix_with("OR REPLACE"), row)


def waivers(database: Database) -> list[tuple[int, str, str]]:
    """Time, rule book and reason, oldest first."""
    rows = select(WaiverRow.time, WaiverRow.rules_hash, WaiverRow.reason)
    return [tuple(row) for row in database.read(rows.order_by(col(WaiverRow.time)))]
