"""The `paper` block of config/kestrel.yaml: the terms of trading that is only simulated."""

from decimal import Decimal
from typing import Literal

from pydantic import Field

from kestrel.domain.fields import Number, Percent, Section
from kestrel.domain.market import Candles, Instrument, Quote, to_decimal


class PaperSettings(Section):
    balance: Number = Field(default=Decimal(10_000), gt=0)
    """The starting balance in USDT. A later change counts as a deposit or a withdrawal."""
    fee_pct: Percent = Field(default=Decimal("0.05"), ge=0, le=5)
    """Of each fill, in percent."""
    slippage_pct: Percent = Field(default=Decimal("0.02"), ge=0, le=5)
    """Against each fill, in percent."""
    fills: Literal["quote", "next_open"] = "quote"
    """Where an entry fills. Replay and the demo always use the next open."""
    spread_pct: Percent = Field(default=Decimal("0.02"), ge=0, le=5)
    """Between bid and ask, in percent, where there is no quote: candle files hold none."""
    tick: Number = Field(default=Decimal("1e-10"), gt=0)
    """The step of prices, where no contract's terms are known."""
    lot: Number = Field(default=Decimal("1e-6"), gt=0)
    """The step of quantities, likewise."""
    min_notional: Number = Field(default=Decimal(5), ge=0)
    """The smallest order in USDT, likewise."""

    def nominal_instrument(self) -> Instrument:
        return Instrument(self.tick, self.lot, self.lot, self.min_notional)

    def nominal_quote(self, candles: Candles, row: int) -> Quote:
        """A quote around one candle's close."""
        close = to_decimal(candles.close.item(row))
        half = close * self.spread_pct / 200
        return Quote(candles.time.item(row) + candles.timeframe, close - half, close + half, close)
