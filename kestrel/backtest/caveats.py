"""Where a backtest's result flatters, and what it lacked, as figures and as sentences."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kestrel.advisor.settings import AdvisorSettings
from kestrel.backtest.simulation import Halt, Simulation
from kestrel.domain.market import History
from kestrel.domain.ruling import Cause
from kestrel.domain.text import counted
from kestrel.domain.times import DAY, HOUR, iso, parse_span

_WHY = {
    Cause.BUDGET: "--max-calls was reached",
    Cause.NOT_FROZEN: "their answers were not frozen",
    Cause.UNREACHABLE: "the model could not be reached",
}

_LONGEST_FUNDING_INTERVAL = 8 * HOUR
_NAMED = 3


def partial_funding(histories: Iterable[History], since: int, until: int) -> dict[str, float]:
    """The percentage of its period that each symbol's funding covers, where over a day lacks."""
    shares = {}
    for history in histories:
        settled, candles = history.funding.time, history.candles
        if not len(settled) or not len(candles):
            continue
        first, last = max(since, candles.time.item(0)), min(until, candles.time.item(-1))
        gaps = np.diff([first, *settled[(settled > first) & (settled < last)], last])
        lacking = int(gaps[gaps > _LONGEST_FUNDING_INTERVAL + HOUR].sum())
        if lacking > DAY:
            shares[history.symbol] = round(100 * (1 - lacking / (last - first)), 1)
    return shares


def caveats(
    summary: Mapping[str, Any], advisor: AdvisorSettings, simulation: Simulation
) -> Iterator[str]:
    symbols, paid = counted(len(summary["symbols"]), "symbol"), advisor.provider != "rubric"
    if simulation.alone:
        yield "Run alone: no advisor, threshold, flinch or account limit. The daemon has them."
    for name, time in simulation.late.items():
        yield (
            f"{name} cannot fire before {iso(time)}, as its indicators need the candles up to "
            "then. Add earlier data to test it sooner."
        )
    if missing := summary["missing_artefacts"]:
        yield (
            f"Incomplete, with {counted(len(missing), 'frozen answer')} missing. A missing ruling "
            "counts as advisor_failed, and all that follows may differ from a full run."
        )
    if summary["stable"] and paid:
        yield "Stable mode: each ruling is a single sample, so there was no quorum."
    elif summary["stable"]:
        yield "Stable mode changes nothing for the rubric: one sample, and no quorum."
    if paid and advisor.knowledge_cutoff is None:
        yield (
            "The model may have been trained on this period, which would flatter it. Set "
            "advisor.knowledge_cutoff to see the later results apart."
        )
    if unfunded := len(summary["without_funding"]):
        yield f"Funding counts as zero for {unfunded} of {symbols}, as no funding file was found."
    if parse_span(summary["timeframe"]) > HOUR:
        yield (
            f"Candles of {summary['timeframe']} hold no hour. The rubric's hourly facts are taken "
            "on them, and the hourly ATR of `stop_atr` and `trail` is an estimate."
        )
    if partial := summary["partial_funding"]:
        shares = [f"{symbol} {int(share)}%" for symbol, share in partial.items()]
        yield (
            f"Funding covers only part of the period for {len(partial)} of {symbols} "
            f"({_some(shares)}), and counts as zero for the rest of it."
        )
    if nominal := summary["without_contract"]:
        yield (
            f"Any size can be traded in {len(nominal)} of {symbols}, which flatters a small "
            "account. `kestrel data fetch` saves the exchange's lots and minimums in contracts.csv."
        )
    for name, shadow in summary["shadows"].items():
        for cause, count in shadow["causes"].items():
            if cause in _WHY:
                yield (
                    f"The shadow {name} is scored without {counted(count, 'setup')}, as "
                    f"{_WHY[cause]}. Another run asks only for the answers that are missing."
                )


def halted(halts: Sequence[Halt]) -> Iterator[str]:
    if lifted := [iso(halt.time)[:10] for halt in halts if halt.lifted]:
        yield f"The drawdown limit paused entries {counted(len(lifted), 'time')} ({_some(lifted)})."
    if halts and not halts[-1].lifted:
        hint = "" if lifted else " To go on after a halt, try --resume-after 24h."
        yield (
            f"Entries stopped on {iso(halts[-1].time)[:10]}, at a {halts[-1].reason}, as the "
            f"daemon's would have.{hint}"
        )


def _some(names: Sequence[str]) -> str:
    more = f"; {len(names) - _NAMED} more in summary.json" if names[_NAMED:] else ""
    return "; ".join(names[:_NAMED]) + more
