"""Orders on Binance. Stops are "algo orders" with endpoints of their own, never attached."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from kestrel.domain.engine_state import Transfer
from kestrel.domain.setup import Side
from kestrel.domain.trade import ZERO, Exit, OrderPlan
from kestrel.exchanges import base
from kestrel.exchanges.base import Batch, Row, Span, number, optional, rows, text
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

    async def key_info(self) -> KeyInfo:
        """What the key may do. Binance marks no sub-account, and its demo describes no key."""
        config = await self._ask("GET accountConfig")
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

    async def balance(self) -> Balance:
        for row in rows((await self._client.signed("GET fapiPrivateV3 account"))["assets"]):
            if row["asset"] == "USDT":
                sums = "marginBalance", "availableBalance", "positionInitialMargin"
                return Balance(*(number(row[key]) for key in sums))
        return Balance(ZERO, ZERO)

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

    async def orders(self) -> Sequence[OpenOrder]:
        plain, triggers = await together(self._ask("GET openOrders"), self._read_triggers(None))
        return [
            OpenOrder(r["symbol"], str(r["orderId"]), r["clientOrderId"], number(r["origQty"]))
            for r in rows(plain)
        ] + list(triggers)

    async def _read_triggers(self, symbol: str | None) -> Sequence[OpenOrder]:
        reply = await self._ask("GET openAlgoOrders", {"symbol": symbol} if symbol else {})
        return [_trigger(row) for row in rows(reply)]

    async def prepare(self, symbol: str, leverage: int) -> None:
        lever = {"symbol": symbol, "leverage": leverage}
        await together(self._isolate(symbol), self._ask("POST leverage", lever))

    async def enter(self, plan: OrderPlan, client_id: str, bracket_id: str) -> OrderStatus | None:
        order = _at_market(plan.symbol, plan.side is Side.LONG, plan.quantity, client_id)
        return _progress(await self._ask("POST order", order, entry=True))

    async def reduce(self, symbol: str, held: Side, quantity: Decimal, client_id: str) -> None:
        order = _at_market(symbol, held is Side.SHORT, quantity, client_id)
        await self._ask("POST order", order | {"reduceOnly": "true"})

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
        await self._ask("POST algoOrder", order)

    async def amend(self, order: OpenOrder, stop: Decimal | None, quantity: Decimal | None) -> None:
        raise Rejected(Reason.INVALID, "Binance cannot amend a stop")

    async def status(self, symbol: str, client_id: str) -> OrderStatus | None:
        row = await self._find("order", {"symbol": symbol, "origClientOrderId": client_id})
        return None if row is None else _progress(row)

    async def trigger(self, symbol: str, order_id: str, client_id: str) -> OpenOrder | None:
        key = {"algoId": order_id} if order_id else {"clientAlgoId": client_id}
        row = await self._find("algoOrder", key)
        return _trigger(row) if row and row["algoStatus"] == "NEW" else None

    async def fired(self, symbol: str, order_id: str) -> bool:
        row = await self._find("algoOrder", {"algoId": order_id})
        return row is not None and row["algoStatus"] not in ("NEW", "CANCELED", "EXPIRED")

    async def cancel(self, order: OpenOrder) -> None:
        await self._ask("DELETE algoOrder", {"symbol": order.symbol, "algoId": order.id})

    async def cancel_order(self, symbol: str, client_id: str) -> None:
        await self._ask("DELETE order", {"symbol": symbol, "origClientOrderId": client_id})

    async def fills(self, symbol: str, since: int, until: int) -> Sequence[Fill]:
        trades = await self._history("userTrades", "id", {"symbol": symbol}, since, until)
        names = {}  # A trade names its order only by the exchange's id.
        for order_id in sorted({str(row["orderId"]) for row in trades}):
            order = await self._find("order", {"symbol": symbol, "orderId": order_id})
            names[order_id] = order["clientOrderId"] if order else ""
        if not all(map(trade_id_of, names.values())):
            # A stop's trades hang on a child order, which has ids of its own.
            algos = await self._history("allAlgoOrders", "algoId", {"symbol": symbol}, since, until)
            names |= {str(row.get("actualOrderId")): row["clientAlgoId"] for row in algos}
        trades.sort(key=lambda row: (int(row["time"]), int(row["id"])))
        return [await self._fill(row, names[str(row["orderId"])]) for row in trades]

    async def traded_symbols(self, since: int, until: int) -> set[str]:
        """The symbols with a fee or a realised PnL, as Binance lists fills only by symbol."""
        return {
            row["symbol"]
            for row in await self._history("income", "tranId", {}, since, until)
            if row["incomeType"] in ("COMMISSION", "REALIZED_PNL")
            and row["symbol"].endswith("USDT")
        }

    async def funding_paid(self, symbol: str, since: int, until: int) -> Decimal:
        found = await self._funding.ask(span := Span(symbol, since, until))
        own = (row for row in found if row["symbol"] == symbol and span.holds(row["time"]))
        return -sum((number(row["income"]) for row in own), ZERO)

    async def transfers(self, since: int, until: int) -> Sequence[Transfer]:
        return [
            Transfer(f"{kind} {row['tranId']}", int(row["time"]), number(row["income"]))
            for row in await self._history("income", "tranId", {}, since, until)
            if row["asset"] == "USDT" and _TRANSFER.search(kind := row["incomeType"])
        ]

    async def _price(self, symbol: str, minute: int) -> Decimal:
        query = {"symbol": symbol, "interval": "1m", "endTime": minute, "limit": 1}
        page = rows(await self._client.public("GET fapiPublic klines", **query))
        return number(page[0][1]) if page else ZERO

    async def _read_funding(self, spans: list[Span]) -> list[Row]:
        """One symbol's weighs as much as the whole account's."""
        which = {"symbol": spans[0].symbol} if len(spans) == 1 else {}
        query = which | {"incomeType": "FUNDING_FEE"}
        return await self._history("income", "tranId", query, *base.covering(spans))

    async def _isolate(self, symbol: str) -> None:
        """A symbol that is isolated already may be refused for open orders that do not exist."""
        margin = {"symbol": symbol, "marginType": "ISOLATED"}
        try:
            await unless(Reason.UNCHANGED, self._ask("POST marginType", margin))
        except Rejected as rejection:
            if rejection.why is not Reason.INVALID:
                raise
            config = await self._ask("GET symbolConfig", {"symbol": symbol})
            if {row["symbol"]: row["marginType"] for row in config}[symbol] != "ISOLATED":
                raise

    async def _ask(self, route: str, params: Row | None = None, entry: bool = False) -> Any:
        return await self._client.signed(route.replace(" ", " fapiPrivate "), params, entry=entry)

    async def _find(self, path: str, query: Row) -> Row | None:
        return await unless(Reason.NOT_FOUND, self._ask(f"GET {path}", query))

    async def _history(self, path: str, key: str, query: Row, since: int, until: int) -> list[Row]:
        found: dict[Any, Row] = {}
        for start, end in base.weeks(since, until):
            while True:
                window = {**query, "startTime": start, "endTime": end, "limit": _PAGE}
                page = rows(await self._ask(f"GET {path}", window))
                found |= {(row.get("symbol"), row.get("incomeType"), row[key]): row for row in page}
                if len(page) < _PAGE:
                    break
                start = max(start + 1, int(page[-1].get("time") or page[-1]["createTime"]))
        return list(found.values())

    async def _fill(self, row: Row, client_id: str) -> Fill:
        time, side = int(row["time"]), Side.LONG if row["side"] == "BUY" else Side.SHORT
        amounts = number(row["qty"]), number(row["price"]), abs(number(row["commission"]))
        cause = next((why for start, why in _FORCED.items() if client_id.startswith(start)), None)
        fill = Fill(time, side, *amounts, client_id, cause)
        return await self._priced(fill, row["commissionAsset"])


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
