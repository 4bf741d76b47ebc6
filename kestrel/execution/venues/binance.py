"""Binance USD-M. Stops are "algo orders" with endpoints of their own, and cannot be attached."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from kestrel.domain.market import Candles, Instrument, Quote, Series
from kestrel.domain.setup import Side
from kestrel.domain.source import Activity, Listing
from kestrel.domain.times import span_text
from kestrel.domain.trade import ZERO, Exit, OrderPlan
from kestrel.execution.ids import stem_of
from kestrel.execution.venue import (
    Balance,
    Fill,
    Holding,
    KeyFacts,
    Order,
    Progress,
    Refused,
    Why,
    together,
    unless,
)
from kestrel.execution.venues import base
from kestrel.execution.venues.base import Contract, Row, number, optional, rows, strict, text
from kestrel.execution.venues.wire import Dialect

_NEVER_DELISTS = 4133404800000
_PAGE = 1000
_FORCED = {
    "autoclose-": Exit.LIQUIDATION,
    "adl_autoclose": Exit.LIQUIDATION,
    "settlement_autoclose-": Exit.DELISTING,
}


def _error(reply: Any) -> tuple[str, str] | None:
    code = str(reply.get("code", 200)) if isinstance(reply, dict) else "200"
    return None if code in ("200", "0") else (code, str(reply.get("msg")))


DIALECT = Dialect(
    name="Binance",
    clock="GET fapiPublic time",
    read_time=lambda reply: int(reply["serverTime"]),
    read_error=_error,
    refusals={
        Why.CLOCK: "-1021 -5028",
        Why.BUSY: "-1003 -1008 -1015",
        Why.KEY: "-1002 -1022 -2008 -2014 -2015",
        Why.CROSSED: "-2021 -4142",
        Why.NOTHING_TO_REDUCE: "-2022",
        Why.TOO_SMALL: "-4164 -4003 -4004",
        Why.DUPLICATE: "-4116",
        Why.NOT_FOUND: "-2011 -2013",
        Why.UNCHANGED: "-4046 -4059",
        Why.UNLISTED: "-1121 -1122 -4140 -4141",
        Why.INVALID: "-1102 -1106 -1111 -2018 -2019 -2027 -4005 -4014 -4015 -4028 -4045 -4047 "
        "-4048 -4061 -4067 -4068 -4120 -4131 -4168 -4400",
    },
    outages="-1000 -1001 -1006 -1007",
    # Of 2,400 a minute, this takes 1,300 at most. The rest is for orders and the clock.
    lanes={"weight": (15, 400), "funding": (0.9, 220), "interest": (2, 200)},
)


class Binance(base.BaseVenue):
    attaches = False
    page_size = _PAGE

    @strict
    async def _read_contracts(self) -> Mapping[str, Contract]:
        reply = await self._wire.public("GET fapiPublic exchangeInfo")
        return {
            row["symbol"]: _contract(row)
            for row in rows(reply["symbols"])
            if row["contractType"] == "PERPETUAL" and row["marginAsset"] == "USDT"
        }

    @strict
    async def activity(self) -> Mapping[str, Activity]:
        days, books = await together(
            self._wire.bulk("weight", 40, "GET fapiPublic ticker/24hr"),
            self._wire.bulk("weight", 5, "GET fapiPublic ticker/bookTicker"),
        )
        spreads = {b["symbol"]: base.spread_pct(b["bidPrice"], b["askPrice"]) for b in rows(books)}
        return {
            day["symbol"]: Activity(optional(day["quoteVolume"]), spreads.get(day["symbol"]))
            for day in rows(days)
        }

    @strict
    async def candles(self, symbol: str, timeframe: int, since: int, count: int) -> Candles:
        count = min(count, _PAGE)
        weight = 1 if count < 100 else 2 if count < 500 else 5
        query = {"symbol": symbol, "interval": span_text(timeframe), "limit": count}
        query |= {"startTime": since, "endTime": since + count * timeframe - 1}
        page = await self._wire.bulk("weight", weight, "GET fapiPublic klines", **query)
        return base.candles_of(page, timeframe, since, count)

    @strict
    async def funding(self, symbol: str, since: int) -> Series:
        points: list[tuple[int, str]] = []
        for _ in range(base.MOST_PAGES):
            query = {"symbol": symbol, "startTime": points[-1][0] + 1 if points else max(since, 1)}
            route = "GET fapiPublic fundingRate"
            page = rows(await self._wire.bulk("funding", 1, route, limit=_PAGE, **query))
            points += [(int(row["fundingTime"]), row["fundingRate"]) for row in page]
            if len(page) < _PAGE:
                break
        return base.series_of(points, since)

    @strict
    async def open_interest(self, symbol: str, since: int) -> Series:
        query = {"symbol": symbol, "period": "1h", "startTime": since, "limit": 500}
        page = await self._wire.bulk("interest", 1, "GET fapiData openInterestHist", **query)
        return base.series_of(((r["timestamp"], r["sumOpenInterest"]) for r in rows(page)), since)

    @strict
    async def quote(self, symbol: str) -> Quote:
        book, index = await together(
            self._wire.public("GET fapiPublic ticker/bookTicker", symbol=symbol),
            self._wire.public("GET fapiPublic premiumIndex", symbol=symbol),
        )
        prices = book["bidPrice"], book["askPrice"], index["markPrice"]
        return base.quote_of(symbol, index["time"], *prices)

    @strict
    async def facts(self) -> KeyFacts:
        """No field tells a sub-account, and the demo environment cannot describe a key."""
        hedged = (await self._wire.signed("GET fapiPrivate positionSide/dual"))["dualSidePosition"]
        balances = rows(await self._wire.signed("GET fapiPrivateV3 balance"))
        account = str(balances[0]["accountAlias"])
        if self._testnet:
            return KeyFacts(account, None, None, bool(hedged))
        key = await self._wire.signed("GET sapi account/apiRestrictions")
        mend = "the key may not trade futures: tick Enable Futures in Binance's API management"
        obstacles = () if key.get("enableFutures", True) else (mend,)
        return KeyFacts(account, bool(key["enableWithdrawals"]), None, bool(hedged), obstacles)

    @strict
    async def balance(self) -> Balance:
        for row in rows((await self._wire.signed("GET fapiPrivateV3 account"))["assets"]):
            if row["asset"] == "USDT":
                return Balance(number(row["marginBalance"]), number(row["availableBalance"]))
        return Balance(ZERO, ZERO)

    @strict
    async def _read_holdings(self) -> Mapping[str, Holding]:
        return {
            row["symbol"]: Holding(
                Side.LONG if amount > 0 else Side.SHORT,
                abs(amount),
                optional(row["entryPrice"]),
                optional(row["markPrice"]),
                optional(row.get("liquidationPrice")),
            )
            for row in rows(await self._wire.signed("GET fapiPrivateV3 positionRisk"))
            if (amount := number(row["positionAmt"]))
        }

    @strict
    async def orders(self) -> Sequence[Order]:
        plain, algos = await together(
            self._wire.signed("GET fapiPrivate openOrders"),
            self._wire.signed("GET fapiPrivate openAlgoOrders"),
        )
        return [
            Order(row["symbol"], str(row["orderId"]), row["clientOrderId"], number(row["origQty"]))
            for row in rows(plain)
        ] + [_trigger(row) for row in rows(algos)]

    @strict
    async def triggers(self, symbol: str) -> Sequence[Order]:
        reply = await self._wire.signed("GET fapiPrivate openAlgoOrders", {"symbol": symbol})
        return [_trigger(row) for row in rows(reply)]

    async def prepare(self, symbol: str, leverage: int) -> None:
        lever = {"symbol": symbol, "leverage": leverage}
        await together(self._isolate(symbol), self._wire.signed("POST fapiPrivate leverage", lever))

    @strict
    async def enter(self, plan: OrderPlan, client_id: str, bracket_id: str) -> Progress | None:
        order = _market(plan.symbol, plan.side is Side.LONG, plan.quantity, client_id)
        return _progress(await self._wire.signed("POST fapiPrivate order", order, again=False))

    async def reduce(self, symbol: str, held: Side, quantity: Decimal, client_id: str) -> None:
        order = _market(symbol, held is Side.SHORT, quantity, client_id)
        await self._wire.signed("POST fapiPrivate order", order | {"reduceOnly": "true"})

    async def place(self, plan: OrderPlan, leg: Exit, quantity: Decimal, client_id: str) -> None:
        order = {
            "algoType": "CONDITIONAL",
            "symbol": plan.symbol,
            "side": "SELL" if plan.side is Side.LONG else "BUY",
            "type": "STOP_MARKET" if leg is Exit.STOP else "TAKE_PROFIT_MARKET",
            "quantity": text(quantity),
            "triggerPrice": text(plan.stop if leg is Exit.STOP else plan.target),
            "workingType": "MARK_PRICE",
            "reduceOnly": "true",
            "clientAlgoId": client_id,
        }
        await self._wire.signed("POST fapiPrivate algoOrder", order)

    @strict
    async def progress(self, symbol: str, client_id: str) -> Progress | None:
        query = {"symbol": symbol, "origClientOrderId": client_id}
        row = await unless(Why.NOT_FOUND, self._wire.signed("GET fapiPrivate order", query))
        return None if row is None else _progress(row)

    @strict
    async def fired(self, symbol: str, order_id: str) -> bool:
        request = self._wire.signed("GET fapiPrivate algoOrder", {"algoId": order_id})
        row = await unless(Why.NOT_FOUND, request)
        return row is not None and row["algoStatus"] not in ("NEW", "CANCELED", "EXPIRED")

    async def cancel(self, order: Order) -> None:
        query = {"symbol": order.symbol, "algoId": order.id}
        await self._wire.signed("DELETE fapiPrivate algoOrder", query)

    async def withdraw(self, symbol: str, client_id: str) -> None:
        query = {"symbol": symbol, "origClientOrderId": client_id}
        await self._wire.signed("DELETE fapiPrivate order", query)

    @strict
    async def fills(self, symbol: str, since: int, until: int) -> Sequence[Fill]:
        trades = await self._history("userTrades", "id", {"symbol": symbol}, since, until)
        names = await self._client_ids(symbol, {str(row["orderId"]) for row in trades})
        if not all(map(stem_of, names.values())):
            # A stop's trades hang on a child order, which has ids of its own.
            algos = await self._history("allAlgoOrders", "algoId", {"symbol": symbol}, since, until)
            names |= {str(row.get("actualOrderId")): row["clientAlgoId"] for row in algos}
        trades.sort(key=lambda row: (int(row["time"]), int(row["id"])))
        return [_fill(row, names[str(row["orderId"])]) for row in trades]

    @strict
    async def funding_paid(self, symbol: str, since: int, until: int) -> Decimal:
        query = {"symbol": symbol, "incomeType": "FUNDING_FEE"}
        incomes = await self._history("income", "tranId", query, since, until)
        return -sum((number(row["income"]) for row in incomes), ZERO)

    @strict
    async def _isolate(self, symbol: str) -> None:
        """A symbol that is isolated already may be refused for open orders that do not exist."""
        margin = {"symbol": symbol, "marginType": "ISOLATED"}
        try:
            await unless(Why.UNCHANGED, self._wire.signed("POST fapiPrivate marginType", margin))
        except Refused as refusal:
            if refusal.why is not Why.INVALID:
                raise
            config = await self._wire.signed("GET fapiPrivate symbolConfig", {"symbol": symbol})
            if config[0]["marginType"] != "ISOLATED":
                raise

    async def _history(self, path: str, key: str, query: Row, since: int, until: int) -> list[Row]:
        found: dict[Any, Row] = {}
        for start, end in base.weeks(since, until):
            while True:
                window = {**query, "startTime": start, "endTime": end, "limit": _PAGE}
                page = rows(await self._wire.signed(f"GET fapiPrivate {path}", window))
                found |= {row[key]: row for row in page}
                if len(page) < _PAGE:
                    break
                start = max(start + 1, int(page[-1].get("time") or page[-1]["createTime"]))
        return list(found.values())

    async def _client_ids(self, symbol: str, order_ids: set[str]) -> dict[str, str]:
        """A trade names its order only by the venue's id."""
        names = {}
        for order_id in sorted(order_ids):
            query = {"symbol": symbol, "orderId": order_id}
            row = await unless(Why.NOT_FOUND, self._wire.signed("GET fapiPrivate order", query))
            names[order_id] = row["clientOrderId"] if row else ""
        return names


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
    listing = Listing(instrument, int(row["onboardDate"]), ends if ends < _NEVER_DELISTS else None)
    return Contract(listing, row["status"] == "TRADING")


def _market(symbol: str, buy: bool, quantity: Decimal, client_id: str) -> dict[str, str]:
    return {
        "symbol": symbol,
        "side": "BUY" if buy else "SELL",
        "type": "MARKET",
        "quantity": text(quantity),
        "newClientOrderId": client_id,
        "newOrderRespType": "RESULT",
    }


def _progress(row: Row) -> Progress:
    done = row["status"] not in ("NEW", "PARTIALLY_FILLED")
    return Progress(done, number(row["executedQty"]), optional(row.get("avgPrice")))


def _trigger(row: Row) -> Order:
    price, kind = optional(row["triggerPrice"]), row["orderType"]
    return Order(
        row["symbol"],
        str(row["algoId"]),
        row["clientAlgoId"],
        None if row.get("closePosition") else optional(row["quantity"]),
        stop=price if kind == "STOP_MARKET" else None,
        target=price if kind == "TAKE_PROFIT_MARKET" else None,
    )


def _fill(row: Row, client_id: str) -> Fill:
    quantity, price = number(row["qty"]), number(row["price"])
    fee = base.fee_in_usdt(abs(number(row["commission"])), row["commissionAsset"], quantity * price)
    cause = next((why for start, why in _FORCED.items() if client_id.startswith(start)), None)
    side = Side.LONG if row["side"] == "BUY" else Side.SHORT
    return Fill(int(row["time"]), side, quantity, price, fee, client_id, cause)
