"""Reads a journal into a scorecard. Safe beside a running daemon."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from kestrel.config.home import Home
from kestrel.config.settings import Settings, load_blocks
from kestrel.domain.engine_state import Performance
from kestrel.domain.errors import InputError
from kestrel.engine.learning import read_library
from kestrel.journal import queries
from kestrel.journal.database import Database, read_journal
from kestrel.journal.lessons import JournalLessons
from kestrel.journal.results import answers_since
from kestrel.reports.scores import read_scores
from kestrel.scorecard.account import Curve
from kestrel.scorecard.scorecard import Cutoffs, Scorecard, Trading, score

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
    rows, trades = read_scores(database, since)
    studies = [study for study in JournalLessons(database).studies() if study.time >= since]
    answers, library = answers_since(database, since), read_library(database)
    unruled = queries.count_unruled(database, since)
    return score(rows, curve, trades, library, studies, answers, cutoffs, alone, unruled)


def scorecard_in(journal: Path, since: int = 0, cutoffs: Cutoffs | None = None) -> Scorecard:
    with read_journal(journal) as database:
        return scorecard_of(database, since, cutoffs)
