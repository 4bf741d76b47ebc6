"""Reads a journal into a scorecard. Safe beside a running daemon."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from kestrel.config.home import Home
from kestrel.config.settings import Settings, load_blocks
from kestrel.domain.engine_state import Performance
from kestrel.domain.errors import InputError
from kestrel.engine.learning import read_library
from kestrel.journal import queries
from kestrel.journal.database import Database, read_journal
from kestrel.journal.lessons import JournalLessons
from kestrel.journal.results import answers_since
from kestrel.reports.scores import closed_figures, read_scores
from kestrel.scorecard.account import ClosedTrade, Curve
from kestrel.scorecard.scorecard import Cutoffs, Scorecard, Trading, score
from kestrel.scorecard.scored import ScoredResult

REPLAY_JOURNAL, REPLAY_CANDLES = "replay.db", "candles.npz"


def journal_in(folder: Path) -> Path:
    """The journal of a home, or else of a replay's folder."""
    for path in (Home(folder).journal, folder / REPLAY_JOURNAL):
        if path.is_file():
            return path
    if (folder / "summary.json").is_file():
        raise InputError(f"{folder} has no {REPLAY_JOURNAL}: run that replay again, to write one.")
    raise InputError(
        f"{folder.absolute()} has no journal: name the home of a `kestrel run`, or the --out "
        "folder of a `kestrel replay`. A demo keeps none."
    )


def cutoffs_of(settings: Settings) -> Cutoffs:
    shadows = {name: shadow.unread_from for name, shadow in settings.shadows.items()}
    return Cutoffs(settings.advisor.unread_from, shadows)


def home_scorecard(home: Home, since: int = 0) -> tuple[Scorecard, list[str]]:
    """With a caveat where the settings cannot be read, which must not keep a report from anyone."""
    try:
        cutoffs = cutoffs_of(load_blocks(home, {"advisor", "shadows"}))
    except InputError as error:
        caveat = f"No knowledge cutoff is used, as the settings cannot be read: {error}"
        return scorecard_in(home.journal, since), [caveat]
    return scorecard_in(home.journal, since, cutoffs), []


def scorecard_of(
    database: Database,
    since: int = 0,
    cutoffs: Cutoffs | None = None,
    hours: Iterable[Performance] | None = None,
    alone: Trading | None = None,
) -> Scorecard:
    """Score the journal. `hours` spares reading what the caller has at hand."""
    points = chain(
        hours or queries.performance(database, since), [queries.engine_state(database).performance]
    )
    curve = Curve.of(point for point in points if point.time >= since)
    # A trade that closed in the period may have been decided before it.
    closed = closed_figures(database, since)
    rows = read_scores(database, min([since, *(decided for _, _, decided, *_ in closed)]))
    trades, rows = _closed(closed, rows), [row for row in rows if row.time >= since]
    studies = [study for study in JournalLessons(database).studies() if study.time >= since]
    answers = answers_since(database, since)
    return score(rows, curve, trades, read_library(database), studies, answers, cutoffs, alone)


def _closed(figures: Iterable[Sequence[Any]], rows: Iterable[ScoredResult]) -> list[ClosedTrade]:
    """A position that was found on the exchange has no setup, and so no playbook and no R."""
    setups, trades = {row.decision_id: row for row in rows}, []
    for key, symbol, decided, closed, why, *sums in figures:
        quantity, gross, fees, funding = map(float, sums)
        net, row = gross - fees - funding, setups.get(key)
        playbook, r = (row.playbook, net / (row.risk * quantity)) if row and quantity else ("", 0)
        trades.append(
            ClosedTrade(
                key,
                symbol,
                playbook or "none",
                decided,
                closed,
                why,
                round(net, 4),
                r,
                fees,
                funding,
            )
        )
    return trades


def scorecard_in(journal: Path, since: int = 0, cutoffs: Cutoffs | None = None) -> Scorecard:
    with read_journal(journal) as database:
        return scorecard_of(database, since, cutoffs)
