"""Ways for a request to go wrong.

`on` is an action, several in a tuple, a path, "signed", "any", or a function of the request.
Orders are `entry`, `close`, `stop`, `target` (together: "place") and `cancel`. Signed reads are
`order` (a look-up), `orders` (the open ones), `history`, `positions`, `balance`, `fills`,
`payments`, `key` and `settings`; `configure` sets leverage or a mode. Public reads are `time`,
`markets`, `candles`, `quote`, `funding`, `open_interest` and `positioning`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

CARRIED_OUT = {
    "lost": "the connection drops in place of the reply",
    "hang": "the reply comes after `seconds` of real time, or never",
    "cut": "the reply stops half-way",
    "empty": "the reply is a 200 with no body",
    "html": "the reply is a 200 with a web page",
    "5xx": "the reply is the venue's own 'outcome unknown', or `code`",
    "late": "as 5xx, but it is carried out only `seconds` later on the venue's clock",
    "partial": "`share` of a market order fills, and the rest `seconds` later or never",
    "blank": "the reply is well formed, and its list is empty",
    "wrong_time": "the time that the reply tells is `seconds` off",
    "slow": "the reply comes `seconds` later, and another fault may strike the same request",
    "watch": "nothing goes wrong, but `before` and `after` are called",
}
NOT_CARRIED_OUT = {
    "drop": "the connection drops",
    "stall": "no reply comes for `seconds`, or ever",
    "down": "a gateway answers 502",
    "error": "the reply is the venue's own 'outcome unknown', or `code`",
    "rate_limit": "the venue's own 'too many requests'; with `seconds`, a 429 with Retry-After",
    "ban": "Binance's 418, with `seconds` as its Retry-After, or Bybit's 403",
    "refuse": "`code` is a raw code, or a key of the dialects' ERRORS such as 'margin'",
    "swallow": "an order is acknowledged, and then is nowhere",
}
PLACING = ("entry", "close", "stop", "target")


@dataclass(eq=False)
class Fault:
    kind: str
    on: str | tuple | Callable = "any"
    times: int | None = 1
    """None goes on until the venue is healed."""
    skip: int = 0
    """How many matching requests pass first."""
    symbol: str | None = None
    seconds: float | None = None
    share: Decimal | float = 0.5
    code: int | str | None = None
    before: Callable | None = None
    """Called with nothing as the request arrives, and `after` just before its reply leaves."""
    after: Callable | None = None
    fired: int = 0

    def __post_init__(self):
        if self.kind not in CARRIED_OUT | NOT_CARRIED_OUT:
            raise ValueError(f"no fault is called {self.kind!r}")

    def strikes(self, request):
        if self.fired == self.times or self.symbol not in (None, request.symbol):
            return False
        if not matches(self.on, request):
            return False
        if self.skip:
            self.skip -= 1
            return False
        self.fired += 1
        return True


def matches(on, request):
    if callable(on):
        return on(request)
    if isinstance(on, tuple):
        return any(matches(one, request) for one in on)
    groups = {"any": True, "signed": request.signed, "place": request.action in PLACING}
    return groups.get(on, on in (request.action, request.path))
