"""The table that sets an outside strategy alone beside the same strategy under the advisor."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

HEADINGS = ("Trades", "Win rate", "Mean return", "Mean R", "PnL")


class StrategyRow(StrEnum):
    OWN = "own_backtest"
    OWN_TRADED = "own_backtest_traded"
    OWN_NOT_TRADED = "own_backtest_not_traded"
    EVERY_SIGNAL = "every_signal"
    ADVISED = "advised"

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    StrategyRow.OWN: "Its own backtest",
    StrategyRow.OWN_TRADED: "– traded by Kestrel",
    StrategyRow.OWN_NOT_TRADED: "– not traded",
    StrategyRow.EVERY_SIGNAL: "Every signal, unadvised",
    StrategyRow.ADVISED: "With advisor and rules",
}


@dataclass(frozen=True, slots=True)
class StrategyFigures:
    trades: int
    win_rate_pct: float | None
    mean_return_pct: float | None
    """Of a trade's position, so without leverage. After fees and funding."""
    mean_r: float | None
    profit: float | None

    def cells(self) -> list[str]:
        """The table's cells under HEADINGS."""
        values = self.trades, self.win_rate_pct, self.mean_return_pct, self.mean_r, self.profit
        forms = "{:,}", "{:.1f}%", "{:+z.2f}%", "{:+z.2f}", "{:+z,.2f}"
        pairs = zip(forms, values, strict=True)
        return ["" if value is None else form.format(value) for form, value in pairs]


Strategies = Mapping[str, Mapping[StrategyRow, StrategyFigures]]
"""By playbook."""


def strategies_json(strategies: Strategies) -> dict[str, Any]:
    return {
        name: {row.value: asdict(figures) for row, figures in rows.items()}
        for name, rows in strategies.items()
    }
