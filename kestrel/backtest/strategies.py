"""Sets each outside strategy's own results beside those that it had under the advisor."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from kestrel.domain.decision import Decision
from kestrel.domain.result import Result
from kestrel.domain.ruling import Outcome
from kestrel.domain.setup import Setup
from kestrel.domain.signal import OwnTrade, Receipt
from kestrel.scorecard.account import ClosedTrade
from kestrel.signals.recorded import RecordedSignals

Figures = dict[str, float | None]
_Exported = Sequence[tuple[Receipt, OwnTrade]]


def compare_strategies(
    signals: RecordedSignals,
    decided: Iterable[tuple[Decision, Result | None]],
    trades: Iterable[ClosedTrade],
) -> dict[str, dict[str, Figures]]:
    """By strategy, the rows of its table."""
    results: defaultdict[str, list[tuple[Setup, float]]] = defaultdict(list)
    scales: dict[str, float] = {}
    for decision, result in decided:
        if decision.setup.strategy and result:
            results[decision.setup.playbook].append((decision.setup, result.r))
        if decision.setup.gate and decision.verdict and decision.outcome is Outcome.APPROVED:
            scales[decision.id] = float(decision.verdict.flinch.position_scale)
    exported: defaultdict[str, list[tuple[Receipt, OwnTrade]]] = defaultdict(list)
    for receipt in signals.in_period():
        if receipt.signal and receipt.signal.trade:
            exported[receipt.signal.strategy].append((receipt, receipt.signal.trade))
    traded, compared = {trade.decision_id: trade for trade in trades}, {}
    for name in sorted({*results, *exported}):
        if any(receipt.gate for receipt, _ in exported[name]):
            compared[name] = _gated_rows(exported[name], scales)
            continue
        if any(setup.gate for setup, _ in results[name]):  # Kestrel traded none of them.
            approved = [(s, r * scales[s.id]) for s, r in results[name] if s.id in scales]
            compared[name] = {"every_signal": _in_r(results[name]), "gated": _in_r(approved)}
            continue
        own = [(setup, traded[setup.id]) for setup, _ in results[name] if setup.id in traded]
        profit = sum(trade.net for _, trade in own)
        compared[name] = _own_rows(exported[name], set(traded)) | {
            "every_signal": _in_r(results[name]),
            "advised": _in_r([(setup, trade.r) for setup, trade in own], profit),
        }
    return compared


def _own_rows(own: _Exported, traded: set[str]) -> dict[str, Figures]:
    """The export's own rows for the trades that opened in the replay's period."""
    rows = {
        "own_backtest": _own([t for _, t in own]),
        "own_backtest_traded": _own([t for r, t in own if traded.intersection(r.setups)]),
        "own_backtest_not_traded": _own([t for r, t in own if traded.isdisjoint(r.setups)]),
    }
    return rows if own else {}


def _gated_rows(own: _Exported, scales: Mapping[str, float]) -> dict[str, Figures]:
    """The bot's own trades, each at the size that `enforce` gives it. No exit is changed.

    One that got no ruling, as for want of candles, stays as it was: no advisor dropped it.
    """
    sized = [(sum(scales.get(key, 0) for key in r.setups), trade) for r, trade in own if r.setups]
    unruled = [trade for receipt, trade in own if not receipt.setups]
    entered = [replace(trade, profit=trade.profit * scale) for scale, trade in sized if scale]
    return {
        "own_backtest": _own([t for _, t in own]),
        "kept": _own([t for scale, t in sized if scale == 1]),
        "scaled": _own([t for scale, t in sized if 0 < scale < 1]),
        "dropped": _own([t for scale, t in sized if not scale]),
        **({"unruled": _own(unruled)} if unruled else {}),
        "gated": _own(entered + unruled),
    }


def _own(trades: Sequence[OwnTrade]) -> Figures:
    return _figures([trade.gain for trade in trades], (), sum(trade.profit for trade in trades))


def _in_r(results: Sequence[tuple[Setup, float]], profit: float | None = None) -> Figures:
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
