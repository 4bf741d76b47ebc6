"""Wires the downloader to an exchange's public data. It is the live exchange's in every mode."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from kestrel.config.settings import Settings
from kestrel.domain.errors import InputError
from kestrel.domain.ports import Listing, MarketSource
from kestrel.domain.times import DAY, SECOND, iso
from kestrel.exchanges.clock import confirmed_time
from kestrel.exchanges.connect import open_source
from kestrel.market.contracts import save_contracts
from kestrel.market.download import Downloaded, Downloader, claim_folder
from kestrel.market.universe import choose, unlisted

_USUAL_SPAN = 90 * DAY
# A file is never corrected, so a candle that the exchange may still be adding to is left for later.
_SETTLED = 5 * SECOND


@dataclass(frozen=True, slots=True)
class FetchRequest:
    symbols: Sequence[str]
    """None named means the universe."""
    timeframe: int
    since: int | None
    until: int | None


async def fetch_history(
    settings: Settings, wanted: FetchRequest, folder: Path, progress: Callable[[str, float], object]
) -> AsyncIterator[Downloaded]:
    """Download each symbol. `progress` is told the symbol and the share that is done."""
    async with aclosing(open_source(settings.exchange, testnet=False)) as source:
        now = await confirmed_time(source.server_time)
        until = now - _SETTLED if wanted.until is None else min(wanted.until, now - _SETTLED)
        since = until - _USUAL_SPAN if wanted.since is None else wanted.since
        if since + wanted.timeframe > until:
            raise InputError(
                f"no candle opens from {iso(since)} and has closed by {iso(until)}: "
                "give an earlier --since"
            )
        listings = await source.listings()
        starts = await _starts(settings, source, listings, wanted.symbols, since, now)
        with claim_folder(folder, settings.exchange.id):
            save_contracts(folder, {symbol: listings[symbol].instrument for symbol in starts})
            for done, (symbol, start) in enumerate(starts.items()):

                def reached(time: int, done: int = done, symbol: str = symbol) -> None:
                    progress(symbol, (done + (time - since) / (until - since)) / len(starts))

                reached(since)
                downloader = Downloader(source, folder, wanted.timeframe, reached)
                yield await downloader.symbol(symbol, start, until)


async def _starts(
    settings: Settings,
    source: MarketSource,
    listings: Mapping[str, Listing],
    named: Sequence[str],
    since: int,
    now: int,
) -> dict[str, int]:
    """Each symbol with the first time worth asking for."""
    if missing := [symbol for symbol in named if symbol not in listings]:
        raise InputError("\n".join(unlisted(symbol, listings) for symbol in missing))
    if not named:
        activity = {} if settings.universe.symbols else await source.activity()
        named = choose(settings.universe, listings, activity, now)
    if not named:
        raise InputError("no contract passes `universe`: name the symbols to fetch")
    # Some of an exchange's oldest contracts traded for weeks before their stated listing.
    return {symbol: max(since, (listings[symbol].listed or 0) - 30 * DAY) for symbol in named}
