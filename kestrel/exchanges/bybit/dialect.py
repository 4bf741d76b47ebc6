"""What Bybit's error codes mean, how fast it may be asked, and how it pages a list."""

import re
from typing import Any

from kestrel.domain.errors import ExchangeError
from kestrel.exchanges import base
from kestrel.exchanges.base import Row, rows
from kestrel.exchanges.client import Client, Dialect
from kestrel.exchanges.port import Reason

LINEAR = {"category": "linear"}


def _reasons(reply: Any) -> str:
    """Why the margin mode cannot be set is in the result, even under a code of success."""
    match reply:
        case {"result": {"reasons": [*reasons]}}:
            return "; ".join(str(r.get("reasonMsg") if isinstance(r, dict) else r) for r in reasons)
    return ""


def _error(reply: Any) -> tuple[str, str] | None:
    code = str(reply.get("retCode", 0)) if isinstance(reply, dict) else "0"
    if reasons := _reasons(reply):
        return "3400045" if code == "0" else code, f"isolated margin is refused: {reasons}"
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
    rejections={
        Reason.CLOCK: "10002",
        # Outside the price band, or with nobody to trade with.
        Reason.BUSY: "30208 30209 110118",
        Reason.KEY: "10003 10004 10005 10007 10009 10010 33004",
        Reason.CROSSED: "110092 110093",
        Reason.NOTHING_TO_REDUCE: "110017",
        Reason.TOO_SMALL: "110094",
        Reason.DUPLICATE: "110072",
        Reason.NOT_FOUND: "110001",
        Reason.UNCHANGED: "110025 110026 110043 34040",
        Reason.UNLISTED: "110074 30228 10001/symbol",
        Reason.INVALID: "10001 110003 110004 110007 110009 110012 110013 110021 110044 110090",
    },
    restrictions={
        "Bybit lets its positions only be reduced: wait, or add it to universe.deny": (
            "110023 110042"
        ),
        "Accept the contract's trading terms on Bybit's site, or add it to universe.deny": (
            "110123 110125 110126"
        ),
        "See on Bybit's site whether the account may trade it, or add it to universe.deny": (
            "10024 110066 110124 110132"
        ),
        "Lower `leverage` in rules/limits.yaml to what Bybit allows": "110086",
        "Switch the account to isolated margin on Bybit's site": "110073 3400045",
    },
    limits="10006 10018 10429",
    bans={403: 600},
    outages="429 10000 10016 110063",
    # An address may send 600 in 5 seconds. An account, 10 orders or 50 reads of a kind a second.
    lanes={"address": (80, 100), "public": (50, 100), "quotes": (5, 10)}
    | {"v5/account/set-margin-mode": (2, 2)}
    | dict.fromkeys(("v5/order/create", "v5/order/cancel", "v5/account/transaction-log"), (5, 4))
    | dict.fromkeys(("v5/position/set-leverage", "v5/position/trading-stop"), (5, 4))
    | dict.fromkeys(("v5/position/list", "v5/account/wallet-balance", "v5/account/info"), (10, 20))
    | dict.fromkeys(("v5/order/realtime", "v5/order/history", "v5/execution/list"), (20, 25)),
)


async def pages(client: Client, route: str, **query: Any) -> list[Row]:
    """The last page may have a cursor too, so the list can end with an empty one."""
    found: list[Row] = []
    query |= {} if route.endswith("transaction-log") else LINEAR
    for _ in range(base.MOST_PAGES):
        public = " public " in route
        ask = client.public(route, **query) if public else client.signed(route, query)
        result = (await ask)["result"]
        found += rows(result["list"])
        cursor = result.get("nextPageCursor")
        if not result["list"] or not cursor or cursor == query.get("cursor"):
            return found
        query["cursor"] = cursor
    raise ExchangeError("Bybit's list has no last page")
