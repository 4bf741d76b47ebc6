"""The `universe` block of config/kestrel.yaml."""

from decimal import Decimal

from pydantic import Field

from kestrel.domain.fields import Percent, Section, Symbol

MOST_SYMBOLS = 200


class UniverseSettings(Section):
    symbols: tuple[Symbol, ...] = Field(default=(), max_length=MOST_SYMBOLS)
    """A fixed list, such as [BTCUSDT, ETHUSDT]. Left empty, the busiest contracts are taken."""
    top: int = Field(default=30, ge=1, le=MOST_SYMBOLS)
    """Without a fixed list: how many contracts to take, by their turnover in 24 hours."""
    min_age_days: int = Field(default=30, ge=0)
    """Without a fixed list: leave out contracts listed more recently than this."""
    max_spread_pct: Percent = Field(default=Decimal("0.1"), gt=0)
    """Without a fixed list: leave out contracts whose bid and ask are further apart."""
    deny: tuple[Symbol, ...] = ("USDCUSDT",)
    """Never scanned, even if they are in the fixed list."""
