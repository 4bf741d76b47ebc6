"""Orders on Binance. Stops are "algo orders" with endpoints of their own, never attached."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from kestrel.domain.engine_state import Transfer
from kestrel.domain.setup import Side
from kestrel.domain.trade import ZERO, Exit, OrderPlan
from kestrel.exchanges import base
from kestrel.exchanges.base import Batch, Row, Span, number, optional, rows, strict, text
from kestrel.exchanges.client import Client
from kestrel.exchanges.ids import trade_id_of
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

_PAGE = 1000
_TRANSFER = re.compile("TRANSFER|COIN_SWAP|AUTO_EXCHANGE|BONUS|REWARD|KICKBACK")
_FORCED = {
    "autoclose-": Exit.LIQUIDATION,
    "adl_autoclose": Exit.LIQUIDATION,
    "settlement_autoclose-": Exit.DELISTING,
}


class Binance(base.BaseExchange):
    attaches, reuses_ids = False, True
    _many_symbols = 40

    def __init__(self, client: Client, market: base.BaseMarket, testnet: bool) -> None:
        super().__init__(client, market, testnet)
        self._funding = Batch(self._read_funding, lambda: client.backlog("income"))

    @strict
    async def key_info(self) -> KeyInfo:
        """What the key may do. Binance marks no sub-account, and its demo describes no key."""
        config = await self._client.signed("GET fapiPrivate accountConfig")
        balances = rows(await self._client.signed("GET fapiPrivateV3 balance"))
        account, withdraws, obstacles = str(balances[0]["accountAlias"]), None, []
        if config["multiAssetsMargin"]:
            obstacles.append("isolated margin needs Single-Asset Mode: switch it on Binance")
        if not self._testnet:
            key = await self._client.signed("GET sapi account/apiRestrictions")
            withdraws = bool(key["enableWithdrawals"])
            if not key.get("enableFutures", True):
                obstacles.append("the key may not trade futures: tick Enable Futures on Binance")
        hedged = bool(config["dualSidePosition"])
        return KeyInfo(account, withdraws, None, hedged, tuple(obstacles))

    @strict
    async def balance(self) -> Balance:
        for row in rows((await self._client.signed("GET fapiPrivateV3 account"))["assets"]):
            if row["asset"] == "USDT":
                sums = "marginBalance", "availableBalance", "positionInitialMargin"
                return Balance(*(number(row[key]) for key in sums))
        return Balance(ZERO, ZERO)

    @strict
    async def _read_positions(self) -> Mapping[str, ExchangePosition]:
        return {
            row["symbol"]: ExchangePosition(
                Side.LONG if amount > 0 else Side.SHORT,
                abs(amount),
                optional(row["entryPrice"]),
                optional(row["markPrice"]),
                optional(row.get("liquidationPrice")),
            )
            for row in rows(await self._client.signed("GET fapiPrivateV3 positionRisk"))
            if (amount := number(row["positionAmt"]))
        }

    @strict
    async def orders(self) -> Sequence[OpenOrder]:
        plain, algos = await together(
            self._client.signed("GET fapiPrivate openOrders"),
            self._client.signed("GET fapiPrivate openAlgoOrders"),
        )
        return [
            OpenOrder(
                row["symbol"], str(row["orderId"]), row["clientOrderId"], number(row["origQty"])
            )
            for row in rows(plain)
        ] + [_trigger(row) for row in rows(algos)]

    @strict
    async def _read_triggers(self, symbol: str | None) -> Sequence[OpenOrder]:
        which = {"symbol": symbol} if symbol else {}
        reply = await self._client.signed("GET fapiPrivate openAlgoOrders", which)
        return [_trigger(row) for row in rows(reply)]

    async def prepare(self, symbol: str, leverage: int) -> None:
        lever = {"symbol": symbol, "leverage": leverage}
        await together(
            self._isolate(symbol), self._client.signed("POST fapiPrivate leverage", lever)
        )

    @strict
    async def enter(self, plan: OrderPlan, client_id: str, bracket_id: str) -> OrderStatus | None:
        order = _at_market(plan.symbol, plan.side is Side.LONG, plan.quantity, client_id)
        return _progress(await self._client.signed("POST fapiPrivate order", order, entry=True))

    async def reduce(self, symbol: str, held: Side, quantity: Decimal, client_id: str) -> None:
        order = _at_market(symbol, held is Side.SHORT, quantity, client_id)
        await self._client.signed("POST fapiPrivate order", order | {"reduceOnly": "true"})

    async def place(
        self, plan: OrderPlan, leg: Exit, price: Decimal, quantity: Decimal, client_id: str
    ) -> None:
        order = {
            "algoType": "CONDITIONAL",
            "symbol": plan.symbol,
            "side": "SELL" if plan.side is Side.LONG else "BUY",
            "type": "STOP_MARKET" if leg is Exit.STOP else "TAKE_PROFIT_MARKET",
            "quantity": text(quantity),
            "triggerPrice": text(price),
            "workingType": "MARK_PRICE",
            "reduceOnly": "true",
            "clientAlgoId": client_id,
        }
        await self._client.signed("POST fapiPrivate algoOrder", order)

    async def amend(self, order: OpenOrder, stop: Decimal | None, quantity: Decimal | None) -> None:
        raise Rejected(Reason.INVALID, "Binance cannot amend a stop")

    @strict
    async def status(self, symbol: str, client_id: str) -> OrderStatus | None:
        query = {"symbol": symbol, "origClientOrderId": client_id}
        row = await unless(Reason.NOT_FOUND, self._client.signed("GET fapiPrivate order", query))
        return None if row is None else _progress(row)

    @strict
    async def trigger(self, symbol: str, order_id: str, client_id: str) -> OpenOrder | None:
        row = await self._algo({"algoId": order_id} if order_id else {"clientAlgoId": client_id})
        return _trigger(row) if row and row["algoStatus"] == "NEW" else None

    @strict
    async def fired(self, symbol: str, order_id: str) -> bool:
        row = await self._algo({"algoId": order_id})
        return row is not None and row["algoStatus"] not in ("NEW", "CANCELED", "EXPIRED")

    async def cancel(self, order: OpenOrder) -> None:
        query = {"symbol": order.symbol, "algoId": order.id}
        await self._client.signed("DELETE fapiPrivate algoOrder", query)

    async def cancel_order(self, symbol: str, client_id: str) -> None:
        query = {"symbol": symbol, "origClientOrderId": client_id}
        await self._client.signed("DELETE fapiPrivate order", query)

    @strict
    async def fills(self, symbol: str, since: int, until: int) -> Sequence[Fill]:
        trades = await self._history("userTrades", "id", {"symbol": symbol}, since, until)
        names = await self._client_ids(symbol, {str(row["orderId"]) for row in trades})
        if not all(map(trade_id_of, names.values())):
            # A stop's trades hang on a child order, which has ids of its own.
            algos = await self._history("allAlgoOrders", "algoId", {"symbol": symbol}, since, until)
            names |= {str(row.get("actualOrderId")): row["clientAlgoId"] for row in algos}
        trades.sort(key=lambda row: (int(row["time"]), int(row["id"])))
        return [await self._fill(row, names[str(row["orderId"])]) for row in trades]

    @strict
    async def traded_symbols(self, since: int, until: int) -> set[str]:
        """The symbols with a fee or a realised PnL, as Binance lists fills only by symbol."""
        return {
            row["symbol"]
            for row in await self._history("income", "tranId", {}, since, until)
            if row["incomeType"] in ("COMMISSION", "REALIZED_PNL")
            and row["symbol"].endswith("USDT")
        }

    @strict
    async def funding_paid(self, symbol: str, since: int, until: int) -> Decimal:
        found = await self._funding.ask(span := Span(symbol, since, until))
        own = (row for row in found if row["symbol"] == symbol and span.holds(row["time"]))
        return -sum((number(row["income"]) for row in own), ZERO)

    @strict
    async def transfers(self, since: int, until: int) -> Sequence[Transfer]:
        return [
            Transfer(f"{kind} {row['tranId']}", int(row["time"]), number(row["income"]))
            for row in await self._history("income", "tranId", {}, since, until)
            if row["asset"] == "USDT" and _TRANSFER.search(kind := row["incomeType"])
        ]

    async def _price(self, symbol: str, minute: int) -> Decimal:
        query = {"symbol": symbol, "interval": "1m", "endTime": minute, "limit": 1}
        return number((await self._client.public("GET fapiPublic klines", **query))[0][1])

    async def _read_funding(self, spans: list[Span]) -> list[Row]:
        """One symbol's weighs as much as the whole account's."""
        which = {"symbol": spans[0].symbol} if len(spans) == 1 else {}
        query = which | {"incomeType": "FUNDING_FEE"}
        return await self._history("income", "tranId", query, *base.covering(spans))

    @strict
    async def _isolate(self, symbol: str) -> None:
        """A symbol that is isolated already may be refused for open orders that do not exist."""
        margin = {"symbol": symbol, "marginType": "ISOLATED"}
        try:
            await unless(
                Reason.UNCHANGED, self._client.signed("POST fapiPrivate marginType", margin)
            )
        except Rejected as rejection:
            if rejection.why is not Reason.INVALID:
                raise
            config = await self._client.signed("GET fapiPrivate symbolConfig", {"symbol": symbol})
            if {row["symbol"]: row["marginType"] for row in config}[symbol] != "ISOLATED":
                raise

    async def _algo(self, query: Row) -> Row | None:
        request = self._client.signed("GET fapiPrivate algoOrder", query)
        return await unless(Reason.NOT_FOUND, request)

    async def _history(self, path: str, key: str, query: Row, since: int, until: int) -> list[Row]:
        found: dict[Any, Row] = {}
        for start, end in base.weeks(since, until):
            while True:
                window = {**query, "startTime": start, "endTime": end, "limit": _PAGE}
                page = rows(await self._client.signed(f"GET fapiPrivate {path}", window))
                found |= {(row.get("symbol"), row.get("incomeType"), row[key]): row for row in page}
                if len(page) < _PAGE:
                    break
                start = max(start + 1, int(page[-1].get("time") or page[-1]["createTime"]))
        return list(found.values())

    async def _fill(self, row: Row, client_id: str) -> Fill:
        time, side = int(row["time"]), Side.LONG if row["side"] == "BUY" else Side.SHORT
        fee = await self._fee_in_usdt(abs(number(row["commission"])), row["commissionAsset"], time)
        cause = next((why for start, why in _FORCED.items() if client_id.startswith(start)), None)
        return Fill(time, side, number(row["qty"]), number(row["price"]), fee, client_id, cause)

    async def _client_ids(self, symbol: str, order_ids: set[str]) -> dict[str, str]:
        """A trade names its order only by the exchange's id."""
        names = {}
        for order_id in sorted(order_ids):
            query = {"symbol": symbol, "orderId": order_id}
            row = await unless(
                Reason.NOT_FOUND, self._client.signed("GET fapiPrivate order", query)
            )
            names[order_id] = row["clientOrderId"] if row else ""
        return names


def _at_market(symbol: str, buy: bool, quantity: Decimal, client_id: str) -> dict[str, str]:
    return {
        "symbol": symbol,
        "side": "BUY" if buy else "SELL",
        "type": "MARKET",
        "quantity": text(quantity),
        "newClientOrderId": client_id,
        "newOrderRespType": "RESULT",
    }


def _progress(row: Row) -> OrderStatus:
    done = row["status"] not in ("NEW", "PARTIALLY_FILLED")
    return OrderStatus(done, number(row["executedQty"]), optional(row.get("avgPrice")))


def _trigger(row: Row) -> OpenOrder:
    price, kind = optional(row["triggerPrice"]), row["orderType"]
    reduces = kind == "STOP_MARKET" and (row.get("closePosition") or row.get("reduceOnly"))
    return OpenOrder(
        row["symbol"],
        str(row["algoId"]),
        row["clientAlgoId"],
        None if row.get("closePosition") else optional(row["quantity"]),
        stop=price if kind == "STOP_MARKET" else None,
        target=price if kind == "TAKE_PROFIT_MARKET" else None,
        closes=base.closed_by(row["side"]) if reduces else None,
    )
