"""Bybit v5, unified account. An entry carries a stop and a target that belong to the position.

Orders are accepted before they are carried out, and every list comes in pages, newest first.
"""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from kestrel.domain.errors import VenueError
from kestrel.domain.market import Candles, Instrument, Quote, Series
from kestrel.domain.setup import Side
from kestrel.domain.source import Activity, Listing
from kestrel.domain.times import MINUTE
from kestrel.domain.trade import ZERO, Exit, OrderPlan
from kestrel.execution.venue import (
    Balance,
    Fill,
    Holding,
    KeyFacts,
    Order,
    Progress,
    Why,
    unless,
)
from kestrel.execution.venues import base
from kestrel.execution.venues.base import Contract, Row, number, optional, rows, strict, text
from kestrel.execution.venues.wire import Dialect

_LINEAR = {"category": "linear"}
_WORKING = ("Created", "New", "PartiallyFilled", "Untriggered", "Triggered")
_CAUSES = {
    "BustTrade": Exit.LIQUIDATION,
    "AdlTrade": Exit.LIQUIDATION,
    "Delivery": Exit.DELISTING,
    "StopLoss": Exit.STOP,
    "TakeProfit": Exit.TARGET,
}


def _error(reply: Any) -> tuple[str, str] | None:
    code = str(reply.get("retCode", 0)) if isinstance(reply, dict) else "0"
    if code == "0":
        return None
    # One code stands for every bad parameter: only the words tell of a symbol that is gone.
    message = str(reply.get("retMsg"))
    gone = code == "10001" and re.search("symbol.*(invalid|not)|not support.*symbol", message, re.I)
    return f"{code}/symbol" if gone else code, message


DIALECT = Dialect(
    name="Bybit",
    clock="GET public v5/market/time",
    read_time=lambda reply: int(reply["time"]),
    read_error=_error,
    refusals={
        Why.CLOCK: "10002",
        Why.BUSY: "10006 10018 10429",
        Why.KEY: "10003 10004 10005 10007 10010 33004",
        Why.CROSSED: "110092 110093",
        Why.NOTHING_TO_REDUCE: "110017",
        Why.TOO_SMALL: "110094",
        Why.DUPLICATE: "110072",
        Why.NOT_FOUND: "110001",
        Why.UNCHANGED: "110025 110026 110043 34040",
        Why.UNLISTED: "110074 30228 10001/symbol",
        Why.INVALID: "10001 110004 110007 110009 110012 110013 110090",
    },
    outages="429 10000 10016 110063",
    lanes={"public": (50, 100)},
)


class Bybit(base.BaseVenue):
    attaches = True
    page_size = 1000

    @strict
    async def _read_contracts(self) -> Mapping[str, Contract]:
        return {
            row["symbol"]: _contract(row)
            for row in await self._pages("GET public v5/market/instruments-info", limit=1000)
            if row["contractType"] == "LinearPerpetual" and row["settleCoin"] == "USDT"
        }

    @strict
    async def activity(self) -> Mapping[str, Activity]:
        return {
            row["symbol"]: Activity(
                optional(row["turnover24h"]), base.spread_pct(row["bid1Price"], row["ask1Price"])
            )
            for row in await self._market("tickers")
        }

    @strict
    async def candles(self, symbol: str, timeframe: int, since: int, count: int) -> Candles:
        count = min(count, self.page_size)
        window = {"start": since, "end": since + count * timeframe - 1, "limit": count}
        page = await self._market("kline", symbol=symbol, interval=timeframe // MINUTE, **window)
        return base.candles_of(page, timeframe, since, count)

    @strict
    async def funding(self, symbol: str, since: int) -> Series:
        points: list[tuple[int, str]] = []
        for _ in range(base.MOST_PAGES):
            older = {"endTime": min(points)[0] - 1} if points else {}
            page = await self._market("funding/history", symbol=symbol, limit=200, **older)
            points += [(int(row["fundingRateTimestamp"]), row["fundingRate"]) for row in page]
            if len(page) < 200 or min(points)[0] <= since:
                break
        return base.series_of(points, since)

    @strict
    async def open_interest(self, symbol: str, since: int) -> Series:
        page = await self._market("open-interest", symbol=symbol, intervalTime="1h", limit=200)
        return base.series_of(((row["timestamp"], row["openInterest"]) for row in page), since)

    @strict
    async def quote(self, symbol: str) -> Quote:
        reply = await self._wire.public("GET public v5/market/tickers", symbol=symbol, **_LINEAR)
        row = reply["result"]["list"][0]
        prices = row["bid1Price"], row["ask1Price"], row["markPrice"]
        return base.quote_of(symbol, reply["time"], *prices)

    @strict
    async def facts(self) -> KeyFacts:
        """Hedge mode is set by symbol and shows only on positions, so one symbol is sampled."""
        listed = await self.listings()
        route, sample = "GET private v5/position/list", min(listed, key=lambda s: s != "BTCUSDT")
        held = await self._pages(route, symbol=sample) + await self._pages(route, settleCoin="USDT")
        hedged = any(int(row["positionIdx"]) for row in held)
        if self._testnet:
            return KeyFacts("demo", None, None, hedged)
        key = (await self._wire.signed("GET private v5/user/query-api"))["result"]
        mend = "the key is read-only: give it read-write access to contract orders and positions"
        withdraws = "Withdraw" in key["permissions"].get("Wallet", ())
        obstacles = (mend,) if int(key["readOnly"]) else ()
        return KeyFacts(str(key["userID"]), withdraws, bool(key["isMaster"]), hedged, obstacles)

    @strict
    async def balance(self) -> Balance:
        """Under isolated margin the account's own totals are blank, so the coin's row is used."""
        query = {"accountType": "UNIFIED", "coin": "USDT"}
        reply = await self._wire.signed("GET private v5/account/wallet-balance", query)
        for row in rows(reply["result"]["list"][0]["coin"]):
            if row["coin"] == "USDT":
                tied = ("totalPositionIM", "totalOrderIM", "locked", "bonus")
                free = number(row["walletBalance"]) - sum(optional(row.get(key)) for key in tied)
                return Balance(number(row["equity"]), free)
        return Balance(ZERO, ZERO)

    @strict
    async def _read_holdings(self) -> Mapping[str, Holding]:
        held = await self._pages("GET private v5/position/list", settleCoin="USDT", limit=200)
        return {
            row["symbol"]: Holding(
                _side(row),
                size,
                *(optional(row[key]) for key in ("avgPrice", "markPrice", "liqPrice")),
            )
            for row in held
            if (size := number(row["size"]))
        }

    async def orders(self) -> Sequence[Order]:
        return await self._open(settleCoin="USDT")

    async def triggers(self, symbol: str) -> Sequence[Order]:
        return [order for order in await self._open(symbol=symbol) if order.stop or order.target]

    @strict
    async def prepare(self, symbol: str, leverage: int) -> None:
        """The margin mode is the whole account's."""
        account = (await self._wire.signed("GET private v5/account/info"))["result"]
        if account["marginMode"] != "ISOLATED_MARGIN":
            route = "POST private v5/account/set-margin-mode"
            await unless(
                Why.UNCHANGED, self._wire.signed(route, {"setMarginMode": "ISOLATED_MARGIN"})
            )
        both = {"symbol": symbol, "buyLeverage": str(leverage), "sellLeverage": str(leverage)}
        await unless(Why.UNCHANGED, self._post("position/set-leverage", both))

    async def enter(self, plan: OrderPlan, client_id: str, bracket_id: str) -> Progress | None:
        order = _market(plan.symbol, plan.side is Side.LONG, plan.quantity, client_id)
        order |= {"stopLoss": text(plan.stop), "takeProfit": text(plan.target), "tpslMode": "Full"}
        order |= {"slTriggerBy": "MarkPrice", "tpTriggerBy": "MarkPrice"}
        await self._post("order/create", order, again=False)
        return None

    async def reduce(self, symbol: str, held: Side, quantity: Decimal, client_id: str) -> None:
        order = _market(symbol, held is Side.SHORT, quantity, client_id)
        await self._post("order/create", order | {"reduceOnly": True})

    async def place(self, plan: OrderPlan, leg: Exit, quantity: Decimal, client_id: str) -> None:
        falls = (leg is Exit.STOP) == (plan.side is Side.LONG)
        order = _market(plan.symbol, plan.side is Side.SHORT, quantity, client_id) | {
            "triggerPrice": text(plan.stop if leg is Exit.STOP else plan.target),
            "triggerDirection": 2 if falls else 1,
            "triggerBy": "MarkPrice",
            "reduceOnly": True,
        }
        await self._post("order/create", order)

    @strict
    async def progress(self, symbol: str, client_id: str) -> Progress | None:
        if (row := await self._find(symbol, "orderLinkId", client_id)) is None:
            return None
        done = row["orderStatus"] not in _WORKING
        return Progress(done, optional(row["cumExecQty"]), optional(row["avgPrice"]))

    @strict
    async def fired(self, symbol: str, order_id: str) -> bool:
        row = await self._find(symbol, "orderId", order_id)
        if row is None or row["orderStatus"] in ("Untriggered", "Deactivated"):
            return False
        return not str(row.get("cancelType")).startswith("CancelBy")

    async def cancel(self, order: Order) -> None:
        await self._post("order/cancel", {"symbol": order.symbol, "orderId": order.id})

    async def withdraw(self, symbol: str, client_id: str) -> None:
        await self._post("order/cancel", {"symbol": symbol, "orderLinkId": client_id})

    @strict
    async def fills(self, symbol: str, since: int, until: int) -> Sequence[Fill]:
        done = await self._executions(symbol, since, until)
        return [_fill(row) for row in done if row["execType"] not in ("Funding", "Settle")]

    @strict
    async def funding_paid(self, symbol: str, since: int, until: int) -> Decimal:
        paid = await self._executions(symbol, since, until, execType="Funding")
        return sum((number(row["execFee"]) for row in paid), ZERO)

    async def _executions(self, symbol: str, since: int, until: int, **only: str) -> list[Row]:
        found: dict[str, Row] = {}
        for start, end in base.weeks(since, until):
            query = {"symbol": symbol, "startTime": start, "endTime": end, "limit": 100, **only}
            page = await self._pages("GET private v5/execution/list", **query)
            found |= {row["execId"]: row for row in reversed(page)}
        return sorted(found.values(), key=lambda row: int(row["execTime"]))

    async def _find(self, symbol: str, key: str, value: str) -> Row | None:
        """The live list forgets closed orders when the venue restarts, and the history lags."""
        for path in ("realtime", "history"):
            query = _LINEAR | {"symbol": symbol, key: value}
            reply = await self._wire.signed(f"GET private v5/order/{path}", query)
            if found := [row for row in rows(reply["result"]["list"]) if row[key] == value]:
                return dict(found[0])
        return None

    @strict
    async def _open(self, **which: str) -> list[Order]:
        found = await self._pages("GET private v5/order/realtime", limit=50, **which)
        unique = {row["orderId"]: row for row in found if row["orderStatus"] in _WORKING}
        return [_order(row) for row in unique.values()]

    async def _pages(self, route: str, **query: Any) -> list[Row]:
        """The last page may have a cursor too, so the list can end with an empty one."""
        found: list[Row] = []
        query |= _LINEAR
        for _ in range(base.MOST_PAGES):
            public = " public " in route
            ask = self._wire.public(route, **query) if public else self._wire.signed(route, query)
            result = (await ask)["result"]
            found += rows(result["list"])
            cursor = result.get("nextPageCursor")
            if not result["list"] or not cursor or cursor == query.get("cursor"):
                return found
            query["cursor"] = cursor
        raise VenueError("Bybit's list has no last page")

    async def _market(self, path: str, **query: Any) -> list[Any]:
        route = f"GET public v5/market/{path}"
        return rows(
            (await self._wire.bulk("public", 1, route, **query, **_LINEAR))["result"]["list"]
        )

    @strict
    async def _post(self, path: str, body: Row, again: bool = True) -> None:
        reply = await self._wire.signed(f"POST private v5/{path}", {**_LINEAR, **body}, again=again)
        if "retCode" not in reply:
            raise VenueError("Bybit's reply says neither yes nor no")


def _contract(row: Row) -> Contract:
    lot = row["lotSizeFilter"]
    instrument = Instrument(
        tick=number(row["priceFilter"]["tickSize"]),
        lot=number(lot["qtyStep"]),
        min_quantity=number(lot["minOrderQty"]),
        min_notional=optional(lot.get("minNotionalValue")),
        max_quantity=number(lot["maxMktOrderQty"]),
    )
    listing = Listing(instrument, int(row["launchTime"]), int(row["deliveryTime"] or 0) or None)
    return Contract(listing, row["status"] == "Trading")


def _market(symbol: str, buy: bool, quantity: Decimal, client_id: str) -> dict[str, Any]:
    return {
        "symbol": symbol,
        "side": "Buy" if buy else "Sell",
        "orderType": "Market",
        "qty": text(quantity),
        "orderLinkId": client_id,
        "positionIdx": 0,
    }


def _side(row: Row) -> Side:
    return {"Buy": Side.LONG, "Sell": Side.SHORT}[row["side"]]


def _order(row: Row) -> Order:
    price = optional(row["triggerPrice"]) if row["orderStatus"] == "Untriggered" else ZERO
    whole = row["stopOrderType"] in ("StopLoss", "TakeProfit")
    is_stop = (int(row["triggerDirection"] or 0) == 2) == (row["side"] == "Sell")
    return Order(
        row["symbol"],
        row["orderId"],
        row["orderLinkId"] or "",
        None if whole else number(row["qty"]),
        stop=price if price and is_stop and row["orderType"] == "Market" else None,
        target=price if price and not is_stop else None,
        of_position=whole,
    )


def _fill(row: Row) -> Fill:
    cause = _CAUSES.get(row["execType"]) or _CAUSES.get(row.get("stopOrderType", ""))
    amounts = number(row["execQty"]), number(row["execPrice"]), optional(row["execFee"])
    return Fill(int(row["execTime"]), _side(row), *amounts, row["orderLinkId"] or "", cause)
