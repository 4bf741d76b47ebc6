"""Where a backtest's result flatters, and what it lacked, as figures and as sentences."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kestrel.advisor.settings import AdvisorSettings
from kestrel.backtest.simulation import Halt
from kestrel.domain.decision import Decision
from kestrel.domain.fills import is_liquidated
from kestrel.domain.market import Candles, History, to_decimal
from kestrel.domain.ruling import Cause
from kestrel.domain.setup import Side
from kestrel.domain.text import counted
from kestrel.domain.times import DAY, HOUR, iso, parse_span
from kestrel.domain.trade import ZERO, Exit, Trade
from kestrel.scorecard.account import Curve, Pnl

_WHY = {
    Cause.BUDGET: "--max-calls was reached",
    Cause.NOT_FROZEN: "their answers were not frozen",
    Cause.UNREACHABLE: "the model could not be reached",
}

_STRESS = 0.5
"""How far from its price to its candle's worst a stop-loss fills, under stress."""
_LONGEST_FUNDING_INTERVAL = 8 * HOUR
_NAMED = 3


@dataclass(frozen=True, slots=True)
class UntilHalt:
    """What the daemon would have had: no entry after the halt, and open trades seen out."""

    time: str
    trades: int
    net_profit: float
    return_pct: float

    def sentence(self) -> str:
        return (
            f"But the daemon would have stopped at the first drawdown halt, on {self.time[:10]}, "
            f"with {self.return_pct:+z.1f}% over {counted(self.trades, 'trade')}."
        )


@dataclass(frozen=True, slots=True)
class Crossing:
    seq: int | None
    closed: str
    symbol: str
    side: Side
    move_pct: float
    """From the entry to the worst price of the trade's last candle."""


@dataclass(frozen=True, slots=True)
class Stress:
    """The result under worse fills, with the same trades and sizes."""

    stops: int
    net_profit: float
    return_pct: float
    crossed_liquidation: Sequence[Crossing]

    def sentences(self) -> Iterator[str]:
        if self.stops:
            yield (
                "A stop-loss fills at its price here, however violent the candle. Under stress, "
                f"with {counted(self.stops, 'stop')} filled halfway to the candle's worst price "
                f"or liquidated, the same trades return {self.return_pct:+z.1f}%."
            )
        if crossed := self.crossed_liquidation:
            named = (f"{c.symbol} on {c.closed[:10]}, {c.move_pct:+.0f}%" for c in crossed)
            yield (
                f"The candle crossed the liquidation price in {counted(len(crossed), 'trade')} "
                f"({_some(list(named))})."
            )


def until_halt(halts: Sequence[Halt], trades: Iterable[Trade], net: Curve) -> UntilHalt | None:
    """`net` has the model's cost taken off."""
    if not halts:
        return None
    time = halts[0].time
    before = [trade for trade in trades if trade.decided < time]
    row = min(int(net.time.searchsorted(time)), len(net.time) - 1)
    # A replay has no transfers, so only that cost parts its balance from its equity.
    bill = net.balance.item(row) - net.equity.item(row)
    profit = float(sum((trade.net for trade in before), ZERO)) - bill
    share = 100 * profit / net.balance.item(0)
    return UntilHalt(iso(time), len(before), round(profit, 2) + 0.0, round(share, 2) + 0.0)


def stress(
    trades: Iterable[tuple[int | None, Decision, Trade]],
    histories: Iterable[History],
    account: Pnl,
) -> Stress:
    candles = {history.symbol: history.candles for history in histories}
    stops, extra, crossed = 0, 0.0, []
    for seq, _, trade in trades:
        if trade.exit not in (Exit.STOP, Exit.LIQUIDATION) or trade.closed is None:
            continue
        if trade.moves and trade.moves[-1].time == trade.closed:
            continue  # A stop-loss that was moved past the price closes at that price.
        plan, entry = trade.plan, float(trade.entry_price)
        held = float(trade.quantity - sum(move.quantity or 0 for move in trade.moves))
        filled, worst = _last_candle(trade, candles[plan.symbol], trade.closed)
        stressed, stops = filled + (worst - filled) * _STRESS, stops + 1
        if is_liquidated(plan, trade.entry_price, to_decimal(worst)):
            move = round(100 * (worst / entry - 1), 1)
            crossed.append(Crossing(seq, iso(trade.closed), plan.symbol, plan.side, move))
            stressed = entry * (1 - plan.side.sign / plan.leverage)
        if trade.exit is Exit.STOP:
            extra += (filled - stressed) * plan.side.sign * held
    profit = float(account.net_profit) - extra
    share = account.return_pct - 100 * extra / (float(account.starting_equity) or np.inf)
    return Stress(stops, round(profit, 2) + 0.0, round(share, 2) + 0.0, crossed)


def _last_candle(trade: Trade, candles: Candles, closed: int) -> tuple[float, float]:
    """The price at which the trade's stop-loss filled, and that candle's worst price."""
    row, stop = candles.closed_by(closed) - 1, float(trade.stop)
    if trade.plan.side is Side.LONG:
        return min(stop, candles.open.item(row)), candles.low.item(row)
    return max(stop, candles.open.item(row)), candles.high.item(row)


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


def data_caveats(summary: Mapping[str, Any]) -> Iterator[str]:
    symbols = counted(len(summary["symbols"]), "symbol")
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


def _some(names: Sequence[str]) -> str:
    more = f"; {len(names) - _NAMED} more in summary.json" if names[_NAMED:] else ""
    return "; ".join(names[:_NAMED]) + more


def caveats(summary: dict[str, Any], advisor: AdvisorSettings) -> list[str]:
    said, paid = [], advisor.provider != "rubric"
    if missing := summary["missing_artefacts"]:
        said.append(
            f"Incomplete, with {counted(len(missing), 'frozen answer')} missing. A missing ruling "
            "counts as advisor_failed, and all that follows may differ from a full run."
        )
    if summary["stable"] and paid:
        said.append("Stable mode: each ruling is a single sample, so there was no quorum.")
    elif summary["stable"]:
        said.append("Stable mode changes nothing for the rubric: one sample, and no quorum.")
    if paid and advisor.knowledge_cutoff is None:
        said.append(
            "The model may have been trained on this period, which would flatter it. Set "
            "advisor.knowledge_cutoff to see the later results apart."
        )
    if halts := summary["halts"]:
        days = ", ".join(halt["time"][:10] for halt in halts)
        said.append(
            f"The drawdown limit halted entries {counted(len(halts), 'time')} ({days}). Replay "
            "lifts a halt at the next UTC day; the daemon would have waited for its operator."
        )
    if unfunded := summary["without_funding"]:
        said.append(
            f"Funding counts as zero for {len(unfunded)} of "
            f"{counted(len(summary['symbols']), 'symbol')}, as no funding file was found."
        )
    return [*said, *data_caveats(summary)]


def late_playbooks(first_closes: Mapping[str, int]) -> list[str]:
    return [
        f"{name} cannot fire before {iso(time)}, as its indicators need the candles up to then. "
        "Add earlier data to test it sooner."
        for name, time in first_closes.items()
    ]


def shadow_caveats(shadows: Mapping[str, Any]) -> Sequence[str]:
    """`shadows` is as the summary has it."""
    return [
        f"The shadow {name} is scored without {counted(count, 'setup')}, as {_WHY[cause]}. "
        "Another run asks only for the answers that are missing."
        for name, shadow in shadows.items()
        for cause, count in shadow["causes"].items()
        if cause in _WHY
    ]
