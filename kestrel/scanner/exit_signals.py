"""When each setup's exit condition first held. Positions and results both go by it."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from kestrel.domain.market import History
from kestrel.domain.setup import Formula, Setup
from kestrel.domain.times import HOUR
from kestrel.scanner.custom import COLUMNS, FEATURES, span_of, term_of
from kestrel.scanner.evaluation import Scope
from kestrel.scanner.expressions.terms import BAR_NUMBER, TIME, Term

SECOND_LOOK = HOUR
"""Closes this recent are worked out again, as a candle that they rest on may have come late."""
_OWN = {*COLUMNS, TIME.name, BAR_NUMBER.name, *FEATURES} - {"funding", "funding_pct"}


@dataclass(slots=True)
class _Seen:
    """The closes at which one condition held on one symbol, after `since` and up to `until`."""

    since: int
    until: int = 0
    closes: list[int] = field(default_factory=list)


class ExitSignals:
    def __init__(self, scope: Callable[[], Scope], acted_to: int = 0) -> None:
        """An earlier run has acted on the closes up to `acted_to`, with the universe of its day."""
        self._scope, self._oldest = scope, acted_to - SECOND_LOOK
        self._seen: dict[tuple[Formula | None, str], _Seen] = {}

    def first(self, setups: Iterable[Setup]) -> dict[str, int]:
        """By id, the first close at which each one's held. A recording's may be still to come."""
        if not (own := [setup for setup in setups if setup.exit_when]):
            return {}
        self._look(own, self._scope())
        found = {}
        for setup in own:
            seen = self._seen.get((setup.exit_when, setup.symbol))
            if seen and (at := bisect_right(seen.closes, setup.time)) < len(seen.closes):
                found[setup.id] = seen.closes[at]
        return found

    def _look(self, setups: Iterable[Setup], scope: Scope) -> None:
        """Work out the setups' conditions on the candles that are new."""
        due: dict[tuple[Formula, int], list[History]] = {}
        for setup in setups:
            if setup.exit_when and (history := scope.history(setup.symbol)):
                key, since = (setup.exit_when, setup.symbol), max(setup.time, self._oldest)
                seen = self._seen.get(key)
                if seen is None or not seen.since <= since <= seen.until + SECOND_LOOK:
                    seen = self._seen[key] = _Seen(since)
                newest = history.candles.time.item(-1) + history.candles.timeframe
                if newest > seen.until:
                    after = max(seen.since, seen.until - SECOND_LOOK)
                    due.setdefault((setup.exit_when, after), []).append(history)
                    seen.until = newest
        for (formula, after), histories in due.items():
            self._work_out(formula, histories, after, scope)

    def _work_out(self, formula: Formula, due: list[History], after: int, scope: Scope) -> None:
        span = span_of(formula.timeframe, due[0].candles.timeframe)
        if max(self._seen[formula, each.symbol].until for each in due) // span == after // span:
            return
        for batch in scope.batches(due, after):
            evaluator = batch.on(span)
            bars = max(1, evaluator.count_after(after))
            closes, holds = evaluator.closes(bars), evaluator.last(term_of(formula), bars) == 1
            for history, times, held in zip(batch.histories, closes, holds, strict=True):
                seen = self._seen[formula, history.symbol]
                seen.closes = sorted({*seen.closes, *times[held & (times > after)].tolist()})


def rests_on_own_candles(setup: Setup) -> bool:
    """Whether its exit condition can be judged before any other symbol's candles have come."""

    def own(term: Term) -> bool:
        others = term.ranked or term.symbol or (term.name is not None and term.name not in _OWN)
        return not others and all(map(own, term.inputs))

    return setup.exit_when is not None and own(term_of(setup.exit_when))
