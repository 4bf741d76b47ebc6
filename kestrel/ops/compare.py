"""Reads two runs for `kestrel compare`. Each is a replay's folder or a home, and is not changed."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kestrel.journal.database import read_journal
from kestrel.ops.report import journal_in, scorecard_of
from kestrel.scorecard.pairing import Pairing, pair
from kestrel.scorecard.scorecard import Scorecard

_SHOWN = (
    *("since", "until", "models", "setups", "decisions", "trades", "wins", "net_profit"),
    *("return_pct", "max_drawdown_pct", "model_calls", "model_cost"),
)


@dataclass(frozen=True, slots=True)
class Compared:
    sides: dict[str, dict[str, Any]]
    """Under `a` and `b`, each run's own figures."""
    pairing: Pairing

    def as_json(self) -> dict[str, Any]:
        pairing = self.pairing
        return {
            "headline": pairing.headline,
            **self.sides,
            "shared_setups": pairing.shared_setups,
            "agreement": pairing.agreement,
            "comparisons": {
                name: {key: asdict(line.estimate) for key, line in comparison.lines.items()}
                for name, comparison in pairing.comparisons.items()
            },
        }


def compare(a: Path, b: Path, since: int = 0) -> Compared:
    journals = journal_in(a), journal_in(b)
    one, two = (_read(journal, since) for journal in journals)
    return Compared({"a": _figures(a, one), "b": _figures(b, two)}, pair(one, two))


def _read(journal: Path, since: int) -> Scorecard:
    with read_journal(journal) as database:
        return scorecard_of(database, since)


def _figures(folder: Path, card: Scorecard) -> dict[str, Any]:
    figures = card.as_json()
    return {"folder": str(folder)} | {key: figures[key] for key in _SHOWN}
