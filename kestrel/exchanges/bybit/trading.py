"""Orders on Bybit, which accepts them before it carries them out.

An entry carries a stop and a target that belong to the position.
"""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from kestrel.domain.engine_state import Transfer
from kestrel.domain.errors import ExchangeError
from kestrel.domain.setup import Side
from kestrel.domain.trade import ZERO, Exit, OrderPlan
from kestrel.exchanges import base
from kestrel.exchanges.base import Row, number, optional, rows, text
from kestrel.exchanges.bybit.dialect import LINEAR, pages
from kestrel.exchanges.port import (
    ANY_DEMO_ACCOUNT,
    Balance,
    ExchangePosition,
    Fill,
    KeyInfo,
    OpenOrder,
    OrderStatus,
    Reason,
    unless,
)

_WORKING = ("Created", "New", "PartiallyFilled", "Untriggered", "Triggered")
_NO_TRADES = ("Funding", "Settle", "CorporateAction")
_TRANSFER = re.compile(
    "TRANSFER|SUBSCRIPTION|REDEMPTION|(STAKING|EARN|INVESTMENT|MINING)_REFUND|^CURRENCY_|CONVERT"
    "|BONUS|AIRDROP|^LOANS_"
)
_CAUSES = {
    "BustTrade": Exit.LIQUIDATION,
    "AdlTrade": Exit.LIQUIDATION,
    "Delivery": Exit.DELISTING,
    "StopLoss": Exit.STOP,
    "TakeProfit": Exit.TARGET,
}


class Bybit(base.BaseExchange):
    attaches, reuses_ids = True, False
    _triggers_path, _many_symbols = "v5/order/realtime", 5

    async def key_info(self) -> KeyInfo:
        """Hedge mode is set by symbol and shows only on positions, so one symbol is sampled."""
        sample = min(await self._market.listings(), key=lambda symbol: symbol != "BTCUSDT")
        held = await self._pages("position/list", symbol=sample)
        held += await self._pages("position/list", settleCoin="USDT")
        hedged = any(int(row["positionIdx"]) for row in held)
        if self._testnet:
            return KeyInfo(ANY_DEMO_ACCOUNT, None, None, hedged)
        key = (await self._client.signed("GET private v5/user/query-api"))["result"]
        fix = "the key is read-only: give it read-write access to contract orders and positions"
        withdraws = "Withdraw" in key["permissions"].get("Wallet", ())
        obstacles = (fix,) if int(key["readOnly"]) else ()
        return KeyInfo(str(key["userID"]), withdraws, bool(key["isMaster"]), hedged, obstacles)

    async def balance(self) -> Balance:
        """The balance from the coin's row, as account totals are blank under isolated margin."""
        query = {"accountType": "UNIFIED", "coin": "USDT"}
        reply = await self._client.signed("GET private v5/account/wallet-balance", query)
        for row in rows(reply["result"]["list"][0]["coin"]):
            if row["coin"] == "USDT":
                tied = ("totalPositionIM", "totalOrderIM", "locked", "bonus")
                free = number(row["walletBalance"]) - sum(optional(row.get(key)) for key in tied)
                return Balance(number(row["equity"]), free, optional(row.get("totalPositionIM")))
        return Balance(ZERO, ZERO)

    async def _read_positions(self) -> Mapping[str, ExchangePosition]:
        return {
            row["symbol"]: ExchangePosition(
                _side(row),
                size,
                *(optional(row[key]) for key in ("avgPrice", "markPrice", "liqPrice")),
            )
            for row in await self._pages("position/list", settleCoin="USDT", limit=200)
            if (size := number(row["size"]))
        }

    async def orders(self) -> Sequence[OpenOrder]:
        return await self._open(settleCoin="USDT")

    async def _read_triggers(self, symbol: str | None) -> Sequence[OpenOrder]:
        found = await (self._open(symbol=symbol) if symbol else self.orders())
        return [order for order in found if order.stop or order.target]

    async def prepare(self, symbol: str, leverage: int) -> None:
        """The margin mode is the whole account's."""
        account = (await self._client.signed("GET private v5/account/info"))["result"]
        if account["marginMode"] != "ISOLATED_MARGIN":
            route, mode = "POST private v5/account/set-margin-mode", "ISOLATED_MARGIN"
            await unless(Reason.UNCHANGED, self._client.signed(route, {"setMarginMode": mode}))
        both = {"symbol": symbol, "buyLeverage": str(leverage), "sellLeverage": str(leverage)}
        await unless(Reason.UNCHANGED, self._post("position/set-leverage", both))

    async def enter(self, plan: OrderPlan, client_id: str, bracket_id: str) -> OrderStatus | None:
        order = _at_market(plan.symbol, plan.side is Side.LONG, plan.quantity, client_id)
        order |= {"stopLoss": text(plan.stop), "tpslMode": "Full"}
        order |= {"takeProfit": text(plan.target)} if plan.target else {}
        order |= {"slTriggerBy": "MarkPrice", "tpTriggerBy": "MarkPrice"}
        await self._post("order/create", order, entry=True)
        return None

    async def reduce(self, symbol: str, held: Side, quantity: Decimal, client_id: str) -> None:
        order = _at_market(symbol, held is Side.SHORT, quantity, client_id)
        await self._post("order/create", order | {"reduceOnly": True})

    async def place(
        self, plan: OrderPlan, leg: Exit, price: Decimal, quantity: Decimal, client_id: str
    ) -> None:
        falls = (leg is Exit.STOP) == (plan.side is Side.LONG)
        order = _at_market(plan.symbol, plan.side is Side.SHORT, quantity, client_id) | {
            "triggerPrice": text(price),
            "triggerDirection": 2 if falls else 1,
            "triggerBy": "MarkPrice",
            "reduceOnly": True,
        }
        await self._post("order/create", order)

    async def amend(self, order: OpenOrder, stop: Decimal | None, quantity: Decimal | None) -> None:
        """The position's own stop follows its size. "Not modified" is left to the read-back."""
        if stop:
            body = {"symbol": order.symbol, "tpslMode": "Full", "positionIdx": 0}
            body |= {"stopLoss": text(stop), "slTriggerBy": "MarkPrice"}
            await unless(Reason.UNCHANGED, self._post("position/trading-stop", body))

    async def status(self, symbol: str, client_id: str) -> OrderStatus | None:
        if (row := await self._find(symbol, "orderLinkId", client_id)) is None:
            return None
        done = row["orderStatus"] not in _WORKING
        return OrderStatus(done, optional(row["cumExecQty"]), optional(row["avgPrice"]))

    async def trigger(self, symbol: str, order_id: str, client_id: str) -> OpenOrder | None:
        key = ("orderId", order_id) if order_id else ("orderLinkId", client_id)
        row = await self._find(symbol, *key, paths=("realtime",))
        return _order(row) if row and row["orderStatus"] == "Untriggered" else None

    async def fired(self, symbol: str, order_id: str) -> bool:
        row = await self._find(symbol, "orderId", order_id)
        if row is None or row["orderStatus"] in ("Untriggered", "Deactivated"):
            return False
        return not str(row.get("cancelType")).startswith("CancelBy")

    async def cancel(self, order: OpenOrder) -> None:
        await self._post("order/cancel", {"symbol": order.symbol, "orderId": order.id})

    async def cancel_order(self, symbol: str, client_id: str) -> None:
        await self._post("order/cancel", {"symbol": symbol, "orderLinkId": client_id})

    async def fills(self, symbol: str, since: int, until: int) -> Sequence[Fill]:
        done = await self._executions(since, until, symbol=symbol)
        return [await self._fill(row) for row in done if row["execType"] not in _NO_TRADES]

    async def traded_symbols(self, since: int, until: int) -> set[str]:
        done = await self._executions(since, until)
        traded = {row["symbol"] for row in done if row["execType"] not in _NO_TRADES}
        return {symbol for symbol in traded if symbol.endswith("USDT")}

    async def funding_paid(self, symbol: str, since: int, until: int) -> Decimal:
        paid = await self._executions(since, until, symbol=symbol, execType="Funding")
        return sum((number(row["execFee"]) for row in paid), ZERO)

    async def transfers(self, since: int, until: int) -> Sequence[Transfer]:
        path = "account/transaction-log"
        found = await self._history(path, since, until, currency="USDT", limit=50)
        moved = (row for row in found if _TRANSFER.search(row["type"]))
        return [Transfer(r["id"], int(r["transactionTime"]), number(r["change"])) for r in moved]

    async def _fill(self, row: Row) -> Fill:
        amounts = number(row["execQty"]), number(row["execPrice"]), optional(row["execFee"])
        cause = _CAUSES.get(row["execType"]) or _CAUSES.get(row.get("stopOrderType", ""))
        fill = Fill(int(row["execTime"]), _side(row), *amounts, row["orderLinkId"] or "", cause)
        return await self._priced(fill, row.get("feeCurrency", ""))

    async def _price(self, symbol: str, minute: int) -> Decimal:
        query = {"symbol": symbol, "interval": 1, "end": minute, "limit": 1}
        reply = await self._client.public("GET public v5/market/kline", **query, **LINEAR)
        return number(page[0][1]) if (page := rows(reply["result"]["list"])) else ZERO

    async def _executions(self, since: int, until: int, **only: str) -> list[Row]:
        found = await self._history("execution/list", since, until, limit=100, **only)
        return sorted({r["execId"]: r for r in found}.values(), key=lambda r: int(r["execTime"]))

    async def _history(self, path: str, since: int, until: int, **query: Any) -> list[Row]:
        """Oldest first."""
        found: list[Row] = []
        for start, end in base.weeks(since, until):
            found += reversed(await self._pages(path, startTime=start, endTime=end, **query))
        return found

    async def _pages(self, path: str, **query: Any) -> list[Row]:
        return await pages(self._client, f"GET private v5/{path}", **query)

    async def _find(
        self, symbol: str, key: str, value: str, paths: Sequence[str] = ("realtime", "history")
    ) -> Row | None:
        """The live list forgets closed orders when the exchange restarts, and the history lags."""
        for path in paths:
            query = LINEAR | {"symbol": symbol, key: value}
            reply = await self._client.signed(f"GET private v5/order/{path}", query)
            if found := [row for row in rows(reply["result"]["list"]) if row[key] == value]:
                return dict(found[0])
        return None

    async def _open(self, **which: str) -> list[OpenOrder]:
        found = await self._pages("order/realtime", limit=50, **which)
        unique = {row["orderId"]: row for row in found if row["orderStatus"] in _WORKING}
        return [_order(row) for row in unique.values()]

    async def _post(self, path: str, body: Row, entry: bool = False) -> None:
        route = f"POST private v5/{path}"
        if "retCode" not in await self._client.signed(route, {**LINEAR, **body}, entry=entry):
            raise ExchangeError("Bybit's reply says neither yes nor no")


def _at_market(symbol: str, buy: bool, quantity: Decimal, client_id: str) -> dict[str, Any]:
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


def _order(row: Row) -> OpenOrder:
    price = optional(row["triggerPrice"]) if row["orderStatus"] == "Untriggered" else ZERO
    whole = row["stopOrderType"] in ("StopLoss", "TakeProfit")
    is_stop = (int(row["triggerDirection"] or 0) == 2) == (row["side"] == "Sell")
    return OpenOrder(
        row["symbol"],
        row["orderId"],
        row["orderLinkId"] or "",
        None if whole else number(row["qty"]),
        stop=price if price and is_stop and row["orderType"] == "Market" else None,
        target=price if price and not is_stop else None,
        of_position=whole,
        closes=base.closed_by(row["side"]) if row.get("reduceOnly") else None,
    )
