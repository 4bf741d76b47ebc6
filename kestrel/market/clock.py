"""The exchange's clock, which alone says when a candle has closed."""

import time

from kestrel.domain.ports import MarketSource


class ExchangeClock:
    """Runs on the monotonic clock between readings, so a step of this machine's does not move it.

    Until the first reading it tells this machine's time.
    """

    def __init__(self, source: MarketSource) -> None:
        self._source = source
        self._offset = _wall() - _monotonic()
        self.last_reading: int | None = None
        """What the exchange itself last said, with nothing added."""

    def now(self) -> int:
        return _monotonic() + self._offset

    @property
    def synced(self) -> bool:
        return self.last_reading is not None

    @property
    def skew(self) -> int:
        """How far this machine's clock is ahead of the exchange's."""
        return _wall() - self.now()

    async def sync(self) -> None:
        """Follow the exchange, forwards or backwards. After an error it runs on as before."""
        sent = _monotonic()
        reading = await self._source.server_time()
        # The exchange read its clock somewhere on the round trip. An offset that fits is kept, so
        # that a slow reply does not drag the clock back.
        least, most = reading - _monotonic(), reading - sent
        self._offset = min(max(self._offset, least), most) if self.synced else least
        self.last_reading = reading


def _monotonic() -> int:
    return time.monotonic_ns() // 1_000_000


def _wall() -> int:
    return time.time_ns() // 1_000_000
