import json
from decimal import Decimal

import pytest

from kestrel.domain.setup import Side
from kestrel.domain.signal import OutsideSignal, SignalAction, SignalRefusedError
from kestrel.domain.times import parse_time
from kestrel.signals.messages import read_body, read_signal

PLAIN = {"strategy": "mine", "symbol": "BTC", "action": "long"}
NOON = parse_time("2026-01-15T12:00:00Z")


def read(**changes):
    return read_signal(read_body(json.dumps(PLAIN | changes).encode()))


@pytest.mark.parametrize(
    "symbol",
    [
        "BTCUSDT.P",
        "BINANCE:BTCUSDT",
        "BYBIT_DLY:BTCUSDT.P",
        "BTC/USDT:USDT",
        "btc",
        "BTCUSD",
        "BTCUSDTPERP",
        "BTC/USDC:USDC",
    ],
)
def test_a_symbol_is_read_as_people_write_it(symbol):
    assert read(symbol=symbol).symbol == "BTCUSDT"


@pytest.mark.parametrize(
    "time", ["2026-01-15T12:00:00Z", "2026-01-15 20:00:00+08:00", NOON, NOON // 1000, str(NOON)]
)
def test_a_time_is_iso_or_unix(time):
    assert read(time=time).time == NOON


def test_the_time_of_firing_goes_before_the_time_of_the_bar():
    assert read(time="2026-01-15T11:00:00Z", timenow="2026-01-15T12:00:00Z").time == NOON


def test_prices_keep_every_digit_and_a_size_is_passed_over():
    signal = read(stop=0.000012345, target="1.5e-5", score=91.0, id=7, qty=1000, leverage=100)
    prices = Decimal("0.000012345"), Decimal("0.000015")
    assert signal == OutsideSignal("mine", "BTCUSDT", SignalAction.LONG, None, *prices, 91, "7")
    assert read(stop="NaN", target=None) == read()


def test_an_order_type_or_an_exit_never_keeps_a_close_out():
    assert read(action="close", order_type="limit", tp2=9).action == "close"
    assert read(order_type="market", price=9, tp2="", sl_pct=0, slippage=1) == read()


def test_a_close_may_carry_its_orders_side():
    assert (
        read(action="close", side="buy")
        == read(action="close", side="Sell")
        == read(action="close")
    )


def test_a_form_reads_as_json_does():
    assert read_signal(read_body(b"strategy=mine&pair=BTC%2FUSDT%3AUSDT&action=Long")) == read()


@pytest.mark.parametrize(
    ("action", "previous", "position", "meant", "closes"),
    [
        ("buy", "flat", "long", "long", None),
        ("sell", "flat", "short", "short", None),
        ("sell", "long", "flat", "close", Side.LONG),
        ("buy", "short", "flat", "close", Side.SHORT),
        ("sell", "long", "short", "short", None),
        ("sell", None, "flat", "close", Side.LONG),
        (None, None, "long", "long", None),
        ("flat", None, "long", "close", None),
        ("exit", "short", "flat", "close", Side.SHORT),
    ],
)
def test_tradingviews_positions_say_what_an_order_means(action, previous, position, meant, closes):
    signal = read(action=action, prev_market_position=previous, market_position=position)
    assert (signal.action, signal.closes) == (meant, closes)


@pytest.mark.parametrize(
    ("changes", "reason", "said"),
    [
        ({"action": "sell"}, "malformed", "may open one side or close the other"),
        ({"action": "sell", "position": "long"}, "resize", "trims"),
        ({"action": "buy", "position": "long", "previous": "long"}, "resize", "adds"),
        ({"action": "close", "final": "False"}, "resize", "trims"),
        ({"action": "close", "cancel_reason": "cancelled due to timeout"}, "resize", "trims"),
        ({"position": "short"}, "malformed", "send one of the two"),
        ({"action": "exit", "position": "long"}, "malformed", "or the action close"),
        ({"action": "close_short", "position": "short"}, "malformed", "or the action close"),
        ({"side": "Short"}, "malformed", "send one of the two"),
        ({"direction": "sell"}, "malformed", "send one of the two"),
        ({"action": "moon"}, "malformed", "long, short or close"),
        ({"symbol": "{{ticker}}"}, "malformed", "did not fill that in"),
        ({"symbol": "ETH/BTC"}, "malformed", "not a USDT perpetual"),
        ({"strategy": None}, "malformed", "`strategy` is missing"),
        ({"strategy": "<b>\x1b"}, "malformed", "cannot name a strategy"),
        ({"stop": "64,250"}, "malformed", "plain number"),
        ({"stop": -1}, "malformed", "plain number"),
        ({"stop": float("inf")}, "malformed", "plain number"),
        ({"score": 0.95}, "malformed", "scores run from 0 to 100"),
        ({"order_type": "limit", "price": 9}, "malformed", "a limit order"),
        ({"type": "stop_market"}, "malformed", "entries are at market"),
        ({"ordType": "limit", "px": 9}, "malformed", "a limit order"),
        ({"ordType": "post_only", "px": 9}, "malformed", "a post_only order"),
        ({"slTriggerPx": 9, "tp_px": 12}, "malformed", "`slTriggerPx`"),
        ({"止损价": 9}, "malformed", "`止损价` would not be followed"),
        ({"limit_price": 9}, "malformed", "`limit_price` would not be followed"),
        ({"sl_pct": 2, "trailing": 1}, "malformed", "`sl_pct`, `trailing` would not"),
        ({"order_kind": "limit"}, "malformed", "a limit order"),
        ({"order": "LIMIT"}, "malformed", "a LIMIT order"),
        ({"order_type": "market", "entry": "stop"}, "malformed", "a stop order"),
        ({"initial_sl": 9, "firstTp": 12}, "malformed", "`initial_sl`, `firstTp` would not"),
        ({"exit_price": 12}, "malformed", "`exit_price` would not"),
        ({"reduceOnly": True}, "malformed", "`reduceOnly` would not"),
        ({"TP %": 5}, "malformed", "`TP %` would not"),
        ({"tp1": 9, "tp2": 10}, "malformed", "`tp2` would not"),
        ({"stop": 9, "sl": 8}, "malformed", "`sl` would not"),
        ({"symbol": "ETHBTC"}, "malformed", "not a USDT perpetual"),
        ({"score": 101}, "malformed", "0 to 100"),
        ({"time": "yesterday"}, "malformed", "Unix time"),
        ({"time": 1e99}, "malformed", "Unix time"),
        ({"id": "x" * 101}, "malformed", "longer than 100"),
        ({"padding": "x" * 5000}, "malformed", "4,096 is the most"),
    ],
)
def test_what_cannot_be_traded_as_it_stands_is_refused_with_the_fix(changes, reason, said):
    with pytest.raises(SignalRefusedError, match=said) as refusal:
        read(**changes)
    assert refusal.value.reason == reason


def test_keys_that_only_look_like_an_exit_or_an_order_are_passed_over():
    assert read(slippage=1, http=1, TSLA=1, order="market", entry=9, exit_reason="stop") == read()


@pytest.mark.parametrize(
    "body", [b"", b"[]", b'{"a": 1,}', b"\xff\xfe\xfd", b"[" * 4000, b"a=\xff"]
)
def test_a_body_that_is_no_object_is_refused(body):
    with pytest.raises(SignalRefusedError, match="JSON"):
        read_body(body)
