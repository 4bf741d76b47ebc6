"""An exchange's public data, as the live market and the downloader ask for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol

from kestrel.domain.market import Candles, Instrument, Quote, Series


@dataclass(frozen=True, slots=True)
class Listing:
    """A USDT perpetual that is trading."""

    instrument: Instrument
    listed: int | None = None
    delists: int | None = None
    """When the exchange has said that it will end."""


@dataclass(frozen=True, slots=True)
class Activity:
    turnover: Decimal
    """USDT traded in 24 hours."""
    spread_pct: Decimal | None


class MarketSource(Protocol):
    """Symbols are Kestrel's names, such as BTCUSDT. Every method may raise ExchangeError."""

    @property
    def page_size(self) -> int:
        """The most candles that one request gives."""

    async def server_time(self) -> int:
        """Never queues behind candle requests."""

    async def listings(self) -> Mapping[str, Listing]:
        """Read afresh from the exchange."""

    async def activity(self) -> Mapping[str, Activity]: ...

    async def candles(self, symbol: str, timeframe: int, since: int, count: int) -> Candles:
        """One page, of those that open from `since` on. The last may be unfinished."""

    async def funding(self, symbol: str, since: int) -> Series:
        """The settlements from `since` on, oldest first, at whole minutes."""

    async def open_interest(self, symbol: str, since: int) -> Series:
        """Hourly, from `since` on, in any one unit."""

    async def quote(self, symbol: str) -> Quote:
        """Never queues behind candle requests."""

    async def aclose(self) -> None: ...
