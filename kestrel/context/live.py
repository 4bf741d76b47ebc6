"""The daemon's facts and news. A cycle only reads the journal; side tasks fill it."""

from pathlib import Path

from kestrel.context.facts import Facts
from kestrel.context.news import RankedNews
from kestrel.context.settings import ContextSettings
from kestrel.context.sources.poller import Poller
from kestrel.domain.context import coin_of
from kestrel.domain.ports import Alerts, Clock, Market, MarketSource
from kestrel.domain.times import DAY, HOUR
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database
from kestrel.market.universe import Universe


class LiveContext:
    def __init__(
        self,
        settings: ContextSettings,
        root: Path,
        database: Database,
        *,
        clock: Clock,
        market: Market,
        source: MarketSource,
        universe: Universe,
        alerts: Alerts,
    ) -> None:
        self._store, self._keep = JournalContext(database), settings.keep_days * DAY
        self._clock, self._universe = clock, universe
        self.poller = Poller(settings, root, self._store, clock, source, universe, alerts)
        self._coins, self._scanned = self._store.listed_coins(), self._store.scanned()
        self._listings: object = None
        self._tidied = 0
        self.facts = Facts(market, self._store)
        self.news = RankedNews(self._store, settings.names, self._listed_coins)
        # The first days are many items, and no ruling or exit should wait for them later.
        self.news.file_until(clock.now())

    def tidy(self) -> None:
        """Leaves the universe where commands can read it, and forgets what is old."""
        if not self._universe.listings:
            return
        self._listed_coins()
        if self._scanned != self._universe.symbols:
            self._scanned = list(self._universe.symbols)
            self._store.stage_scanned(self._scanned)
        now = self._clock.now()
        if abs(now - self._tidied) >= HOUR and not self._store.forget(now - self._keep):
            self._tidied = now

    def _listed_coins(self) -> list[str]:
        """A coin stays after its delisting, as the news will still name it."""
        if self._listings is not self._universe.listings:
            self._listings = self._universe.listings
            coins = sorted({*self._coins, *map(coin_of, self._universe.listings)})
            if coins != self._coins:
                self._coins = coins
                self._store.stage_listed_coins(coins)
        return self._coins
