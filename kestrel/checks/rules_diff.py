"""What an edited rule book would have changed in a home's journal, and what cannot be known."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from kestrel.config.home import Home
from kestrel.domain.errors import InputError
from kestrel.domain.ruling import Outcome
from kestrel.domain.trade import Tally, TradeState
from kestrel.journal import queries
from kestrel.journal.database import Database, read_journal
from kestrel.rules.book import RuleBook, edits
from kestrel.rules.rejudge import Change, Review, rejudge

# These act before a ruling or across cycles, so stored rulings cannot show all that they do.
_BEFORE_THE_RULING = {
    "playbooks": "The playbooks differ: other setups would have been found. Use `kestrel replay`.",
    "rubric": "The rubric differs: the advisor might have ruled otherwise. Use `kestrel replay`.",
    "risk_lexicon": "The lexicon differs: only the published reason of each ruling is read again, "
    "though the quorum might have chosen another sample's.",
    "limits": "The limits differ: they are applied again only to setups that passed both gates.",
}


@dataclass(frozen=True)
class RulesDiff:
    edits: list[str]
    """Against the book of the last stored ruling."""
    rulings: int
    changes: list[Change]
    never_asked: dict[str, int]
    unknowns: list[str]


def diff_rules(home: Home, book: RuleBook, since: int = 0) -> RulesDiff:
    if not home.journal.is_file():
        raise InputError(
            f"There is no journal at {home.journal}, so no ruling to compare: "
            "give the --home of a daemon that has run"
        )
    with read_journal(home.journal) as database:
        losses_at = _losing_streaks(database)
        review = rejudge(book, queries.decisions(database, since), losses_at)
        last = queries.rule_book(database, review.last_hash or "") or book
    never_asked = dict(sorted(review.never_asked.items(), key=lambda item: (-item[1], item[0])))
    unknowns = [*_about_the_setups(review), *_about_the_books(review, last, book)]
    return RulesDiff(
        edits(last, book), review.rulings.total(), review.changes, never_asked, unknowns
    )


def _losing_streaks(database: Database) -> Callable[[int], int]:
    trades = sorted(queries.trades(database, TradeState.CLOSED), key=lambda t: t.closed or 0)
    times = [trade.closed or 0 for trade in trades]
    streaks = [tally.losing_streak for tally in accumulate(trades, Tally.after, initial=Tally())]
    return lambda time: streaks[bisect_right(times, time)]


def _about_the_setups(review: Review) -> Iterator[str]:
    if review.never_asked:
        counts = ", ".join(f"{name} {n}" for name, n in review.never_asked.most_common())
        yield f"Setups that were never asked about have no ruling to judge: {counts}."
    if review.now_within_reach:
        yield (
            f"{review.now_within_reach} of those that were out of reach would now go to the "
            "advisor, and its rulings would move the streak."
        )
    courses = [change.after for change in review.changes]
    if unsized := sum(c.outcome is Outcome.APPROVED and c.plan is None for c in courses):
        yield (
            f"{unsized} would now pass both gates, but a refusal stores no quote or account: "
            "their size is unknown, and a limit might still block them."
        )
    yield (
        "Each setup is judged on the account as it really was. What other trades would have done "
        "to equity, positions, cooldowns and the losing streak is not followed, nor is profit."
    )


def _about_the_books(review: Review, last: RuleBook, book: RuleBook) -> Iterator[str]:
    for name, warning in _BEFORE_THE_RULING.items():
        if getattr(last, name) != getattr(book, name):
            yield warning
    if earlier := review.rulings.total() - review.rulings[review.last_hash or ""]:
        yield (
            f"{earlier} of the rulings were made under earlier rule books, so a change may come "
            "from an earlier edit. --since leaves them out."
        )
