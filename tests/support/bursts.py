"""Many signals at once, to a daemon whose exchange lists many contracts."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import yaml

from kestrel.domain.times import MINUTE, SECOND
from tests.loopback.venue import LoopbackVenue
from tests.support.daemon import setups_in, small_market
from tests.support.signals import SECRET, SignalRig

STORED = (200, 400, 422, 429)
"""The webhook's answers that say that a signal is on disk."""
_ANSWER_SECONDS = 30


@dataclass
class Sent:
    """The sender's own record of a signal. Its times are the exchange's."""

    id: str
    strategy: str
    symbol: str
    action: str
    via: str = "webhook"
    score: int | None = None
    time: int = 0
    answer: int | None = None
    """The webhook's HTTP status."""
    acknowledged: bool = False

    def message(self):
        fields = {name: getattr(self, name) for name in ("id", "strategy", "symbol", "action")}
        return fields | ({} if self.score is None else {"score": self.score})


def post_all(rig, signals):
    """POST each on a connection of its own, all at once and once only, as TradingView does."""

    async def post(sent):
        body = json.dumps(sent.message() | {"secret": SECRET})
        head = f"POST /signal HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n"
        sent.time = rig.venue.now()
        with suppress(OSError, IndexError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
                try:
                    writer.write(f"{head}Connection: close\r\n\r\n{body}".encode())
                    sent.answer = int((await reader.readline()).split()[1])
                    sent.acknowledged = sent.answer in STORED
                finally:
                    writer.close()

    async def together():
        await asyncio.gather(*map(post, signals))

    asyncio.run(together())


@cache
def next_close():
    """The close that a `BurstRig` comes to first."""
    twin = small_market()[1]
    return setups_in([twin])[0].time + twin.candles.timeframe


def twins(symbols):
    """Coins with the same prices. Their volumes differ, so that no ruling serves for two."""
    twin = small_market()[1]
    candles, end = twin.candles, twin.candles.closed_by(next_close())
    histories = []
    for number, symbol in enumerate(symbols):
        volume = candles.volume.copy()
        volume[end - 2 : end] *= 1 + number / 10
        histories.append(replace(twin, symbol=symbol, candles=replace(candles, volume=volume)))
    return histories


class BurstRig(SignalRig):
    """A rig with the shipped poll interval. Its universe is the first `scanned` histories."""

    def __init__(self, root, histories, scanned, **settings):
        self.close = next_close()
        venue = LoopbackVenue(histories, start=self.close - 14 * MINUTE).__enter__()
        universe = json.dumps([history.symbol for history in histories[:scanned]])
        super().__init__(root, ("ONEUSDT",), venue=venue, universe__symbols=universe, **settings)
        self._stack.push(venue)
        del self.env["KESTREL_EXCHANGE__POLL_SECONDS"]

    def set_rules(self, name, **changes):
        file = self.home.rules / f"{name}.yaml"
        file.write_text(yaml.safe_dump((yaml.safe_load(file.read_text()) or {}) | changes))

    def approach_close(self, seconds):
        """Step to `seconds` before the close, and wait until the daemon has the new time."""
        self.venue.advance_to(then := self.close - seconds * SECOND)

        def accepted(request):
            return request.time >= then and request.signed and not request.refused

        self.until(lambda: self.venue.requests(accepted), "a request with the new time")
        # Signals are dated by another clock, which has followed once a second tick begins.
        before = len(self.venue.requests("time"))
        self.until(lambda: len(self.venue.requests("time")) >= before + 2, "two ticks")

    def ends(self):
        """By id, what `kestrel signal list` says of each signal. A repeat does not replace it."""
        listed = json.loads(self.kestrel("signal", "list", "--json", "--last", 5000).stdout)
        return {signal["id"]: signal for signal in reversed(listed)}
