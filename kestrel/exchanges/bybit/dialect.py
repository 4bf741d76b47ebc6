"""What Bybit's error codes mean, how fast it may be asked, and how it pages a list."""

import re
from typing import Any

from kestrel.domain.errors import ExchangeError
from kestrel.exchanges import base
from kestrel.exchanges.base import Row, rows
from kestrel.exchanges.client import Client, Dialect
from kestrel.exchanges.port import Reason

LINEAR = {"category": "linear"}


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
    rejections={
        Reason.CLOCK: "10002",
        Reason.BUSY: "10006 10018 10429",
        Reason.KEY: "10003 10004 10005 10007 10010 33004",
        Reason.CROSSED: "110092 110093",
        Reason.NOTHING_TO_REDUCE: "110017",
        Reason.TOO_SMALL: "110094",
        Reason.DUPLICATE: "110072",
        Reason.NOT_FOUND: "110001",
        Reason.UNCHANGED: "110025 110026 110043 34040",
        Reason.UNLISTED: "110074 30228 10001/symbol",
        Reason.INVALID: "10001 110004 110007 110009 110012 110013 110090",
    },
    outages="429 10000 10016 110063",
    lanes={"public": (50, 100)},
)


async def pages(client: Client, route: str, **query: Any) -> list[Row]:
    """The last page may have a cursor too, so the list can end with an empty one."""
    found: list[Row] = []
    query |= LINEAR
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
