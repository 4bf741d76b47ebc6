"""Which contracts are scanned: a fixed list, or the busiest that pass the filters.

Once it has been read, an exchange that does not answer leaves the last universe in force.
"""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from difflib import get_close_matches

from pydantic import Field

from kestrel.domain.context import Note, NoteKind
from kestrel.domain.errors import ExchangeError, KestrelError
from kestrel.domain.fields import Percent, Section, Symbol
from kestrel.domain.ports import Activity, Alerts, Listing, MarketSource
from kestrel.domain.times import DAY, HOUR, MINUTE, iso

MOST_SYMBOLS = 200
AddNote = Callable[[Note], object]

_REFRESH = HOUR
_MULTIPLIER = re.compile(r"^10{2,}|^1M(?=[A-Z]{3})|10{2,}(?=USDT$)")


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


def choose(
    settings: UniverseSettings,
    listings: Mapping[str, Listing],
    activity: Mapping[str, Activity],
    time: int,
) -> list[str]:
    """The symbols to watch, as listed or busiest first. An unknown age or spread passes."""
    allowed = listings.keys() - settings.deny
    if settings.symbols:
        return [symbol for symbol in dict.fromkeys(settings.symbols) if symbol in allowed]

    def passes(symbol: str) -> bool:
        listed, spread = listings[symbol].listed, activity[symbol].spread_pct
        return (
            listings[symbol].crypto
            and activity[symbol].turnover > 0
            and (listed is None or time - listed >= settings.min_age_days * DAY)
            and (spread is None or spread <= settings.max_spread_pct)
        )

    passed = filter(passes, allowed & activity.keys())
    return sorted(passed, key=lambda symbol: (-activity[symbol].turnover, symbol))[: settings.top]


def unlisted(symbol: str, listed: Collection[str]) -> str:
    """Says that the exchange lacks a symbol, and names what may have been meant."""
    plain = _MULTIPLIER.sub("", symbol)
    if scaled := sorted(other for other in listed if _MULTIPLIER.sub("", other) == plain):
        return (
            f"the exchange does not list {symbol}, but it lists {' and '.join(scaled)}, "
            "which is priced in another unit"
        )
    coins = [other.removesuffix("USDT") for other in listed]
    near = get_close_matches(symbol.removesuffix("USDT"), sorted(coins), n=1)
    hint = f"; the nearest that it lists is {near[0]}USDT" if near else ""
    return f"the exchange does not list {symbol}{hint}"


class Universe:
    def __init__(
        self,
        settings: UniverseSettings,
        source: MarketSource,
        alerts: Alerts,
        add_note: AddNote | None = None,
    ) -> None:
        self._settings, self._source = settings, source
        self._alerts, self._add_note = alerts, add_note
        self.listings: Mapping[str, Listing] = {}
        self.symbols: list[str] = []
        self._read: int | None = None
        self._warned: set[str] = set()
        self._missing: set[str] = set()

    async def refresh(self, time: int, held: Collection[str]) -> None:
        """Asks the exchange once an hour. Raises ExchangeError only until it has answered once."""
        if self._read is None or abs(time - self._read) >= _REFRESH:
            try:
                await self._ask(time)
            except ExchangeError as error:
                if self._read is None:
                    raise
                self._alerts.fault("universe", f"The universe stays as it was: {error}")
        self._note_delistings(time, held)
        self._report_missing(held)

    async def read_terms(self) -> None:
        """Read lots and ticks again, as they change within the hour. On failure, keep the last."""
        with suppress(ExchangeError):
            fresh = await self._source.listings()
            self.listings = {name: fresh.get(name, old) for name, old in self.listings.items()}

    def allows(self, symbol: str) -> bool:
        """Whether a signal may trade it: the exchange lists it, and `deny` does not."""
        return symbol in self.listings and symbol not in self._settings.deny

    def doubt(self, time: int) -> None:
        """Refresh within five minutes, as a symbol has failed and may have been delisted."""
        if self._read is not None:
            self._read = min(self._read, time - _REFRESH + 5 * MINUTE)

    async def _ask(self, time: int) -> None:
        listings = await self._source.listings()
        if not listings:
            raise ExchangeError("the exchange lists no USDT perpetual")
        activity = {} if self._settings.symbols else await self._source.activity()
        self.listings, self._read = listings, time
        self.symbols = choose(self._settings, listings, activity, time)
        if self.symbols:
            self._alerts.clear("universe")
        else:
            self._alerts.fault("universe", "Nothing is scanned: no contract passes `universe`.")

    def _note_delistings(self, time: int, held: Collection[str]) -> None:
        """Renew the delisting notes at each close, so that a withdrawn one lapses in a day."""
        for symbol in sorted({*self.symbols, *held} & self.listings.keys()):
            ends = self.listings[symbol].delists
            if ends is None:
                continue
            text = f"The exchange has announced that it will delist {symbol} at {iso(ends)}."
            note = Note(time, time + DAY, symbol, "venue", text, NoteKind.DELISTING)
            try:
                if self._add_note:
                    self._add_note(note)
            except KestrelError:
                # Without its note the coin would be ruled on as if all were well.
                self.symbols, self._read = [s for s in self.symbols if s != symbol], time - _REFRESH
            if symbol in held and symbol not in self._warned:
                self._warned.add(symbol)
                self._alerts.event(text)

    def _report_missing(self, held: Collection[str]) -> None:
        missing = {*self._settings.symbols, *held} - self.listings.keys()
        for symbol in sorted(missing - self._missing):
            cause = unlisted(symbol, self.listings)
            self._alerts.fault(f"unlisted {symbol}", f"No candles or entries, as {cause}.")
        for symbol in sorted(self._missing - missing):
            self._alerts.clear(f"unlisted {symbol}")
        self._missing = missing
