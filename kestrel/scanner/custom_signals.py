"""Where each custom playbook's signal appears, and its score, for many symbols at once."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kestrel.domain.facts import FactSource
from kestrel.domain.market import History
from kestrel.scanner.bars import Cut, Request, cut, read_columns
from kestrel.scanner.custom import CustomPlaybook
from kestrel.scanner.expressions.terms import Evaluator, deepest
from kestrel.scanner.indicators import snap
from kestrel.scanner.playbooks import Playbooks
from kestrel.scanner.signals import Signal

_BATCH_VALUES = 250_000
"""In one column. It bounds the memory that long histories take."""


def custom_signals(
    firsts: Mapping[History, int], playbooks: Playbooks, facts: FactSource | None
) -> dict[History, list[Signal]]:
    """The signals that are new in each history from its row in `firsts` on."""
    found: dict[History, list[Signal]] = {}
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
                requests.append(Request(cuts, {n: bars + back for n, back in reads[span].items()}))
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
) -> Iterator[tuple[History, Signal]]:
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
                    Signal(name, playbook, side, rows[kept], scores[at, places[kept]]),
                )
