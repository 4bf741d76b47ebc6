"""Binance's public data. Each request has a weight, and they share one budget."""

from collections.abc import Mapping, Sequence
from typing import Any

from kestrel.domain.market import Candles, Instrument, Series
from kestrel.domain.ports import Activity, Listing
from kestrel.domain.times import span_text
from kestrel.exchanges import base
from kestrel.exchanges.base import Contract, Row, number, optional, rows
from kestrel.exchanges.port import together

_NEVER_DELISTS = 4133404800000
_PAGE = 1000
_PERPETUALS = ("PERPETUAL", "TRADIFI_PERPETUAL")
_CRYPTO = ("COIN", "INDEX", "PREMARKET")


class BinanceMarket(base.BaseMarket):
    page_size = _PAGE
    _quote_costs = 3, 15

    async def _read_contracts(self) -> Mapping[str, Contract]:
        reply = await self._client.public("GET fapiPublic exchangeInfo")
        return {
            row["symbol"]: _contract(row)
            for row in rows(reply["symbols"])
            if row["contractType"] in _PERPETUALS and row["marginAsset"] == "USDT"
        }

    async def activity(self) -> Mapping[str, Activity]:
        days, books = await together(
            self._client.bulk("weight", 40, "GET fapiPublic ticker/24hr"),
            self._client.bulk("weight", 5, "GET fapiPublic ticker/bookTicker"),
        )
        spreads = {b["symbol"]: base.spread_pct(b["bidPrice"], b["askPrice"]) for b in rows(books)}
        return {
            day["symbol"]: Activity(optional(day["quoteVolume"]), spreads.get(day["symbol"]))
            for day in rows(days)
        }

    async def candles(self, symbol: str, timeframe: int, since: int, count: int) -> Candles:
        count = min(count, _PAGE)
        weight = 1 if count < 100 else 2 if count < 500 else 5
        query = {"symbol": symbol, "interval": span_text(timeframe), "limit": count}
        query |= {"startTime": since, "endTime": since + count * timeframe - 1}
        page = await self._client.bulk("weight", weight, "GET fapiPublic klines", **query)
        return base.candles_of(page, timeframe, since, count)

    async def funding(self, symbol: str, since: int) -> Series:
        points: list[tuple[int, str]] = []
        for _ in range(base.MOST_PAGES):
            query = {"symbol": symbol, "startTime": points[-1][0] + 1 if points else max(since, 1)}
            route = "GET fapiPublic fundingRate"
            page = rows(await self._client.bulk("funding", 1, route, limit=_PAGE, **query))
            points += [(int(row["fundingTime"]), row["fundingRate"]) for row in page]
            if len(page) < _PAGE:
                break
        return base.series_of(points, since)

    async def open_interest(self, symbol: str, since: int) -> Series:
        return (await self._hourly("openInterestHist", symbol, since, "sumOpenInterest"))[0]

    async def long_short_ratio(self, symbol: str, since: int, top: bool) -> Series:
        path = "topLongShortPositionRatio" if top else "globalLongShortAccountRatio"
        return (await self._hourly(path, symbol, since, "longShortRatio"))[0]

    async def taker_volume(self, symbol: str, since: int) -> tuple[Series, Series]:
        buys, sells = await self._hourly("takerlongshortRatio", symbol, since, "buyVol", "sellVol")
        return buys, sells

    async def _hourly(self, path: str, symbol: str, since: int, *keys: str) -> list[Series]:
        query = {"symbol": symbol, "period": "1h", "startTime": since, "limit": 500}
        page = rows(await self._client.bulk("interest", 1, f"GET fapiData {path}", **query))
        return [base.series_of(((r["timestamp"], r[key]) for r in page), since) for key in keys]

    async def _read_quotes(self, symbol: str) -> Mapping[str, Sequence[Any]]:
        which = {"symbol": symbol} if symbol else {}
        replies = await together(
            self._client.public("GET fapiPublic ticker/bookTicker", **which),
            self._client.public("GET fapiPublic premiumIndex", **which),
        )
        books, marks = ({r["symbol"]: r for r in ([p] if symbol else rows(p))} for p in replies)
        return {
            name: (mark["time"], book["bidPrice"], book["askPrice"], mark["markPrice"])
            for name, mark in marks.items()
            if (book := books.get(name))
        }


def _contract(row: Row) -> Contract:
    filters = {each["filterType"]: each for each in row["filters"]}
    lot = filters["MARKET_LOT_SIZE"]
    instrument = Instrument(
        tick=number(filters["PRICE_FILTER"]["tickSize"]),
        lot=number(lot["stepSize"]),
        min_quantity=number(lot["minQty"]),
        min_notional=number(filters["MIN_NOTIONAL"]["notional"]),
        max_quantity=number(lot["maxQty"]),
    )
    ends = int(row["deliveryDate"])
    crypto = row["contractType"] == "PERPETUAL" and (row.get("underlyingType") or "COIN") in _CRYPTO
    delists = ends if ends < _NEVER_DELISTS else None
    listing = Listing(instrument, int(row["onboardDate"]), delists, crypto)
    return Contract(listing, row["status"] == "TRADING")
