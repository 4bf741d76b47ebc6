"""The operator's private digest, sent once a UTC day has ended by the exchange's clock.

The day that it reached is in the journal, so a restart neither repeats nor skips one.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from statistics import fmean

from kestrel.domain.decision import Decision
from kestrel.domain.ruling import Outcome, Usage
from kestrel.domain.times import DAY, iso
from kestrel.integrations.alerts import DaemonAlerts
from kestrel.journal import queries, results
from kestrel.journal.advisor_state import DailySpending
from kestrel.journal.database import Database
from kestrel.journal.journal import Journal
from kestrel.reports.views import funnel

_CURSOR = "digest_until"
_ESCALATIONS_NAMED = 10


class Digest:
    def __init__(self, journal: Journal, alerts: DaemonAlerts) -> None:
        self._alerts, self._journal = alerts, journal
        self._since = int(self._journal.database.get_property(_CURSOR) or 0)
        self._missed = 0

    def send_if_due(self, last_close: int, missed_closes: int) -> None:
        """Send the digest after the day's first cycle, which settles the day before."""
        database, today = self._journal.database, last_close // DAY * DAY
        if today <= self._since or database.due:
            return
        if self._since:
            lines = list(digest_lines(database, self._since, today))
            if missed := missed_closes - self._missed:
                lines.append(f"Closes missed: {missed}.")
            lines += [f"Still a fault: {message}" for message in self._alerts.faults.values()]
            self._alerts.event(*lines)
        self._since, self._missed = today, missed_closes
        database.set_property(_CURSOR, str(today))
        self._journal.save()


def digest_lines(database: Database, since: int, until: int) -> Iterator[str]:
    first, last = iso(since)[:10], iso(until - DAY)[:10]
    yield f"Digest for {first if first == last else f'{first} to {last}'} (UTC)"
    rows = takewhile(lambda row: row[1].setup.time < until, queries.decisions(database, since))
    decisions = [decision for _, decision in rows]
    yield f"{funnel(database, since, until).text}."
    closed = queries.trades_closed(database, since, until)
    won, net = sum(trade.net > 0 for trade in closed), sum(trade.net for trade in closed)
    yield f"Trades closed: {len(closed)}, {won} won, {net:+.2f} USDT after costs."
    now = queries.engine_state(database).performance
    yield f"Equity: {now.equity:.2f} USDT, {now.drawdown_pct:.1f}% under its peak."
    yield from _results(database, since, until)
    yield _model_use(database, decisions, since, until)
    yield from _escalations(decisions)


def _results(database: Database, since: int, until: int) -> Iterator[str]:
    """The mean result of each outcome, so that the operator sees what each no was worth."""
    groups: dict[str, list[float]] = {}
    recent = takewhile(lambda row: row[1].known > since, results.newest_results(database))
    for decision, result in recent:
        if decision.advice and result.known <= until:
            groups.setdefault(decision.outcome, []).append(result.r)
    means = (f"{len(rs)} {name} at {fmean(rs):+.2f} R" for name, rs in sorted(groups.items()))
    if groups:
        yield f"Results, traded or not, on average: {', '.join(means)}."


def _model_use(database: Database, decisions: Sequence[Decision], since: int, until: int) -> str:
    """The larger of two counts: the budget's has studies and audits, but the machine's days."""
    booked = sum(map(DailySpending(database).spent, range(since // DAY, until // DAY)), Usage())
    ruled = sum((d.advice.usage for d in decisions if d.advice), Usage())
    usage = max(booked, ruled, key=lambda usage: usage.calls)
    cost = f"cost {usage.cost:.4f}" if usage.cost or not usage.calls else "no prices set"
    return f"Model: {usage.calls} calls, {usage.tokens} tokens, {cost}."


def _escalations(decisions: Sequence[Decision]) -> Iterator[str]:
    """The escalations over the advisor's own doubt, which show how well it works."""
    escalated = [
        f"{decision.setup.symbol} {decision.setup.side} at {iso(decision.setup.time)} ({cause})"
        for decision in decisions
        if decision.outcome is Outcome.ESCALATED
        and (cause := decision.advice and decision.advice.cause)
        and not cause.alarming
    ]
    yield from (f"Escalated: {text}" for text in escalated[:_ESCALATIONS_NAMED])
    if len(escalated) > _ESCALATIONS_NAMED:
        yield f"Escalated: {len(escalated) - _ESCALATIONS_NAMED} more."
