"""Where each custom playbook fires, with its score and its prices, for many symbols at once."""

from collections.abc import Iterator, Mapping

import numpy as np

from kestrel.domain.market import History
from kestrel.scanner.built_in import Firing
from kestrel.scanner.custom import CustomPlaybook
from kestrel.scanner.evaluation import Batch, Scope
from kestrel.scanner.features import snap


def custom_firings(
    firsts: Mapping[History, int], scope: Scope, since: int
) -> dict[History, list[Firing]]:
    """The signals that are new in each history from `since`, and its row in `firsts`, on."""
    found: dict[History, list[Firing]] = {}
    for batch in scope.batches(firsts if scope.playbooks.active else (), since):
        timeframe = batch.histories[0].candles.timeframe
        newest = max(history.candles.time.item(-1) for history in batch.histories) + timeframe
        for name, playbook in scope.playbooks.active.items():
            if newest - newest % playbook.span(timeframe) >= since:
                for history, firing in _firings(name, playbook, batch, firsts, since):
                    found.setdefault(history, []).append(firing)
    return found


def _firings(
    name: str, playbook: CustomPlaybook, batch: Batch, firsts: Mapping[History, int], since: int
) -> Iterator[tuple[History, Firing]]:
    playbooks, timeframe = batch.scope.playbooks, batch.histories[0].candles.timeframe
    evaluator, quiet = batch.on(playbook.span(timeframe)), playbooks.quiet_bars_of(playbook)
    if not (bars := evaluator.count_after(since - 1)):
        return
    new = {}
    for side, terms in playbook.terms.items():
        holds = evaluator.last(terms["signal"], bars + quiet) == 1
        before = holds.cumsum(axis=1) - holds
        new[side] = holds[:, quiet:] & (before[:, quiet:] == before[:, :bars])
    for side, terms in playbook.terms.items():
        # A bar that says both long and short says nothing.
        fires = new[side] & ~new[side.opposite] if side.opposite in new else new[side]
        if not fires.any():
            continue
        if "exit" in terms:
            fires = fires & (evaluator.last(terms["exit"], bars) != 1)
        numbers = ("score", "stop", "target")
        values = {key: evaluator.last(terms[key], bars) for key in numbers if key in terms}
        fires = fires & np.isfinite(list(values.values())).all(axis=0)
        values["score"] = snap(np.clip(values["score"], 0, 100), 0)
        fires &= values["score"] >= playbooks.min_score
        closes = evaluator.closes(bars)
        for at in fires.any(axis=1).nonzero()[0].tolist():
            history, places = batch.histories[at], fires[at].nonzero()[0]
            times = closes[at, places]
            rows = history.candles.closed_by_each(times) - 1
            # A bar whose last candle is missing has no close at which to trade.
            kept = (rows >= firsts[history]) & (history.candles.time[rows] + timeframe == times)
            if kept.any():
                own = {key: table[at, places[kept]] for key, table in values.items()}
                yield history, Firing(name, playbook, side, rows[kept], own)
