"""The exchange's clock, which alone says when a candle has closed."""

import time

from kestrel.domain.ports import MarketSource
from kestrel.exchanges.clock import AskTime, confirmed_reading, monotonic


class ExchangeClock:
    """Runs on the monotonic clock between readings, so a step of this machine's does not move it.

    Until the first reading it tells this machine's time.
    """

    def __init__(self, source: MarketSource) -> None:
        self._source = source
        self._offset = _wall() - monotonic()
        self.last_reading: int | None = None
        """What the exchange itself last said, with nothing added."""

    def now(self) -> int:
        return monotonic() + self._offset

    @property
    def synced(self) -> bool:
        return self.last_reading is not None

    @property
    def skew(self) -> int:
        """How far this machine's clock is ahead of the exchange's."""
        return _wall() - self.now()

    async def sync(self, ask: AskTime | None = None) -> None:
        """Follow the exchange, forwards or backwards. After an error it runs on as before."""
        known = self._offset if self.synced else None
        reading = await confirmed_reading(ask or self._source.server_time, known)
        # An offset that fits is kept, so that a slow reply does not drag the clock back.
        kept = self._offset if self.synced else reading.least
        self._offset = min(max(kept, reading.least), reading.most)
        self.last_reading = reading.time


def _wall() -> int:
    return time.time_ns() // 1_000_000
