"""Orders on OKX. Sizes are in contracts, and the margin mode is named on each order.

An entry carries its stop and target as one "oco" order, which appears once the entry is over.
"""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from math import inf
from typing import Any

from kestrel.domain.engine_state import Transfer
from kestrel.domain.errors import ExchangeError
from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, HOUR
from kestrel.domain.trade import ZERO, Exit, OrderPlan
from kestrel.exchanges import base, ids
from kestrel.exchanges.base import Batch, Row, Span, number, optional, rows, text
from kestrel.exchanges.client import Client
from kestrel.exchanges.okx.dialect import PAGE, in_usdt, inst_id, symbol_of
from kestrel.exchanges.okx.sizes import Sizes
from kestrel.exchanges.port import (
    Balance,
    ExchangePosition,
    Fill,
    KeyInfo,
    OpenOrder,
    OrderStatus,
    Reason,
    Rejected,
    together,
    unless,
)

_FILLS = "trade/fills", "trade/fills-history"
_BILLS = "account/bills", "account/bills-archive"
_RECENT = 2 * DAY
"""What is older comes from an archive, which lags. The recent lists go back 3 and 7 days."""
_RATE_SECONDS = 3600
_TRANSFERS = ("1", "11", "12", "26", "27", "28", "30", "33")
"""The bill types of transfers, conversions, bots, structured products and loans."""
_SWAPS = {"instType": "SWAP"}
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


class Okx(base.BaseExchange):
    attaches, reuses_ids = True, True
    _positions_path = "account/positions"
    _triggers_path, _many_symbols = "trade/orders-algo-pending", 3

    def __init__(self, client: Client, market: base.BaseMarket, testnet: bool) -> None:
        super().__init__(client, market, testnet)
        self._sizes = Sizes(market)
        paths = *_FILLS, "account/trade-fee"
        self._fills = Batch(self._read_fills, lambda: max(map(client.backlog, paths)))
        self._bills = Batch(self._read_bills, lambda: max(map(client.backlog, _BILLS)))
        self._taker_rate, self._rate_read = ZERO, -inf

    async def key_info(self) -> KeyInfo:
        config = (await self._ask("GET account/config"))[0]
        allowed, obstacles = config["perm"].split(","), []
        if "trade" not in allowed:
            obstacles.append("the key may not trade: give it the Trade permission")
        if str(config["acctLv"]) != "2":
            obstacles.append("isolated margin needs the account in Futures mode: switch it on OKX")
        master, hedged = config["uid"] == config["mainUid"], config["posMode"] != "net_mode"
        return KeyInfo(str(config["uid"]), "withdraw" in allowed, master, hedged, tuple(obstacles))

    async def balance(self) -> Balance:
        for row in rows((await self._ask("GET account/balance", {"ccy": "USDT"}))[0]["details"]):
            if row["ccy"] == "USDT":
                margin = optional(row.get("isoEq")) + optional(row.get("imr"))
                return Balance(number(row["eq"]), number(row["availBal"]), margin)
        return Balance(ZERO, ZERO)

    async def _read_positions(self) -> Mapping[str, ExchangePosition]:
        """A cross position is apart from the isolated one that Kestrel's orders act on."""
        held = {}
        reading = self._ask("GET account/positions", _SWAPS)
        found, _ = await together(reading, self._market.load())
        for row in sorted(in_usdt(found), key=lambda row: row["mgnMode"] == "isolated"):
            if count := optional(row["pos"]):
                side = Side.SHORT if count < 0 or row["posSide"] == "short" else Side.LONG
                prices = (optional(row[key]) for key in ("avgPx", "markPx", "liqPx"))
                held[symbol_of(row)] = ExchangePosition(
                    side, abs(count) * await self._sizes.of_position(row), *prices
                )
        return held

    async def orders(self) -> Sequence[OpenOrder]:
        plain, *algos = await together(
            self._pages("trade/orders-pending", "ordId"),
            *(
                self._pages("trade/orders-algo-pending", "algoId", ordType=kind)
                for kind in ("conditional,oco", "trigger", "move_order_stop")
            ),
        )
        return [
            OpenOrder(symbol_of(row), row["ordId"], row.get("algoClOrdId") or row["clOrdId"], ZERO)
            for row in in_usdt(plain)
        ] + [await self._trigger(row) for page in algos for row in in_usdt(page)]

    async def _read_triggers(self, symbol: str | None) -> Sequence[OpenOrder]:
        which = {"ordType": "conditional,oco"} | ({"instId": inst_id(symbol)} if symbol else {})
        found = await self._pages("trade/orders-algo-pending", "algoId", **which)
        return [await self._trigger(row) for row in in_usdt(found)]

    async def prepare(self, symbol: str, leverage: int) -> None:
        body = {"instId": inst_id(symbol), "lever": str(leverage), "mgnMode": "isolated"}
        await together(
            self._market.read_for_entry(symbol), self._ask("POST account/set-leverage", body)
        )

    async def enter(self, plan: OrderPlan, client_id: str, bracket_id: str) -> OrderStatus | None:
        try:
            await self._market.confirm_for_entry(plan.symbol)
            order = await self._order(plan.symbol, plan.side is Side.LONG, plan.quantity, client_id)
        except ExchangeError as error:
            message = f"not sent, as the contract's size could not be read: {error}"
            raise Rejected(Reason.BUSY, message) from None
        legs = _leg("sl", plan.stop) | (_leg("tp", plan.target) if plan.target else {})
        order["attachAlgoOrds"] = [legs | {"attachAlgoClOrdId": bracket_id}]
        await self._ask("POST trade/batch-orders", [order], entry=True)
        return None

    async def reduce(self, symbol: str, held: Side, quantity: Decimal, client_id: str) -> None:
        order = await self._order(symbol, held is Side.SHORT, quantity, client_id)
        await self._ask("POST trade/batch-orders", [order | {"reduceOnly": True}])

    async def place(
        self, plan: OrderPlan, leg: Exit, price: Decimal, quantity: Decimal, client_id: str
    ) -> None:
        # Just after a start, a stop cannot wait to hear how large a contract is.
        coins = quantity if self._market.knows(plan.symbol) or leg is not Exit.STOP else None
        order = await self._order(plan.symbol, plan.side is Side.SHORT, coins, client_id)
        order |= _leg("sl" if leg is Exit.STOP else "tp", price)
        order |= {"ordType": "conditional", "algoClOrdId": client_id}
        await self._ask(
            "POST trade/order-algo", order | {"reduceOnly": True, "cxlOnClosePos": True}
        )

    async def amend(self, order: OpenOrder, stop: Decimal | None, quantity: Decimal | None) -> None:
        body = {"instId": inst_id(order.symbol), "algoId": order.id}
        if stop:
            body |= {"newSlTriggerPx": text(stop), "newSlOrdPx": "-1", "newSlTriggerPxType": "mark"}
        if quantity:
            body["newSz"] = text(quantity / (await self._market.contract(order.symbol)).size)
        await self._ask("POST trade/amend-algos", body)

    async def status(self, symbol: str, client_id: str) -> OrderStatus | None:
        finding = self._find("order", instId=inst_id(symbol), clOrdId=client_id)
        # The size may have changed on the entry's way, and this count is what gets booked.
        entry = client_id == ids.client_id(ids.trade_id_of(client_id) or "", ids.Role.ENTRY)
        row, *_ = await together(finding, *([self._sizes.afresh(symbol)] if entry else []))
        if not row:
            return None
        filled = optional(row["accFillSz"]) * (await self._market.contract(symbol)).size
        done = row["state"] not in ("live", "partially_filled")
        return OrderStatus(done, filled, optional(row["avgPx"]))

    async def trigger(self, symbol: str, order_id: str, client_id: str) -> OpenOrder | None:
        key = {"algoId": order_id} if order_id else {"algoClOrdId": client_id}
        row = await self._find("order-algo", **key)
        return await self._trigger(row) if row and row["state"] == "live" else None

    async def fired(self, symbol: str, order_id: str) -> bool:
        row = await self._find("order-algo", algoId=order_id)
        return bool(row) and row["state"] not in ("live", "pause", "canceled")

    async def cancel(self, order: OpenOrder) -> None:
        body = [{"instId": inst_id(order.symbol), "algoId": order.id}]
        await self._ask("POST trade/cancel-algos", body)

    async def cancel_order(self, symbol: str, client_id: str) -> None:
        await self._ask(
            "POST trade/cancel-order", {"instId": inst_id(symbol), "clOrdId": client_id}
        )

    async def fills(self, symbol: str, since: int, until: int) -> Sequence[Fill]:
        """A fill does not name the stop that it came from: its order does."""
        reading = _own(self._fills, Span(symbol, since, until))
        found, _ = await together(reading, self._sizes.afresh(symbol))
        if not found:
            return []
        unnamed = sorted({r["ordId"] for r in found if not ids.trade_id_of(r["clOrdId"])} - {""})
        lookups = (self._find("order", instId=inst_id(symbol), ordId=n) for n in unnamed)
        replies = await together(*(unless(Reason.UNLISTED, lookup) for lookup in lookups))
        orders = dict(zip(unnamed, replies, strict=True))
        found.sort(key=lambda row: (int(row["ts"]), int(row["billId"])))
        sized = zip(found, await self._sizes.of_fills(symbol, found, self._taker_rate), strict=True)
        return [_fill(row, orders.get(row["ordId"]) or {}, size) for row, size in sized]

    async def traded_symbols(self, since: int, until: int) -> set[str]:
        return set(map(symbol_of, in_usdt(await self._history(_FILLS, since, until))))

    async def funding_paid(self, symbol: str, since: int, until: int) -> Decimal:
        """Isolated funding comes out of the position's margin, so `balChg` may be zero."""
        own = await _own(self._bills, Span(symbol, since, until))
        return -sum((optional(row["pnl"]) or optional(row["balChg"]) for row in own), ZERO)

    async def transfers(self, since: int, until: int) -> Sequence[Transfer]:
        return [
            Transfer(row["billId"], int(row["ts"]), number(row["balChg"]))
            for row in await self._history(_BILLS, since, until, ccy="USDT")
            if row["type"] in _TRANSFERS
        ]

    async def _read_fills(self, spans: list[Span]) -> list[Row]:
        which = {"instId": inst_id(spans[0].symbol)} if len(spans) == 1 else {}
        since, until = base.covering(spans)
        reading = self._history(_FILLS, since, until, **which)
        found: list[Row] = (await together(reading, self._read_taker_rate()))[0]
        return found

    async def _read_bills(self, spans: list[Span]) -> list[Row]:
        return await self._history(_BILLS, *base.covering(spans), type=8)

    async def _read_taker_rate(self) -> None:
        """Read the account's fee rate once an hour. Without it, fills go by the listed size."""
        if time.monotonic() - self._rate_read > _RATE_SECONDS:
            with suppress(ExchangeError, LookupError):
                rates = (await self._ask("GET account/trade-fee", _SWAPS))[0]
                self._taker_rate, self._rate_read = optional(rates["takerU"]), time.monotonic()

    async def _history(
        self, paths: Sequence[str], since: int, until: int, **only: Any
    ) -> list[Row]:
        """Read a span's rows from a recent list and, as far as they are older, from its archive."""
        now = await self._client.now()
        spans = (max(since, now - _RECENT), until), (since, min(until, now - _RECENT - 1))
        parts = await together(
            *(
                self._pages(path, "billId", begin=begin, end=end, **only)
                for path, (begin, end) in zip(paths, spans, strict=True)
                if begin <= end
            )
        )
        if abs(self._client.stamp() - now) > HOUR:
            # The clock was wrong, as after the host slept, so the span was cut in the wrong place.
            return await self._history(paths, since, until, **only)
        return [row for part in parts for row in part]

    async def _order(
        self, symbol: str, buy: bool, coins: Decimal | None, name: str
    ) -> dict[str, Any]:
        """An order's parameters. With no `coins`, it is for the whole position."""
        if coins is None:
            size = {"closeFraction": "1"}
        else:
            size = {"sz": text(coins / (await self._market.contract(symbol)).size)}
        return size | {
            "instId": inst_id(symbol),
            "tdMode": "isolated",
            "side": "buy" if buy else "sell",
            "ordType": "market",
            "clOrdId": name,
        }

    async def _trigger(self, row: Row) -> OpenOrder:
        reduces = row.get("reduceOnly") == "true" and row.get("slOrdPx") == "-1"
        return OpenOrder(
            symbol_of(row),
            row["algoId"],
            row["algoClOrdId"],
            None
            if row.get("closeFraction") == "1"
            else optional(row["sz"]) * await self._sizes.of_order(row),
            stop=optional(row.get("slTriggerPx")) or None,
            target=optional(row.get("tpTriggerPx")) or None,
            closes=base.closed_by(row["side"]) if reduces else None,
        )

    async def _find(self, kind: str, **query: str) -> Row:
        found = await unless(Reason.NOT_FOUND, self._ask(f"GET trade/{kind}", query))
        return {} if found is None else found[0]

    async def _pages(self, path: str, key: str, **query: Any) -> list[Row]:
        found: list[Row] = []
        query |= {"limit": PAGE} | ({} if path in _BILLS else _SWAPS)
        for _ in range(base.MOST_PAGES):
            older = {"after": found[-1][key]} if found else {}
            page = await self._ask(f"GET {path}", query | older)
            found += page
            if len(page) < PAGE:
                return found
        raise ExchangeError("OKX's list has no last page")

    async def _ask(self, route: str, params: Any = None, entry: bool = False) -> list[Any]:
        reply = await self._client.signed(route.replace(" ", " private "), params, entry=entry)
        return rows(reply["data"])


def _leg(kind: str, price: Decimal) -> dict[str, str]:
    """An order price of -1 means at market."""
    return {f"{kind}TriggerPx": text(price), f"{kind}OrdPx": "-1", f"{kind}TriggerPxType": "mark"}


async def _own(batch: Batch[Span, list[Row]], span: Span) -> list[Row]:
    """One symbol's rows of a history that may have been read for many."""
    name, found = inst_id(span.symbol), await batch.ask(span)
    return [r for r in found if r["instId"] == name and span.holds(r["ts"])]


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
