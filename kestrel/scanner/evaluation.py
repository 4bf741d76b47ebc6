"""Works out terms for many symbols at once. Each symbol is a row, which ends at its newest bar."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from kestrel.domain.facts import FactSource
from kestrel.domain.market import Candles, Floats, History, Times
from kestrel.scanner.custom import COLUMNS, FEATURES
from kestrel.scanner.expressions.terms import BAR_NUMBER, TIME, Term
from kestrel.scanner.features import FeatureColumns, concatenated, inputs_of, measure
from kestrel.scanner.playbooks import Playbooks

_BATCH_VALUES = 100_000
"""In one column. It bounds the memory that long histories take."""
_PLAIN = (*COLUMNS, TIME.name)
_SPARE, _SPARE_OF_A_COLUMN = 3, 250
_FEWEST_MEASURED = 32
"""The features of a few candles cost as much as those of one, and spare a second measuring."""


@dataclass(frozen=True, slots=True)
class Scope:
    """What an expression can read besides its own symbol's candles."""

    playbooks: Playbooks
    universe: Sequence[History]
    facts: FactSource | None = None
    history_of: Callable[[str], History | None] | None = None
    """For symbols outside the universe."""

    def history(self, symbol: str) -> History | None:
        if self.history_of:
            return self.history_of(symbol)
        return next((each for each in self.universe if each.symbol == symbol), None)

    def batches(self, histories: Iterable[History], since: int) -> Iterator["Batch"]:
        """The histories, in groups that are small enough to be worked out from `since` on."""
        group: list[History] = []
        longest = 0
        for history in histories:
            group.append(history)
            longest = max(longest, len(history.candles) - history.candles.closed_by(since))
            if len(group) * longest >= _BATCH_VALUES:
                yield Batch(self, tuple(group))
                group, longest = [], 0
        if group:
            yield Batch(self, tuple(group))


@dataclass(frozen=True, slots=True)
class Batch:
    """Some symbols, and all that has been worked out for them."""

    scope: Scope
    histories: tuple[History, ...]
    _made: dict[tuple[int, tuple[History, ...]], "Evaluator"] = field(default_factory=dict)

    def on(self, span: int, histories: tuple[History, ...] | None = None) -> "Evaluator":
        """The evaluator for bars of `span`, of the batch's own symbols by default."""
        key = span, self.histories if histories is None else histories
        if key not in self._made:
            self._made[key] = Evaluator(self, *key)
        return self._made[key]


class Evaluator:
    def __init__(self, batch: Batch, span: int, histories: tuple[History, ...]) -> None:
        self._batch, self._scope, self._span, self._histories = batch, batch.scope, span, histories
        self._bars = [history.bars(span) for history in histories]
        self._known: dict[Term, Floats] = {}

    def count_after(self, time: int) -> int:
        """How many bars it takes to hold every symbol's that closed after `time`."""
        return max((len(bars) - bars.closed_by(time) for bars in self._bars), default=0)

    def closes(self, bars: int) -> Times:
        """When each of the last `bars` bars closed. Before a symbol's first, it is 0."""
        return np.nan_to_num(self.last(TIME, bars) + self._span).astype(np.int64)

    def last(self, term: Term, bars: int) -> Floats:
        """The term's value at each of the last `bars` bars."""
        if term.value is not None:
            return np.full((len(self._bars), bars), term.value)
        if term not in self._known or self._known[term].shape[1] < bars:
            # A column or a TA-Lib function is dear, and often wanted again for a few bars more.
            spare = _SPARE_OF_A_COLUMN if term.name in _PLAIN else _SPARE * bool(term.settling)
            self._known[term] = self._work_out(term, bars + spare)
        return self._known[term][:, -bars:]

    def at(self, term: Term, times: Times) -> Floats:
        """The term as it was known at `times`, which has a row for each symbol or one for all."""
        oldest = int(times.min(where=times > 0, initial=2**62))
        values = self.last(term, self.count_after(oldest) + 1)
        times = np.broadcast_to(times, (len(self._bars), times.shape[1]))
        return self._table(map(_latest, self._bars, values, times), times.shape[1])

    def _work_out(self, term: Term, bars: int) -> Floats:
        if term.name is not None:
            return self._column(term, term.name, bars)
        if term.operation is not None:
            taken = bars + term.back + term.back_time // self._span
            inputs = [self.last(each, taken) for each in term.inputs]
            with np.errstate(all="ignore"):
                return term.operation(*inputs, *term.settings)[:, -bars:]
        (inner,), closes = term.inputs, self.closes(bars)
        if term.span:
            return self._batch.on(term.span, self._histories).at(inner, closes)
        times = np.unique(closes)
        others = self._scope.universe if term.ranked else [self._scope.history(term.symbol)]
        if not (histories := tuple(filter(None, others))):
            return np.full(closes.shape, np.nan)
        theirs = self._batch.on(self._span, histories).at(inner, times[None])
        places = times.searchsorted(closes)
        if term.symbol:
            return theirs[0][places]  # type: ignore[no-any-return]
        # Against the universe, so that a held symbol which has left it still has a rank.
        own = self.last(inner, bars)
        above = [(theirs[:, at] > row).sum(axis=0) for at, row in zip(places, own, strict=True)]
        return np.where(np.isnan(own), np.nan, 1.0 + np.array(above))

    def _column(self, term: Term, name: str, bars: int) -> Floats:
        if name in COLUMNS:
            return self._table((getattr(each, name)[-bars:] for each in self._bars), bars)
        if term.name == TIME.name:
            return self._table((each.time[-bars:] for each in self._bars), bars)
        if term.name == BAR_NUMBER.name:
            return self.last(TIME, bars) / self._span
        if name not in FEATURES:
            return self._fact(name, bars)
        timeframe = self._histories[0].candles.timeframe
        if self._span != timeframe:
            return self._batch.on(timeframe, self._histories).at(term, self.closes(bars))
        return self._feature(FEATURES[name], bars)

    def _fact(self, name: str, bars: int) -> Floats:
        facts, closes = self._scope.facts, self.closes(bars)
        rows = zip(self._histories, closes, strict=True)
        known = (facts.values(name, h.symbol, t[t > 0]) for h, t in rows) if facts else ()
        return self._table(known, bars)

    _measured: tuple[int, FeatureColumns, Times] | None = None

    def _feature(self, name: str, bars: int) -> Floats:
        """One of the scanner's features. They are dear, so all are measured together, and kept."""
        playbooks, wanted = self._scope.playbooks, max(bars, _FEWEST_MEASURED)
        if self._measured is None or self._measured[0] < bars:
            oldest, lengths = playbooks.warm_up(self._span) - 1, playbooks.indicators
            counts = [min(wanted, max(0, len(each) - oldest)) for each in self._bars]
            inputs = [
                inputs_of(history, range(len(history.candles))[-count:], playbooks)
                for history, count in zip(self._histories, counts, strict=True)
                if count
            ]
            if not inputs:
                return self._table((), bars)
            self._measured = wanted, measure(concatenated(inputs), lengths), np.cumsum(counts)
        wanted, features, ends = self._measured
        return self._table(np.split(getattr(features, name), ends[:-1]), wanted)

    def _table(self, rows: Iterable[Floats | Times], bars: int) -> Floats:
        table = np.full((len(self._bars), bars), np.nan)
        for at, row in enumerate(rows):
            table[at, bars - len(row) :] = row
        return table


def _latest(bars: Candles, values: Floats, times: Times) -> Floats:
    """The value of the bar that was last due at each time. `values` are of the newest bars."""
    if not len(bars):
        return np.empty(0)
    rows = bars.closed_by_each(times) - 1
    due = (rows >= 0) & (times - bars.time[rows] < 2 * bars.timeframe)
    return np.where(due, values[np.where(due, rows - len(bars), -1)], np.nan)
