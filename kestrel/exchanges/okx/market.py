"""OKX's public data, with sizes turned from contracts into coins."""

from collections.abc import Mapping, Sequence
from typing import Any

from kestrel.domain.market import Candles, Instrument, Quote, Series
from kestrel.domain.ports import Activity, Listing
from kestrel.domain.times import span_text
from kestrel.domain.trade import ZERO
from kestrel.exchanges import base
from kestrel.exchanges.base import Contract, Row, number, optional, rows
from kestrel.exchanges.okx.dialect import PAGE, in_usdt, inst_id, symbol_of
from kestrel.exchanges.port import Reason, if_answered, together, unless

_RECENT_CANDLES = 1400


class OkxMarket(base.BaseMarket):
    page_size = 300

    async def _read_contracts(self, **which: str) -> Mapping[str, Contract]:
        reply = await self._client.public("GET public public/instruments", instType="SWAP", **which)
        # A contract that has only been announced has no terms yet.
        ready = [row for row in in_usdt(reply["data"]) if row["ctVal"] and row["tickSz"]]
        return {symbol_of(row): _contract(row) for row in ready}

    async def _read_terms(self, symbols: list[str]) -> None:
        """Read one contract's terms, or all where several are asked for. A delisted one's stay."""
        if symbol := base.only(symbols):
            found = await unless(Reason.UNLISTED, self._read_contracts(instId=inst_id(symbol)))
            self._contracts.update(found or {})
        else:
            await self.listings()

    async def activity(self) -> Mapping[str, Activity]:
        """Each contract's turnover, converted from coins, as OKX gives none in USDT."""
        return {
            symbol_of(row): Activity(
                optional(row["volCcy24h"]) * optional(row["last"]),
                base.spread_pct(row["bidPx"], row["askPx"]),
            )
            for row in in_usdt(await self._list("tickers", "market/tickers", instType="SWAP"))
        }

    async def candles(self, symbol: str, timeframe: int, since: int, count: int) -> Candles:
        count = min(count, self.page_size)
        recent = await self._client.now() - since < _RECENT_CANDLES * timeframe
        lane, path = ("candles", "candles") if recent else ("history", "history-candles")
        # A plain 1D begins at midnight in Hong Kong.
        bar = span_text(timeframe).replace("h", "H").replace("d", "Dutc")
        query = {"instId": inst_id(symbol), "bar": bar}
        window = {"before": max(since - 1, 0), "after": since + count * timeframe, "limit": count}
        page = await self._list(lane, f"market/{path}", **query, **window)
        return base.candles_of(page, timeframe, since, count, volume=6)

    async def funding(self, symbol: str, since: int) -> Series:
        points: list[tuple[int, str]] = []
        for _ in range(base.MOST_PAGES):
            query = {"instId": inst_id(symbol), "limit": PAGE}
            query |= {"after": min(points)[0]} if points else {}
            # One contract's pages may come only five a second.
            lane = "statistics" if points else "history"
            page = await self._list(lane, "public/funding-rate-history", **query)
            points += [(int(r["fundingTime"]), r["realizedRate"] or r["fundingRate"]) for r in page]
            if len(page) < PAGE or min(points)[0] <= since:
                break
        return base.series_of(points, since)

    async def open_interest(self, symbol: str, since: int) -> Series:
        page = await self._hourly("contracts/open-interest-history", symbol)
        return base.series_of(((at, coins) for at, _contracts, coins, *_ in page), since)

    async def long_short_ratio(self, symbol: str, since: int, top: bool) -> Series:
        whose = "position-ratio-contract-top-trader" if top else "account-ratio-contract"
        page = await self._hourly(f"contracts/long-short-{whose}", symbol)
        return base.series_of((row[:2] for row in page), since)

    async def taker_volume(self, symbol: str, since: int) -> tuple[Series, Series]:
        """The hourly taker buys and sells. OKX's rows have the sells first."""
        page = await self._hourly("taker-volume-contract", symbol)
        buys, sells = (base.series_of(((r[0], r[at]) for r in page), since) for at in (2, 1))
        return buys, sells

    async def _hourly(self, path: str, symbol: str) -> list[Any]:
        query = {"instId": inst_id(symbol), "period": "1H", "limit": PAGE}
        return await self._list("statistics", f"rubik/stat/{path}", **query)

    async def quote(self, symbol: str) -> Quote:
        """Read the quote and, at the same time, the contract's size for the entry that follows."""
        terms = if_answered(self.read_for_entry(symbol))
        quote: Quote = (await together(super().quote(symbol), terms))[0]
        return quote

    async def _read_quotes(self, symbol: str) -> Mapping[str, Sequence[Any]]:
        swaps, which = {"instType": "SWAP"}, {"instId": inst_id(symbol)} if symbol else {}
        path = "ticker" if symbol else "tickers"
        replies = await together(
            self._client.public(f"GET public market/{path}", **(which or swaps)),
            self._client.public("GET public public/mark-price", **swaps, **which),
        )
        books, marks = ({symbol_of(row): row for row in in_usdt(r["data"])} for r in replies)
        return {
            name: (mark["ts"], book["bidPx"], book["askPx"], mark["markPx"])
            for name, mark in marks.items()
            if (book := books.get(name))
        }

    async def _list(self, lane: str, path: str, **query: Any) -> list[Any]:
        return rows((await self._client.bulk(lane, 1, f"GET public {path}", **query))["data"])


def _contract(row: Row) -> Contract:
    size = number(row["ctVal"])
    caps = [cap for key in ("maxMktSz", "maxStopSz") if (cap := optional(row.get(key)))]
    instrument = Instrument(
        tick=number(row["tickSz"]),
        lot=number(row["lotSz"]) * size,
        min_quantity=number(row["minSz"]) * size,
        min_notional=ZERO,
        max_quantity=min(caps) * size if caps else None,
    )
    listed, delists = (int(row[key]) if row.get(key) else None for key in ("listTime", "expTime"))
    crypto = str(row.get("instCategory") or 1) == "1"
    return Contract(Listing(instrument, listed, delists, crypto), row["state"] == "live", size)
