"""Writes out what releases 0.1.0 and 0.2.0 left to be inferred, so that no reader has to.

A damaged row is left as it is. Nothing here may import Kestrel's models, whose defaults change.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from alembic import context, op
from sqlalchemy import Column, Integer, String, Text

revision = "0006"
down_revision = "0005"

_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
_EXITS: dict[str, Any] = {"break_even": None, "trail": None, "partials": []}
_VALUE = dict.fromkeys(("at_least", "at_most", "when", "says")) | {"veto": False}
_PLAN: dict[str, Any] = {"stop_atr": 2, "reward_ratio": 2, "counter_signal": False}
_PLAN |= dict.fromkeys(("stop", "stop_pct", "target", "target_pct", "max_holding_hours"))
_PLAN |= {"about": "", "roi": {}, "max_positions": None, "risk_per_trade_pct": None}
_CUSTOM = _PLAN | {"enabled": True, "params": {}, "facts": [], "score": "80"}
_STRATEGY = _PLAN | {"score": 80, "min_stop_pct": "0.1", "max_stop_pct": "15"}
_PLAYBOOK_AT = {9: "trend_pullback", 10: "breakout", 11: "exhaustion_reversal"}
"""Release 0.1.0 marked a lesson's playbook with a 1 at this place among its features."""
_OWN_HALT = re.compile(rb"^(?=(?:drawdown of [\d.]+%|no stop could be placed on \S+)$)", re.M)


def upgrade() -> None:
    _rewrite("rule_book", "1", _whole_book)
    _rewrite("decision", "json_extract(body, '$.open_interest_change_pct') NOT NULL", _named_fact)
    _rewrite("lesson", "json_extract(body, '$.playbook') IS NULL", _named_playbook)
    _rewrite("lesson_audit", "json_extract(body, '$.r') IS NULL", _with_result)
    op.create_table(
        "exit_fill",
        Column("trade_id", String, primary_key=True),
        Column("exited_quantity", String, primary_key=True),
        Column("body", Text, nullable=False),
    )
    op.create_table(
        "score",
        Column("decision_id", String, primary_key=True),
        Column("time", Integer, nullable=False),
        Column("body", String, nullable=False),
    )
    _run(
        "INSERT INTO exit_fill SELECT substr(key, 6, 23), substr(key, 30), value FROM property "
        "WHERE key LIKE 'exit:%'"
    )
    _run("DELETE FROM property WHERE key LIKE 'exit:%'")
    for _, body in _rows("trade", "json_extract(body, '$.exited_quantity') != '0'"):
        with suppress(*_DAMAGE):
            _add_missing_exit(json.loads(body))
    _mark_own_halts()
    _run(
        "UPDATE state SET memory = json_set(memory, '$.performance.halted_since', "
        "json_extract(memory, '$.performance.time')) WHERE CASE WHEN json_valid(memory) "
        "THEN json_extract(memory, '$.performance.drawdown_halted') END"
    )


def _run(statement: str, *values: object) -> Any:
    return op.get_bind().exec_driver_sql(statement, values)


def _rows(table: str, where: str) -> Iterator[tuple[int, str]]:
    wanted = f"CASE WHEN json_valid(body) THEN {where} END"
    yield from _run(f"SELECT rowid, body FROM {table} WHERE {wanted}").all()


def _rewrite(table: str, where: str, change: Callable[[Any], None]) -> None:
    for rowid, body in _rows(table, where):
        with suppress(*_DAMAGE):
            change(value := json.loads(body))
            _run(f"UPDATE {table} SET body = ? WHERE rowid = ?", json.dumps(value), rowid)


def _fill(block: dict[str, Any], **defaults: Any) -> None:
    for key, value in defaults.items():
        block.setdefault(key, value)


def _whole_book(book: Any) -> None:
    """Add the keys that were left out at their defaults. The book keeps its old hash."""
    rubric = book["rubric"]
    rubric.pop("masking", None)
    _fill(book, signals={}, exits={})
    _fill(book["limits"], resume_after_hours=None)
    _fill(book["risk_lexicon"], long_terms={}, headings=[])
    _fill(rubric, facts=[], playbooks={}, counter_signal={})
    _fill(book["exits"], **_EXITS, on_alarm="alert", playbooks={})
    for playbook in book["playbooks"].setdefault("custom", {}).values():
        _fill(playbook, **_CUSTOM, timeframe=None, long=None, short=None)
        _fill(playbook, let={}, exit_long=None, exit_short=None, quiet_bars=None)
    for strategy in book["signals"].setdefault("strategies", {}).values():
        _fill(strategy, **_STRATEGY, max_age_seconds=120, max_per_hour=120, gate=None)
    for exits in book["exits"]["playbooks"].values():
        _fill(exits, **_EXITS, on_alarm=None)
    for variant in (variants := (rubric["counter_signal"], *rubric["playbooks"].values())):
        _fill(variant, readings={}, without=[])
    for reading in (each for part in (rubric, *variants) for each in part["readings"].values()):
        _fill(reading, by="model", directional=False, optional=False)
        for value in reading["values"]:
            _fill(value, **_VALUE)
            value.pop("alarm", None)


def _named_fact(decision: Any) -> None:
    change = decision.pop("open_interest_change_pct")
    decision["facts"] = decision.get("facts") or {"open_interest": change}


def _named_playbook(lesson: Any) -> None:
    features = lesson["features"]
    lesson["playbook"] = next((name for at, name in _PLAYBOOK_AT.items() if features[at]), "")
    lesson["features"] = [value for at, value in enumerate(features) if at not in _PLAYBOOK_AT]


def _with_result(audit: Any) -> None:
    """Add its setup's result. One from another home has none here, and counted as 1 R."""
    found = _run("SELECT body FROM result WHERE decision_id = ?", audit["decision_id"]).scalar()
    audit["r"] = json.loads(found)["r"] if found else 1.0


def _add_missing_exit(trade: Any) -> None:
    """Store all that was closed with no record of its own as one exit."""
    key = "kst" + hashlib.sha256(trade["decision_id"].encode()).hexdigest()[:20]
    found = _run("SELECT body FROM exit_fill WHERE trade_id = ?", key).scalars()
    fills = [{name: Decimal(cell) for name, cell in json.loads(body).items()} for body in found]
    exited, price = Decimal(trade["exited_quantity"]), Decimal(trade["exit_price"])
    if (quantity := exited - sum(fill["quantity"] for fill in fills)) <= 0:
        return
    value = exited * price - sum(fill["quantity"] * fill["price"] for fill in fills)
    turnover = Decimal(trade["entry_price"]) * Decimal(trade["quantity"]) + exited * price
    partials = (
        m for m in trade.get("moves", ()) if Decimal(m["quantity"]) and m["state"] == "done"
    )
    fill = {
        "time": trade["closed"] or max((m["time"] for m in partials), default=trade["opened"]),
        "quantity": quantity,
        "price": value / quantity,
        "fee": Decimal(trade["fees"]) * value / turnover,
        "gross": Decimal(trade["gross"]) - sum(fill["gross"] for fill in fills),
    }
    row = key, str(exited), json.dumps(fill, default=str)
    _run("INSERT OR REPLACE INTO exit_fill VALUES (?, ?, ?)", *row)


def _mark_own_halts() -> None:
    """Release 0.1.0 told its own halts from the operator's by their words alone."""
    if folder := context.config.attributes["folder"]:
        with suppress(OSError):  # A halt that cannot be read halts all the same.
            halt = (path := folder / "halt").read_bytes()
            if _OWN_HALT.search(halt):
                path.write_bytes(_OWN_HALT.sub(b"kestrel\t", halt))
