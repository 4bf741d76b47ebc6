"""USDT that was moved into or out of the account, as each exchange lists it."""

from kestrel.domain.engine_state import Transfer
from kestrel.exchanges.base import BaseExchange, number, rows, strict, weeks
from kestrel.exchanges.binance.trading import Binance
from kestrel.exchanges.okx.trading import Okx
from kestrel.exchanges.port import Exchange


class ListedTransfers:
    def __init__(self, exchange: Exchange) -> None:
        assert isinstance(exchange, BaseExchange)
        self._exchange: BaseExchange = exchange

    @strict
    async def transfers(self, since: int, until: int) -> list[Transfer]:
        exchange = self._exchange
        if isinstance(exchange, Binance):
            return [
                Transfer(f"{kind} {row['tranId']}", int(row["time"]), number(row["income"]))
                for kind in ("TRANSFER", "INTERNAL_TRANSFER")
                for row in await exchange._history(
                    "income", "tranId", {"incomeType": kind}, since, until
                )
                if row["asset"] == "USDT"
            ]
        if isinstance(exchange, Okx):
            query = {"instType": "", "type": 1, "ccy": "USDT", "begin": since, "end": until}
            bills = await exchange._pages("account/bills-archive", "billId", **query)
            return [Transfer(r["billId"], int(r["ts"]), number(r["balChg"])) for r in bills]
        found = []
        for start, end in weeks(since, until):
            for kind in ("TRANSFER_IN", "TRANSFER_OUT"):
                query = {"currency": "USDT", "type": kind, "startTime": start, "endTime": end}
                route = "GET private v5/account/transaction-log"
                reply = await exchange._client.signed(route, query | {"limit": 50})
                found += rows(reply["result"]["list"])
        return [Transfer(r["id"], int(r["transactionTime"]), number(r["change"])) for r in found]
