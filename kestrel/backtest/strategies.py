"""Sets each outside strategy's own results beside those that it had under the advisor."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from kestrel.domain.setup import Setup
from kestrel.domain.signal import OwnTrade
from kestrel.journal.database import Database
from kestrel.journal.results import closed_trades, decided
from kestrel.scorecard.account import trade_r
from kestrel.scorecard.strategies import Strategies, StrategyFigures, StrategyRow
from kestrel.signals.recorded import RecordedSignals


def compare_strategies(signals: RecordedSignals, database: Database) -> Strategies:
    alone: defaultdict[str, list[tuple[Setup, float]]] = defaultdict(list)
    for decision, result in decided(database):
        if decision.setup.strategy and result:
            alone[decision.setup.playbook].append((decision.setup, result.r))
    advised: defaultdict[str, list[tuple[Setup, float]]] = defaultdict(list)
    profit: defaultdict[str, float] = defaultdict(float)
    for _, decision, trade in closed_trades(database):
        setup = decision.setup
        advised[setup.playbook].append((setup, float(trade_r(setup, trade))))
        profit[setup.playbook] += float(trade.net)
    compared = {}
    for name in sorted({*alone, *signals.file.own_trades}):
        traded = {setup.id for setup, _ in advised[name]}
        compared[name] = _own_rows(signals, name, traded) | {
            StrategyRow.EVERY_SIGNAL: _in_r(alone[name], None),
            StrategyRow.ADVISED: _in_r(advised[name], profit[name]),
        }
    return compared


def _own_rows(
    signals: RecordedSignals, name: str, traded: set[str]
) -> dict[StrategyRow, StrategyFigures]:
    """The export's own rows for the trades that opened in the replay's period."""
    if (trades := signals.file.own_trades.get(name)) is None:
        return {}
    kept: list[OwnTrade] = []
    dropped: list[OwnTrade] = []
    for receipt in signals.in_period():
        if (signal := receipt.signal) and signal.strategy == name and signal.side and signal.id:
            (dropped if traded.isdisjoint(receipt.setups) else kept).append(trades[signal.id])
    groups = {
        StrategyRow.OWN: kept + dropped,
        StrategyRow.OWN_TRADED: kept,
        StrategyRow.OWN_NOT_TRADED: dropped,
    }
    return {
        row: _figures([trade.gain for trade in group], (), sum(trade.profit for trade in group))
        for row, group in groups.items()
    }


def _in_r(results: Sequence[tuple[Setup, float]], profit: float | None) -> StrategyFigures:
    gains = [r * float(abs(setup.stop / setup.entry - 1)) for setup, r in results]
    return _figures(gains, [r for _, r in results], profit)


def _figures(gains: Sequence[float], rs: Sequence[float], profit: float | None) -> StrategyFigures:
    return StrategyFigures(
        trades=len(gains),
        win_rate_pct=round(100 * fmean(gain > 0 for gain in gains), 1) if gains else None,
        mean_return_pct=round(100 * fmean(gains), 3) + 0.0 if gains else None,
        mean_r=round(fmean(rs), 3) + 0.0 if rs else None,
        profit=None if profit is None else round(profit, 2) + 0.0,
    )
