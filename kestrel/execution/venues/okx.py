"""OKX. Sizes are in contracts, and the margin mode is named on each order.

An entry carries its stop and target as one "oco" order, which appears once it is wholly filled.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from kestrel.domain.errors import VenueError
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

_SUFFIX = "-USDT-SWAP"
_PAGE = 100
_RECENT_CANDLES = 1400
_CATEGORIES = {
    "full_liquidation": Exit.LIQUIDATION,
    "partial_liquidation": Exit.LIQUIDATION,
    "adl": Exit.LIQUIDATION,
    "delivery": Exit.DELISTING,
}
_SUBTYPES = {str(n): Exit.LIQUIDATION for n in (*range(100, 108), *range(125, 129))} | {
    "112": Exit.DELISTING,
    "113": Exit.DELISTING,
}


def _error(reply: Any) -> tuple[str, str] | None:
    """An order's own code may be a failure under an envelope that says success."""
    if not isinstance(reply, dict):
        return None
    for row in data if isinstance(data := reply.get("data"), list) else ():
        if isinstance(row, dict) and str(row.get("sCode") or 0) != "0":
            return str(row["sCode"]).partition("_")[0], str(row.get("sMsg"))
    code = str(reply.get("code", 0))
    return None if code == "0" else (code, str(reply.get("msg")))


DIALECT = Dialect(
    name="OKX",
    clock="GET public public/time",
    read_time=lambda reply: int(reply["data"][0]["ts"]),
    read_error=_error,
    refusals={
        Why.CLOCK: "50102",
        # The last three come while a contract or its funding is being settled.
        Why.BUSY: "50011 50061 50023 51029 51030",
        Why.KEY: "50101 50103 50104 50105 50110 50111 50113 50119 50120",
        Why.CROSSED: "51277 51278 51279 51280 51300 51302 51303 51304",
        Why.NOTHING_TO_REDUCE: "51169 51170",
        Why.TOO_SMALL: "51020",
        Why.DUPLICATE: "51016 51065",
        Why.NOT_FOUND: "51400 51603",
        Why.UNLISTED: "51001 51027 51028",
        Why.INVALID: "50014 51000 51004 51008 51010 51046 51047 51048 51049 51050 51051 51052 "
        "51053 51121 51202 59000 59102",
    },
    outages="50001 50004 50013 50026 51054 51149",
    lanes={
        "candles": (14, 10),
        "history": (7, 5),
        "tickers": (7, 5),
        "statistics": (3, 3),
        "positions": (3, 4),
    },
)


class Okx(base.BaseVenue):
    attaches = True
    page_size = 300

    @strict
    async def _read_contracts(self) -> Mapping[str, Contract]:
        reply = await self._wire.public("GET public public/instruments", instType="SWAP")
        # A contract that has only been announced has no terms yet.
        ready = [row for row in _usdt(reply["data"]) if row["ctVal"] and row["tickSz"]]
        return {_symbol(row): _contract(row) for row in ready}

    @strict
    async def activity(self) -> Mapping[str, Activity]:
        """There is no turnover in USDT, only in coins."""
        return {
            _symbol(row): Activity(
                optional(row["volCcy24h"]) * optional(row["last"]),
                base.spread_pct(row["bidPx"], row["askPx"]),
            )
            for row in _usdt(await self._market("tickers", "market/tickers", instType="SWAP"))
        }

    @strict
    async def candles(self, symbol: str, timeframe: int, since: int, count: int) -> Candles:
        count = min(count, self.page_size)
        recent = await self._wire.now() - since < _RECENT_CANDLES * timeframe
        lane, path = ("candles", "candles") if recent else ("history", "history-candles")
        query = {"instId": _id(symbol), "bar": span_text(timeframe).replace("h", "H")}
        window = {"before": max(since - 1, 0), "after": since + count * timeframe, "limit": count}
        page = await self._market(lane, f"market/{path}", **query, **window)
        return base.candles_of(page, timeframe, since, count, volume=6)

    @strict
    async def funding(self, symbol: str, since: int) -> Series:
        points: list[tuple[int, str]] = []
        for _ in range(base.MOST_PAGES):
            query = {"instId": _id(symbol), "limit": _PAGE}
            query |= {"after": min(points)[0]} if points else {}
            page = await self._market("history", "public/funding-rate-history", **query)
            points += [(int(r["fundingTime"]), r["realizedRate"] or r["fundingRate"]) for r in page]
            if len(page) < _PAGE or min(points)[0] <= since:
                break
        return base.series_of(points, since)

    @strict
    async def open_interest(self, symbol: str, since: int) -> Series:
        path = "rubik/stat/contracts/open-interest-history"
        page = await self._market("statistics", path, instId=_id(symbol), period="1H", limit=_PAGE)
        return base.series_of((row[:2] for row in page), since)

    @strict
    async def quote(self, symbol: str) -> Quote:
        replies = await together(
            self._wire.public("GET public market/ticker", instId=_id(symbol)),
            self._wire.public("GET public public/mark-price", instType="SWAP", instId=_id(symbol)),
        )
        book, mark = (reply["data"][0] for reply in replies)
        return base.quote_of(symbol, mark["ts"], book["bidPx"], book["askPx"], mark["markPx"])

    @strict
    async def facts(self) -> KeyFacts:
        config = (await self._ask("GET account/config"))[0]
        allowed, obstacles = config["perm"].split(","), []
        if "trade" not in allowed:
            obstacles.append("the key may not trade: give it the Trade permission")
        if str(config["acctLv"]) != "2":
            obstacles.append("isolated margin needs the account in Futures mode: switch it on OKX")
        master, hedged = config["uid"] == config["mainUid"], config["posMode"] != "net_mode"
        return KeyFacts(str(config["uid"]), "withdraw" in allowed, master, hedged, tuple(obstacles))

    @strict
    async def balance(self) -> Balance:
        for row in rows((await self._ask("GET account/balance", {"ccy": "USDT"}))[0]["details"]):
            if row["ccy"] == "USDT":
                return Balance(number(row["eq"]), number(row["availBal"]))
        return Balance(ZERO, ZERO)

    @strict
    async def _read_holdings(self) -> Mapping[str, Holding]:
        """A cross position is apart from the isolated one that Kestrel's orders act on."""
        held = {}
        found = _usdt(await self._ask("GET account/positions", {"instType": "SWAP"}))
        for row in sorted(found, key=lambda row: row["mgnMode"] == "isolated"):
            if count := optional(row["pos"]):
                side = Side.SHORT if count < 0 or row["posSide"] == "short" else Side.LONG
                prices = (optional(row[key]) for key in ("avgPx", "markPx", "liqPx"))
                held[_symbol(row)] = Holding(side, abs(count) * await self._size(row), *prices)
        return held

    @strict
    async def orders(self) -> Sequence[Order]:
        plain, *algos = await together(
            self._pages("trade/orders-pending", "ordId"),
            *(
                self._pages("trade/orders-algo-pending", "algoId", ordType=kind)
                for kind in ("conditional,oco", "trigger", "move_order_stop")
            ),
        )
        return [
            Order(_symbol(row), row["ordId"], row.get("algoClOrdId") or row["clOrdId"], ZERO)
            for row in _usdt(plain)
        ] + [await self._trigger(row) for page in algos for row in _usdt(page)]

    @strict
    async def triggers(self, symbol: str) -> Sequence[Order]:
        which = {"instId": _id(symbol), "ordType": "conditional,oco"}
        found = await self._pages("trade/orders-algo-pending", "algoId", **which)
        return [await self._trigger(row) for row in found]

    async def prepare(self, symbol: str, leverage: int) -> None:
        await self._contract(symbol)
        body = {"instId": _id(symbol), "lever": str(leverage), "mgnMode": "isolated"}
        await self._ask("POST account/set-leverage", body)

    async def enter(self, plan: OrderPlan, client_id: str, bracket_id: str) -> Progress | None:
        order = await self._order(plan.symbol, plan.side is Side.LONG, plan.quantity, client_id)
        legs = _leg("sl", plan.stop) | _leg("tp", plan.target)
        order["attachAlgoOrds"] = [legs | {"attachAlgoClOrdId": bracket_id}]
        await self._ask("POST trade/batch-orders", [order], again=False)
        return None

    async def reduce(self, symbol: str, held: Side, quantity: Decimal, client_id: str) -> None:
        order = await self._order(symbol, held is Side.SHORT, quantity, client_id)
        await self._ask("POST trade/batch-orders", [order | {"reduceOnly": True}])

    async def place(self, plan: OrderPlan, leg: Exit, quantity: Decimal, client_id: str) -> None:
        order = await self._order(plan.symbol, plan.side is Side.SHORT, quantity, client_id)
        order |= _leg("sl", plan.stop) if leg is Exit.STOP else _leg("tp", plan.target)
        order |= {"ordType": "conditional", "algoClOrdId": client_id}
        await self._ask(
            "POST trade/order-algo", order | {"reduceOnly": True, "cxlOnClosePos": True}
        )

    @strict
    async def progress(self, symbol: str, client_id: str) -> Progress | None:
        if not (row := await self._find("order", instId=_id(symbol), clOrdId=client_id)):
            return None
        filled = optional(row["accFillSz"]) * (await self._contract(symbol)).size
        done = row["state"] not in ("live", "partially_filled")
        return Progress(done, filled, optional(row["avgPx"]))

    @strict
    async def fired(self, symbol: str, order_id: str) -> bool:
        row = await self._find("order-algo", algoId=order_id)
        return bool(row) and row["state"] not in ("live", "pause", "canceled")

    async def cancel(self, order: Order) -> None:
        body = [{"instId": _id(order.symbol), "algoId": order.id}]
        await self._ask("POST trade/cancel-algos", body)

    async def withdraw(self, symbol: str, client_id: str) -> None:
        await self._ask("POST trade/cancel-order", {"instId": _id(symbol), "clOrdId": client_id})

    @strict
    async def fills(self, symbol: str, since: int, until: int) -> Sequence[Fill]:
        """A fill does not name the stop that it came from: its order does."""
        query = {"instId": _id(symbol), "begin": since, "end": until}
        if not (found := await self._pages("trade/fills-history", "billId", **query)):
            return []
        contract = await unless(Why.UNLISTED, self._contract(symbol))
        size = contract.size if contract else _size_by_fee(found)
        unnamed = {row["ordId"] for row in found if row["ordId"] and not stem_of(row["clOrdId"])}
        orders = {
            n: await unless(Why.UNLISTED, self._find("order", instId=_id(symbol), ordId=n))
            for n in sorted(unnamed)
        }
        found.sort(key=lambda row: (int(row["ts"]), int(row["billId"])))
        return [_fill(row, orders.get(row["ordId"]) or {}, size) for row in found]

    @strict
    async def funding_paid(self, symbol: str, since: int, until: int) -> Decimal:
        """Isolated funding comes out of the position's margin, so `balChg` may be zero."""
        bills = await self._pages("account/bills-archive", "billId", type=8, begin=since, end=until)
        own = (row for row in bills if row["instId"] == _id(symbol))
        return -sum((optional(row["pnl"]) or optional(row["balChg"]) for row in own), ZERO)

    async def _order(self, symbol: str, buy: bool, coins: Decimal, name: str) -> dict[str, Any]:
        return {
            "instId": _id(symbol),
            "tdMode": "isolated",
            "side": "buy" if buy else "sell",
            "ordType": "market",
            "sz": text(coins / (await self._contract(symbol)).size),
            "clOrdId": name,
        }

    async def _trigger(self, row: Row) -> Order:
        return Order(
            _symbol(row),
            row["algoId"],
            row["algoClOrdId"],
            None
            if row.get("closeFraction") == "1"
            else optional(row["sz"]) * await self._size(row),
            stop=optional(row.get("slTriggerPx")) or None,
            target=optional(row.get("tpTriggerPx")) or None,
        )

    async def _size(self, row: Row) -> Decimal:
        """One contract that is no longer listed must not make the whole account unreadable."""
        contract = await unless(Why.UNLISTED, self._contract(_symbol(row)))
        return contract.size if contract else Decimal(1)

    async def _find(self, kind: str, **query: str) -> Row:
        found = await unless(Why.NOT_FOUND, self._ask(f"GET trade/{kind}", query))
        return {} if found is None else found[0]

    async def _pages(self, path: str, key: str, **query: Any) -> list[Row]:
        found: list[Row] = []
        for _ in range(base.MOST_PAGES):
            older = {"after": found[-1][key]} if found else {}
            page = await self._ask(
                f"GET {path}", {"instType": "SWAP", "limit": _PAGE} | query | older
            )
            found += page
            if len(page) < _PAGE:
                return found
        raise VenueError("OKX's list has no last page")

    async def _market(self, lane: str, path: str, **query: Any) -> list[Any]:
        return rows((await self._wire.bulk(lane, 1, f"GET public {path}", **query))["data"])

    @strict
    async def _ask(self, route: str, params: Any = None, again: bool = True) -> list[Any]:
        reply = await self._wire.signed(route.replace(" ", " private "), params, again=again)
        return rows(reply["data"])


def _id(symbol: str) -> str:
    return symbol.removesuffix("USDT") + _SUFFIX


def _symbol(row: Row) -> str:
    return str(row["instId"]).removesuffix(_SUFFIX) + "USDT"


def _usdt(found: Any) -> list[Row]:
    return [row for row in rows(found) if row["instId"].endswith(_SUFFIX)]


def _leg(kind: str, price: Decimal) -> dict[str, str]:
    """An order price of -1 means at market."""
    return {f"{kind}TriggerPx": text(price), f"{kind}OrdPx": "-1", f"{kind}TriggerPxType": "mark"}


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
    times = (int(row[key]) if row.get(key) else None for key in ("listTime", "expTime"))
    return Contract(Listing(instrument, *times), row["state"] == "live", size)


def _size_by_fee(fills: Sequence[Row]) -> Decimal:
    """A delisted contract's size is published nowhere, but its fees were charged on it."""
    for row in fills:
        if (fee := optional(row["fee"])) and (rate := optional(row.get("feeRate"))):
            size = abs(fee / rate) / number(row["fillPx"]) / number(row["fillSz"])
            return Decimal(f"{size:.3g}")
    raise Refused(Why.UNLISTED, "OKX no longer lists the contract, so its fills cannot be sized")


def _fill(row: Row, order: Row, size: Decimal) -> Fill:
    return Fill(
        int(row["ts"]),
        Side.LONG if row["side"] == "buy" else Side.SHORT,
        number(row["fillSz"]) * size,
        number(row["fillPx"]),
        -optional(row["fee"]),
        order.get("algoClOrdId") or row["clOrdId"],
        _SUBTYPES.get(row.get("subType", "")) or _CATEGORIES.get(order.get("category", "")),
    )
