"""Sets each outside strategy's own results beside those that it had under the advisor."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from kestrel.domain.decision import Decision
from kestrel.domain.result import Result
from kestrel.domain.setup import Setup
from kestrel.domain.signal import OwnTrade
from kestrel.scorecard.account import ClosedTrade
from kestrel.signals.recorded import RecordedSignals

Figures = dict[str, float | None]


def compare_strategies(
    signals: RecordedSignals,
    decided: Iterable[tuple[Decision, Result | None]],
    trades: Iterable[ClosedTrade],
) -> dict[str, dict[str, Figures]]:
    """By strategy, the rows of its table."""
    results: defaultdict[str, list[tuple[Setup, float]]] = defaultdict(list)
    for decision, result in decided:
        if decision.setup.strategy and result:
            results[decision.setup.playbook].append((decision.setup, result.r))
    traded, compared = {trade.decision_id: trade for trade in trades}, {}
    for name in sorted({*results, *signals.file.own_trades}):
        own = [(setup, traded[setup.id]) for setup, _ in results[name] if setup.id in traded]
        profit = sum(trade.net for _, trade in own)
        compared[name] = _own_rows(signals, name, set(traded)) | {
            "every_signal": _in_r(results[name], None),
            "advised": _in_r([(setup, trade.r) for setup, trade in own], profit),
        }
    return compared


def _own_rows(signals: RecordedSignals, name: str, traded: set[str]) -> dict[str, Figures]:
    """The export's own rows for the trades that opened in the replay's period."""
    if (trades := signals.file.own_trades.get(name)) is None:
        return {}
    kept: list[OwnTrade] = []
    dropped: list[OwnTrade] = []
    for receipt in signals.in_period():
        if (signal := receipt.signal) and signal.strategy == name and signal.side and signal.id:
            (dropped if traded.isdisjoint(receipt.setups) else kept).append(trades[signal.id])
    groups = {
        "own_backtest": kept + dropped,
        "own_backtest_traded": kept,
        "own_backtest_not_traded": dropped,
    }
    return {
        row: _figures([trade.gain for trade in group], (), sum(trade.profit for trade in group))
        for row, group in groups.items()
    }


def _in_r(results: Sequence[tuple[Setup, float]], profit: float | None) -> Figures:
    gains = [r * float(abs(setup.stop / setup.entry - 1)) for setup, r in results]
    return _figures(gains, [r for _, r in results], profit)


def _figures(gains: Sequence[float], rs: Sequence[float], profit: float | None) -> Figures:
    """A gain is a share of the position, so without leverage, after fees and funding."""
    return {
        "trades": len(gains),
        "win_rate_pct": round(100 * fmean(gain > 0 for gain in gains), 1) if gains else None,
        "mean_return_pct": round(100 * fmean(gains), 3) + 0.0 if gains else None,
        "mean_r": round(fmean(rs), 3) + 0.0 if rs else None,
        "profit": None if profit is None else round(profit, 2) + 0.0,
    }
