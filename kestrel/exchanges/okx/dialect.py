"""What OKX's error codes mean, how fast it may be asked, and how it names a symbol."""

from typing import Any

from kestrel.exchanges.base import Row, rows
from kestrel.exchanges.client import Dialect
from kestrel.exchanges.port import Reason

_SUFFIX = "-USDT-SWAP"
PAGE = 100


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
    rejections={
        Reason.CLOCK: "50102",
        # While a contract or its funding is being settled, or just after it is listed.
        Reason.BUSY: "50023 51029 51030 51507",
        Reason.KEY: "50101 50103 50104 50105 50110 50111 50113 50119 50120",
        Reason.CROSSED: "51277 51278 51279 51280 51300 51302 51303 51304",
        Reason.NOTHING_TO_REDUCE: "51169 51170",
        Reason.TOO_SMALL: "51020",
        Reason.DUPLICATE: "51016 51065 51068",
        Reason.NOT_FOUND: "51400 51603",
        Reason.UNLISTED: "51001 51027 51028",
        Reason.INVALID: "50014 51000 51004 51008 51010 51046 51047 51048 51049 51050 51051 51052 "
        "51053 51088 51121 51201 51202 51205 51250 51261 51275 59000 59102 50038",
    },
    restrictions={
        "OKX has suspended the contract: wait, or add it to universe.deny": "51021 51022",
        "OKX has blocked the account: ask its support": "51024",
        "It is not offered in the account's region: add it to universe.deny": "51155",
    },
    hints={
        "50119": ". A key works only on its own region's host: set exchange.base_url to "
        "https://eea.okx.com for an account in the EEA, or https://us.okx.com for one in the US"
    },
    limits="50011 50061",
    bans={},
    outages="50001 50004 50013 50026 51054 51149",
    lanes={
        "candles": (14, 10),
        "history": (7, 5),
        "tickers": (2, 3),
        "quotes": (3, 2),
        "statistics": (3, 3),
        "public/time": (3.4, 3),
        "public/instruments": (6, 7),
        "account/balance": (3, 3),
        "account/set-leverage": (6, 7),
        "account/positions": (3, 3),
        "account/trade-fee": (1.4, 2),
        "account/bills": (2.5, 2),
        "trade/fills": (20, 15),
        "account/bills-archive": (1.4, 2),
        "trade/fills-history": (3, 3),
        "trade/orders-algo-pending": (5, 9),
        "GET trade/order": (20, 15),
        "GET trade/order-algo": (7, 5),
    },
)


def inst_id(symbol: str) -> str:
    return symbol.removesuffix("USDT") + _SUFFIX


def symbol_of(row: Row) -> str:
    return str(row["instId"]).removesuffix(_SUFFIX) + "USDT"


def in_usdt(found: Any) -> list[Row]:
    return [row for row in rows(found) if row["instId"].endswith(_SUFFIX)]
