"""What Binance's error codes mean, and how fast it may be asked."""

from typing import Any

from kestrel.exchanges.client import Dialect
from kestrel.exchanges.port import Reason


def _error(reply: Any) -> tuple[str, str] | None:
    code = str(reply.get("code", 200)) if isinstance(reply, dict) else "200"
    return None if code in ("200", "0") else (code, str(reply.get("msg")))


DIALECT = Dialect(
    name="Binance",
    clock="GET fapiPublic time",
    read_time=lambda reply: int(reply["serverTime"]),
    read_error=_error,
    rejections={
        Reason.CLOCK: "-1021 -5028",
        Reason.BUSY: "-1008 -2023",
        Reason.KEY: "-1002 -1022 -2008 -2014 -2015",
        Reason.CROSSED: "-2021 -4142",
        Reason.NOTHING_TO_REDUCE: "-2022 -4118",
        Reason.TOO_SMALL: "-4164 -4003 -4004",
        Reason.DUPLICATE: "-4116",
        Reason.NOT_FOUND: "-2011 -2013",
        Reason.UNCHANGED: "-4046 -4059",
        Reason.UNLISTED: "-1121 -1122 -4140 -4141",
        Reason.INVALID: "-1102 -1106 -1111 -2018 -2019 -2027 -4005 -4014 -4015 -4028 -4045 -4047 "
        "-4048 -4061 -4067 -4068 -4120 -4131 -4168 -4400 -2024 -4161",
    },
    restrictions={
        "Binance lets the account only reduce positions: look for its notice, or ask its support": (
            "-4087 -4088 -4189 -4192 -4401"
        ),
        "Binance has put the contract under risk control: wait, or add it to universe.deny": (
            "-4105 -4106 -4107"
        ),
        "Transfer any amount into the futures wallet, which makes the account active": "-4109",
        "Sign the contract's agreement on Binance's site, or add it to universe.deny": "-4411",
        "It is not offered in the account's region: add it to universe.deny": "-4402",
        "Lower `leverage` in rules/limits.yaml to what Binance allows": (
            "-4202 -4203 -4205 -4206 -4209 -4403 -4421"
        ),
    },
    hints=dict.fromkeys(
        ("-2022", "-4118"),
        " If the position is still open, an order placed by hand may be in the way: cancel it",
    ),
    limits="-1003 -1015",
    bans={418: 120},
    outages="-1000 -1001 -1006 -1007",
    # Of 2,400 a minute, candles take 1,300 at most, and less where the rest would pass 1,800.
    lanes={"address": (26, 240), "weight": (15, 400), "quotes": (8, 60)}
    | {"funding": (0.9, 220), "interest": (2, 200), "income": (0.3, 4)},
    weights={"ticker/bookTicker": (2, 5), "premiumIndex": (1, 10), "income": (30, 30)}
    | dict.fromkeys(("openOrders", "openAlgoOrders"), (1, 40))
    | dict.fromkeys(("account", "positionRisk", "userTrades", "allAlgoOrders"), (5, 5)),
)
