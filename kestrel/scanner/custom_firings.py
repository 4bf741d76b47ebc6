"""Where each custom playbook fires, and its score: on its own bars, for many symbols at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kestrel.domain.facts import FactSource
from kestrel.domain.market import Floats, History, Times
from kestrel.scanner.built_in import Firing
from kestrel.scanner.custom import COLUMNS, FEATURES, CustomPlaybook
from kestrel.scanner.expressions.terms import Evaluator, deepest
from kestrel.scanner.features import concatenated, measure, read_inputs, rsi, snap
from kestrel.scanner.playbooks import Playbooks

_JOINS = {"high": np.maximum, "low": np.minimum, "volume": np.add}
_BATCH_VALUES = 250_000
"""In one column. It bounds the memory that long histories take."""


@dataclass(frozen=True, slots=True)
class Cut:
    """One symbol's closed bars: the rows of each one's first and last candle."""

    history: History
    span: int
    firsts: Times
    lasts: Times
    fresh: int
    """How many of them, at the end, are to be scanned."""

    def column(self, name: str, bars: int) -> Floats:
        values: Floats = getattr(self.history.candles, name)
        firsts, lasts = self.firsts[-bars:], self.lasts[-bars:]
        if name == "close" or self.span == self.history.candles.timeframe:
            return values[lasts]
        if name == "open":
            return values[firsts]
        joined: Floats = _JOINS[name].reduceat(values[: lasts[-1] + 1], firsts)
        return joined

    def closes(self, bars: int) -> Times:
        candles = self.history.candles
        return candles.time[self.lasts[-bars:]] + candles.timeframe


def cut(history: History, span: int, first: int, before: int) -> Cut | None:
    """The bars that close from the row `first` on, and `before` more. None if none closes."""
    candles = history.candles
    step, count = candles.timeframe, len(candles)
    if span == step:
        rows = np.arange(max(0, first - before), count)
        return Cut(history, span, rows, rows, count - first)
    unfinished = (candles.time.item(-1) + step) % span != 0
    if unfinished and candles.time.item(first) // span == candles.time.item(-1) // span:
        return None
    start = max(0, first + 1 - (before + 1) * (span // step))
    bucket = candles.time[start:] // span
    edges = np.concatenate(([True], bucket[1:] != bucket[:-1], [not unfinished])).nonzero()[0]
    edges += start
    lasts = edges[1:] - 1
    return Cut(history, span, edges[:-1], lasts, len(lasts) - int(lasts.searchsorted(first)))


@dataclass(frozen=True, slots=True)
class BarsWanted:
    """The bars of one length, and how many of them are wanted of each name."""

    cuts: Sequence[Cut]
    bars: Mapping[str, int]


def read_columns(
    requests: Sequence[BarsWanted], playbooks: Playbooks, facts: FactSource | None
) -> Iterator[dict[str, Floats]]:
    features = _FeatureTable(requests, playbooks)
    for request in requests:
        columns, cuts = {}, request.cuts
        for name, bars in request.bars.items():
            rows: Iterable[Floats] = ()
            if name in COLUMNS:
                rows = (each.column(name, bars) for each in cuts)
            elif name in FEATURES:
                rows = (features.column(FEATURES[name], each, bars) for each in cuts)
            elif facts is not None:
                rows = (facts.values(name, c.history.symbol, c.closes(bars)) for c in cuts)
            columns[name] = table = np.full((len(cuts), bars), np.nan)
            for at, row in enumerate(rows):
                table[at, bars - len(row) :] = row
        yield columns


class _FeatureTable:
    """The scanner's features are dear, so each symbol's are measured once for all timeframes."""

    def __init__(self, requests: Sequence[BarsWanted], playbooks: Playbooks) -> None:
        wanted: dict[History, list[Times]] = {}
        for request in requests:
            if bars := max((n for name, n in request.bars.items() if name in FEATURES), default=0):
                for each in request.cuts:
                    wanted.setdefault(each.history, []).append(each.lasts[-bars:])
        self._rows: dict[History, tuple[int, Times]] = {}
        inputs, offset, lengths = [], 0, playbooks.indicators
        for history, parts in wanted.items():
            oldest = playbooks.warm_up(history.candles.timeframe) - 1
            rows = parts[0] if len(parts) == 1 else np.unique(np.concatenate(parts))
            rows = rows[rows.searchsorted(oldest) :]
            self._rows[history] = offset, rows
            offset += len(rows)
            start = rows.item(0) - oldest
            recent = history.since_row(start)
            strength = rsi(recent.candles.close, lengths.rsi_bars)
            inputs.append(read_inputs(recent, rows - start, strength, lengths))
        self._features = measure(concatenated(inputs), lengths) if inputs else None

    def column(self, name: str, each: Cut, bars: int) -> Floats:
        """Less the bars from before the scanner's warm-up."""
        offset, rows = self._rows[each.history]
        lasts = each.lasts[-bars:]
        values: Floats = getattr(self._features, name)
        return values[offset + rows.searchsorted(lasts[lasts.searchsorted(rows[0]) :])]


def custom_firings(
    firsts: Mapping[History, int], playbooks: Playbooks, facts: FactSource | None
) -> dict[History, list[Firing]]:
    """The signals that are new in each history from its row in `firsts` on."""
    found: dict[History, list[Firing]] = {}
    if not (firsts and playbooks.active):
        return found
    timeframe = next(iter(firsts)).candles.timeframe
    by_span: dict[int, dict[str, CustomPlaybook]] = {}
    for name, playbook in playbooks.active.items():
        by_span.setdefault(playbook.span(timeframe), {})[name] = playbook
    reads = {span: deepest(p.reads for p in own.values()) for span, own in by_span.items()}
    before = {span: max(reads[span].values()) + playbooks.quiet_bars for span in by_span}
    for batch in _batches(firsts, max(before.values())):
        requests = []
        for span in by_span:
            if cuts := [c for h in batch if (c := cut(h, span, firsts[h], before[span]))]:
                bars = max(each.fresh for each in cuts) + playbooks.quiet_bars
                requests.append(
                    BarsWanted(cuts, {n: bars + back for n, back in reads[span].items()})
                )
        for request, columns in zip(
            requests, read_columns(requests, playbooks, facts), strict=True
        ):
            evaluator = Evaluator(columns, len(request.cuts))
            for name, playbook in by_span[request.cuts[0].span].items():
                for history, signal in _signals(name, playbook, request.cuts, evaluator, playbooks):
                    found.setdefault(history, []).append(signal)
    return found


def _batches(firsts: Mapping[History, int], before: int) -> Iterator[list[History]]:
    batch: list[History] = []
    longest = 0
    for history, first in firsts.items():
        batch.append(history)
        longest = max(longest, len(history.candles) - first + before)
        if len(batch) * longest >= _BATCH_VALUES:
            yield batch
            batch, longest = [], 0
    if batch:
        yield batch


def _signals(
    name: str,
    playbook: CustomPlaybook,
    cuts: Sequence[Cut],
    evaluator: Evaluator,
    playbooks: Playbooks,
) -> Iterator[tuple[History, Firing]]:
    quiet, bars = playbooks.quiet_bars, max(each.fresh for each in cuts)
    timeframe = cuts[0].history.candles.timeframe
    oldest = playbooks.history_of(playbook, timeframe) - 1
    new = {}
    for side, terms in playbook.terms.items():
        holds = evaluator.last(terms.signal, bars + quiet) == 1
        so_far = holds.cumsum(axis=1)
        lately = so_far[:, quiet - 1 : -1] - so_far[:, :bars] + holds[:, :bars]
        new[side] = holds[:, quiet:] & (lately == 0)
    for side, terms in playbook.terms.items():
        # A bar that says both long and short says nothing.
        fires = new[side] & ~new[side.opposite] if side.opposite in new else new[side]
        if not fires.any():
            continue
        scores = evaluator.last(terms.score, bars)
        fires &= np.isfinite(scores)
        scores = snap(np.clip(scores, 0, 100), 0)
        fires &= scores >= playbooks.min_score
        for at in fires.any(axis=1).nonzero()[0].tolist():
            each, candles = cuts[at], cuts[at].history.candles
            places = fires[at, -each.fresh :].nonzero()[0] - each.fresh
            rows = each.lasts[places]
            # A bar whose last candle is missing has no close at which to trade.
            kept = (rows >= oldest) & ((candles.time[rows] + timeframe) % each.span == 0)
            if kept.any():
                yield (
                    each.history,
                    Firing(name, playbook, side, rows[kept], scores[at, places[kept]]),
                )
