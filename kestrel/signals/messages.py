"""Reads one outside signal from the fields that its sender gave, in Kestrel's words or its own.

Keys that mean nothing here, such as a size, are passed over, but not one that would change an
entry's price or exits. Each failure is a SignalRefusedError.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl

from kestrel.domain.errors import InputError
from kestrel.domain.fields import plain, symbol_name
from kestrel.domain.setup import Side
from kestrel.domain.signal import (
    OutsideSignal,
    OwnTrade,
    SignalAction,
    SignalRefusal,
    SignalRefusedError,
)
from kestrel.domain.symbols import in_usdt
from kestrel.domain.text import one_line, shortened, some
from kestrel.domain.times import SECOND, parse_time
from kestrel.market.files.table import column_name
from kestrel.rules.strategies import strategy_name

MAX_MESSAGE_BYTES = 4096

_LONGEST_VALUE = 100
_NAMES = {
    "strategy": ("strategy",),
    "symbol": ("symbol", "ticker", "pair"),
    "action": ("action", "strategyorderaction"),
    "time": ("timenow", "time", "timestamp", "datetime", "date"),
    "stop": ("stop", "stoploss", "sl", "stopprice", "stoplossprice", "slprice"),
    "target": (
        *("target", "takeprofit", "tp", "targetprice", "takeprofitprice", "tpprice"),
        *("target1", "takeprofit1", "tp1"),
    ),
    "score": ("score",),
    "id": ("id",),
    "side": ("side", "direction"),
    "position": ("position", "marketposition", "strategymarketposition"),
    "previous": (
        *("previous", "previousposition", "prevposition"),
        *("prevmarketposition", "strategyprevmarketposition"),
    ),
    "final": ("final", "isfinalexit"),
    "cancelled": ("cancelreason",),
}
"""Each field's keys as `column_name` spells them. The first that is given counts."""
KEYS = tuple(key for keys in _NAMES.values() for key in keys)

# A plot with no value renders as NaN or null, and freqtrade spells Python's None.
_NOTHING = ("", "nan", "null", "none", "na")
_OF_THE_PLAN = re.compile(
    r"stop|target|takeprofit|trail|^limit(price)?$|^trigger(price)?$|止[损損盈]"
    r"|^(sl|tp)(\d|p[ce]r?[ct]|price|px|trigger|points|pips|ticks|atr|dist|level|$)"
    r"|^exit(price|px|level|at$|p[ce]r?[ct]|after|time)|breakeven|^roi|^(reduce|post)only$"
)
_AS_A_WORD = re.compile(r"(?<![A-Za-z])(?i:t?sl|tp)(?![A-Za-z])|(?<=[a-z])(S[Ll]|T[Pp])(?![a-z])")
"""As in initial_sl and firstTp."""
_OF_THE_ORDER = re.compile(r"(order|ord|entry|entryorder|exec|execution)?(type|kind|style|mode)?")
_GIVEN_UP = re.compile("fully cancelled|deleting trade", re.IGNORECASE)
"""In freqtrade's reason for a cancelled entry order. After any other, its trade goes on."""
_POSITIONS = {"long": Side.LONG, "short": Side.SHORT, "flat": None}
_ORDERS = {"buy": Side.LONG, "sell": Side.SHORT}
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_EARLIEST, _LATEST = parse_time("2000-01-01"), parse_time("2200-01-01")


def read_body(body: bytes) -> dict[str, Any]:
    """A JSON object or a form, whatever content type it claims."""
    if len(body) > MAX_MESSAGE_BYTES:
        raise malformed(f"it has {len(body):,} bytes, and {MAX_MESSAGE_BYTES:,} is the most")
    try:
        if re.match(rb"\w+=", body):
            return dict(parse_qsl(body.decode().strip()))
        fields = json.loads(body, parse_float=str, parse_int=str, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise malformed(
            f"it is not valid JSON ({error}): look for a missing quote or a trailing comma"
        ) from None
    if not isinstance(fields, dict):
        raise malformed("send one JSON object, with strategy, symbol and action")
    return fields


def named_fields(sent: Mapping[str, Any]) -> dict[str, str]:
    """The message's fields under Kestrel's names, without the empty ones."""
    given = {column_name(key): str(value).strip() for key, value in sent.items()}
    fields = {}
    for name, keys in _NAMES.items():
        values = (given[key] for key in keys if given.get(key, "").lower() not in _NOTHING)
        if value := next(values, None):
            if len(value) > _LONGEST_VALUE:
                raise malformed(f"`{name}` is longer than {_LONGEST_VALUE} characters")
            if "{{" in value:
                raise malformed(f"`{name}` is {value!r}: the sender did not fill that in")
            fields[name] = value
    if unread := [key for key, value in sent.items() if _is_unread(key, str(value), fields)]:
        fields["unread"] = some([f"`{shortened(key, 30)}`" for key in unread])
    for name, value in given.items():
        if (
            name
            and _OF_THE_ORDER.fullmatch(name)
            and re.search("limit|stop|post.?only", value.lower())
        ):
            fields["order"] = shortened(value, 30)
    return fields


def _is_unread(key: str, value: str, fields: Mapping[str, str]) -> bool:
    """Whether the key sets an exit or an entry's price in a way that is not followed."""
    name, value = column_name(key), value.strip()
    is_set = value.lower() not in (*_NOTHING, "0", "0.0", "false")
    if not (is_set and (_OF_THE_PLAN.search(name) or _AS_A_WORD.search(key))):
        return False
    read = (fields.get(field) for field in ("stop", "target") if name in _NAMES[field])
    return "%" in key or value not in read


def read_signal(sent: Mapping[str, Any]) -> OutsideSignal:
    return signal_of(named_fields(sent))


def read_question(sent: Mapping[str, Any]) -> OutsideSignal:
    """A gated bot's entry. Its orders are its own affair, so no key about them is refused."""
    fields = named_fields(sent)
    if "symbol" in fields:  # Only the base coin is ruled on.
        fields["symbol"] = re.sub("/.*", "/USDT", fields["symbol"])
    signal = signal_of({name: fields[name] for name in fields.keys() - {"order", "unread"}})
    if not (signal.side and signal.id):
        raise malformed("give an `id`, and long or short as the `action`: exits need no ruling")
    price = number_in(sent, "price")
    if price == 0:
        raise malformed("`price` must be above zero")
    return replace(signal, price=price)


def read_result(sent: Mapping[str, Any]) -> OwnTrade:
    """A gated bot's closed trade."""
    times, numbers = ("opened", "closed"), ("entry_price", "exit_price", "return_pct")
    for name in (*times, *numbers):
        if str(sent.get(name)).lower() in _NOTHING:
            raise malformed(f"`{name}` is missing")
    opened, closed = (_time(str(sent[name]), name) for name in times)
    entry, exit_, return_pct = (float(number_in(sent, name) or 0) for name in numbers)
    return OwnTrade(opened, closed, entry, exit_, return_pct / 100)


def signal_of(fields: Mapping[str, str]) -> OutsideSignal:
    """The signal that `named_fields` describe."""
    for name in ("strategy", "symbol"):
        if name not in fields:
            raise malformed(f"`{name}` is missing")
    try:
        strategy = strategy_name(fields["strategy"])
        symbol = symbol_name(in_usdt(fields["symbol"]))
    except ValueError as error:
        raise malformed(str(error)) from None
    action, closes = _intent(fields)
    time = _time(fields["time"]) if "time" in fields else None
    label = one_line(fields["id"]) if "id" in fields else None
    if action is SignalAction.CLOSE:
        return OutsideSignal(strategy, symbol, action, time, id=label, closes=closes)
    if "unread" in fields:
        raise malformed(
            f"{fields['unread']} would not be followed: give one `stop` and one `target`, as prices"
        )
    if "order" in fields:
        raise malformed(f"it asks for a {fields['order']} order, and entries are at market")
    stop, target, score = (number_in(fields, key) for key in ("stop", "target", "score"))
    if score is not None and (score > 100 or 0 < score <= 1):
        raise malformed(f"`score` is {fields['score']}: scores run from 0 to 100, not 0 to 1")
    points = None if score is None else int(score)
    return OutsideSignal(strategy, symbol, action, time, stop, target, points, label)


def _intent(fields: Mapping[str, str]) -> tuple[SignalAction, Side | None]:
    """The action, and the side that a close names."""
    action = fields.get("action", "").lower()
    goes_on = "cancelled" in fields and not _GIVEN_UP.search(fields["cancelled"])
    if goes_on or fields.get("final", "").lower() == "false":
        raise _resize()
    if action in ("close", "flat"):
        # `buy` may be the order's side or the position's, so it names neither.
        side = None if fields.get("side", "").lower() in _ORDERS else _side(fields, "side")
        return SignalAction.CLOSE, side or _side(fields, "previous")
    if "position" in fields:
        return _change_of_position(fields, action)
    if action in ("long", "short"):
        said = fields.get("side", "").lower()
        if (_POSITIONS | _ORDERS).get(said) is Side(action).opposite:
            raise malformed(f"`action` is {action} and `side` is {said}: send one of the two")
        return SignalAction(action), None
    if action in _ORDERS:
        raise malformed(
            f"`{action}` may open one side or close the other: send long, short or close, "
            'or from TradingView add "position": "{{strategy.market_position}}"'
        )
    found = f"{shortened(action, 30)!r}" if action else "missing"
    raise malformed(f"`action` is {found}: give long, short or close")


def _change_of_position(fields: Mapping[str, str], action: str) -> tuple[SignalAction, Side | None]:
    """TradingView's `sell` also ends a long, so the positions before and after it decide."""
    after, before, order = _side(fields, "position"), _side(fields, "previous"), _ORDERS.get(action)
    if after is None:
        return SignalAction.CLOSE, before or (order and order.opposite)
    if before is after or order is after.opposite:
        raise _resize()
    # "exit" beside "long" names the position to end, and must not open one.
    if action not in ("", after, *_ORDERS):
        raise malformed(
            f"`action` is {shortened(action, 30)!r} and `position` is {after}: "
            "send one of the two, or the action close"
        )
    return SignalAction(after.value), None


def _side(fields: Mapping[str, str], name: str) -> Side | None:
    word = fields.get(name, "flat").lower()
    if word not in _POSITIONS:
        raise malformed(f"`{name}` is {word!r}: give long, short or flat")
    return _POSITIONS[word]


def number_in(fields: Mapping[str, Any], name: str) -> Decimal | None:
    """Only a return may be negative."""
    if (text := str(fields.get(name))).lower() in _NOTHING:
        return None
    digits = text.removeprefix("-") if name == "return_pct" else text
    if len(text) > _LONGEST_VALUE or not _NUMBER.fullmatch(digits):
        shown = shortened(text, _LONGEST_VALUE)
        raise malformed(f"`{name}` is {shown!r}: give a plain number, such as 64250.5")
    return plain(Decimal(text))


def _time(text: str, name: str = "time") -> int:
    try:
        if _NUMBER.fullmatch(text):
            number = Decimal(text)
            time = int(number if number >= _EARLIEST else number * SECOND)
        else:
            time = parse_time(text)
    except (InputError, OverflowError):
        time = 0
    if not _EARLIEST <= time < _LATEST:
        raise malformed(f"`{name}` is {text!r}: write 2024-03-01T12:00:00Z, or Unix time")
    return time


def malformed(detail: str) -> SignalRefusedError:
    return SignalRefusedError(SignalRefusal.MALFORMED, one_line(detail))


def _resize() -> SignalRefusedError:
    return SignalRefusedError(
        SignalRefusal.RESIZE, "it only adds to a position or trims one, and size is the rule book's"
    )
