"""Bybit's public data. Lists come newest first."""

from collections.abc import Mapping, Sequence
from typing import Any

from kestrel.domain.market import Candles, Instrument, Series
from kestrel.domain.ports import Activity, Listing
from kestrel.domain.times import DAY, MINUTE
from kestrel.exchanges import base
from kestrel.exchanges.base import Contract, Row, number, optional, rows
from kestrel.exchanges.bybit.dialect import LINEAR, pages


class BybitMarket(base.BaseMarket):
    page_size = 1000

    async def _read_contracts(self) -> Mapping[str, Contract]:
        return {
            row["symbol"]: _contract(row)
            for row in await pages(
                self._client, "GET public v5/market/instruments-info", limit=1000
            )
            if row["contractType"] == "LinearPerpetual" and row["settleCoin"] == "USDT"
        }

    async def activity(self) -> Mapping[str, Activity]:
        return {
            row["symbol"]: Activity(
                optional(row["turnover24h"]), base.spread_pct(row["bid1Price"], row["ask1Price"])
            )
            for row in await self._list("tickers")
        }

    async def candles(self, symbol: str, timeframe: int, since: int, count: int) -> Candles:
        count = min(count, self.page_size)
        window = {"start": since, "end": since + count * timeframe - 1, "limit": count}
        interval = "D" if timeframe == DAY else timeframe // MINUTE
        page = await self._list("kline", symbol=symbol, interval=interval, **window)
        return base.candles_of(page, timeframe, since, count)

    async def funding(self, symbol: str, since: int) -> Series:
        points: list[tuple[int, str]] = []
        for _ in range(base.MOST_PAGES):
            older = {"endTime": min(points)[0] - 1} if points else {}
            page = await self._list("funding/history", symbol=symbol, limit=200, **older)
            points += [(int(row["fundingRateTimestamp"]), row["fundingRate"]) for row in page]
            if len(page) < 200 or min(points)[0] <= since:
                break
        return base.series_of(points, since)

    async def open_interest(self, symbol: str, since: int) -> Series:
        page = await self._list("open-interest", symbol=symbol, intervalTime="1h", limit=200)
        return base.series_of(((row["timestamp"], row["openInterest"]) for row in page), since)

    async def long_short_ratio(self, symbol: str, since: int, top: bool) -> Series:
        """The ratio of long to short accounts. Bybit publishes none for its top traders."""
        page = [] if top else await self._list("account-ratio", symbol=symbol, period="1h")
        shares = (
            (row["timestamp"], *map(number, (row["buyRatio"], row["sellRatio"]))) for row in page
        )
        return base.series_of(
            ((at, str(long / short)) for at, long, short in shares if short), since
        )

    async def taker_volume(self, symbol: str, since: int) -> tuple[Series, Series]:
        """Nothing: Bybit publishes no taker volume."""
        return base.series_of((), since), base.series_of((), since)

    async def _read_quotes(self, symbol: str) -> Mapping[str, Sequence[Any]]:
        which = {"symbol": symbol} if symbol else {}
        reply = await self._client.public("GET public v5/market/tickers", **which, **LINEAR)
        return {
            row["symbol"]: (reply["time"], row["bid1Price"], row["ask1Price"], row["markPrice"])
            for row in rows(reply["result"]["list"])
        }

    async def _list(self, path: str, **query: Any) -> list[Any]:
        route = f"GET public v5/market/{path}"
        return rows(
            (await self._client.bulk("public", 1, route, **query, **LINEAR))["result"]["list"]
        )


def _contract(row: Row) -> Contract:
    lot = row["lotSizeFilter"]
    instrument = Instrument(
        tick=number(row["priceFilter"]["tickSize"]),
        lot=number(lot["qtyStep"]),
        min_quantity=number(lot["minOrderQty"]),
        min_notional=optional(lot.get("minNotionalValue")),
        max_quantity=number(lot["maxMktOrderQty"]),
    )
    # Coins have no type, or that of the zone for new ones. Other types are added every few months.
    crypto = (row.get("symbolType") or "") in ("", "innovation")
    delists = int(row["deliveryTime"] or 0) or None
    listing = Listing(instrument, int(row["launchTime"]), delists, crypto)
    return Contract(listing, row["status"] == "Trading")
