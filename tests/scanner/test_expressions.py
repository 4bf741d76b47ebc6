import sys
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from kestrel.domain.market import Candles
from kestrel.scanner.custom import COLUMNS
from kestrel.scanner.expressions.functions import OWN_FUNCTIONS
from kestrel.scanner.expressions.indicators import all_functions
from kestrel.scanner.expressions.parser import (
    MOST_CANDLES,
    MOST_CHARACTERS,
    MOST_DEPTH,
    Vocabulary,
    parse_condition,
)
from tests.support.builders import BAR
from tests.support.playbooks import evaluated, term_of, window_of

UNKNOWN = np.nan
FUNCTIONS = all_functions()


def candles_of(closes):
    close = np.array(closes, np.float64)
    return Candles(BAR, np.arange(len(close)) * BAR, close, close + 1, close - 1, close, close * 10)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + close * 2 - -4 / 2", [5, 7, 9, 7, 5]),
        ("1 < close <= 2", [0, 1, 0, 1, 0]),
        ("close == 2 or not close != 3", [0, 1, 1, 1, 0]),
        ("close >= 2 and close < 3", [0, 1, 0, 1, 0]),
        ("sum(close > 1, n - 1)", [UNKNOWN, 1, 2, 2, 1]),
        ("highest(n)", [UNKNOWN, UNKNOWN, 3, 3, 3]),
        ("crosses_above(close, 2)", [0, 0, 1, 0, 0]),
        ("crosses_below(close, 2)", [UNKNOWN, 0, 0, 0, 1]),
        ("max(abs(close - 3), min(close, 1.5))", [2, 1.5, 1.5, 1.5, 2]),
        ("1 / (close - 2)", [-1, UNKNOWN, 1, UNKNOWN, -1]),
        ("not ago(close, 2) > 1", [UNKNOWN, UNKNOWN, 1, 0, 0]),
        ("ago(close, 2) > 1 or close == 2", [UNKNOWN, 1, 0, 1, 1]),
        ("ago(close, 2) > 1 and close == 2", [0, UNKNOWN, 0, 1, 0]),
        ("known(ago(close, 2))", [0, 0, 1, 1, 1]),
        ("10 if ago(close) > 1 else close", [UNKNOWN, 2, 10, 10, 10]),
        ("sqrt(exp(2 * log(close))) == close", [1, 1, 1, 1, 1]),
        ("known(sqrt(close - 2))", [0, 1, 1, 1, 0]),
        ("100 * weekday + hour + minute / 60", [300, 300.25, 300.5, 300.75, 301]),
        ('on("30m", sum(high, 1))', [UNKNOWN, 3, 3, 4, 4]),
        ("on('1h', volume)", [UNKNOWN, UNKNOWN, UNKNOWN, 80, 80]),
        ('of("NONE", close)', [UNKNOWN] * 5),
        ("vwap() == sum(close * volume, 3) / sum(volume, 3)", [UNKNOWN, UNKNOWN, 1, 0, 0]),
        ("ema(close, 2) > 0", [UNKNOWN, 1, 1, 1, 1]),
        ("close\n  > 2e0", [0, 0, 1, 0, 0]),
    ],
)
def test_an_expression_means_what_it_says(text, expected):
    np.testing.assert_array_equal(evaluated(text, candles_of([1, 2, 3, 2, 1])), expected)


def test_other_symbols_are_read_and_ranked_by_time_whatever_candles_they_lack():
    others = {"BTC": candles_of([9, 9, 1, 1, 0.5, 7]), "NEW": candles_of([5, 5, 5, 2, 5])[2:4]}
    own = candles_of([1, 2, 3, 2, 1])

    def values(text):
        return np.nan_to_num(evaluated(text, own, **others), nan=-1).tolist()

    assert values('of("BTC/USDT", change(close))') == [-1, 0, -8, 0, -0.5]
    assert values('of("NEW", close)') == [-1, -1, 5, 2, -1]
    assert values("rank(close)") == [2, 2, 2, 1, 1]
    assert values("rank(ago(close, 4))") == [-1, -1, -1, -1, 2]


def test_the_vwap_starts_afresh_each_day_and_is_unknown_without_volume():
    candles = candles_of(range(10, 110))
    candles.volume[96] = 0

    np.testing.assert_array_equal(evaluated("vwap()", candles)[96:98], [UNKNOWN, 107])


def test_an_indicator_passes_over_bars_whose_input_is_unknown():
    values = evaluated("ema(1 / (close - 2), 1)", candles_of([1, 2, 3, 4]))

    np.testing.assert_array_equal(values, [-1, UNKNOWN, 1, 0.5])


@pytest.mark.parametrize("price", [0.1, 1.1e-5, 61_234.7])
def test_the_means_of_a_price_that_stands_still_do_not_cross(price):
    text = "sma(close, 7) == ema(close, 20) == sma(close, 80) == bb_upper(close) == close"

    assert evaluated(text, candles_of([price] * 100))[-1] == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("clsoe > 1", "unknown name 'clsoe': did you mean 'close'?"),
        ("xyzzy > 1", "unknown name 'xyzzy': list it under `params` or `let`, or under `facts`"),
        ("SMA(close, 3) > 1", "unknown function 'SMA': did you mean 'sma'?"),
        ("crossover(close, open)", "did you mean 'crosses_above'?"),
        ("sma > 1", "sma is a function: write sma(x, bars)"),
        ("sma(close) > 1", "wrong arguments: write sma(x, bars)"),
        ("atr(high, low, close, 14) > 1", "wrong arguments: write atr(bars)"),
        ("sma(close, volume) > 1", "`bars` is the same at every bar"),
        ("sma(close, 2.5) > 1", "make it a whole number"),
        ("ago(close, -1) > close", "`bars` is -1"),
        ("sma(close, 0) > 1", "`bars` is 0"),
        (f"sma(close, {MOST_CANDLES + 1}) > 1", "from 1 to 25,000"),
        ("close", "`close` is a number, not a condition"),
        ("close > 1 and volume", "`volume` is a number, not a condition"),
        ("true", "write a condition, or leave the key out"),
        ("close > 1 && open > 1", "write `and`"),
        ("close = 1", "compare with =="),
        ("close > close[1]", "ago(close, 1)"),
        ("close > 4h", "'4h' has no meaning here"),
        ("close > 1 / 0", "divides by zero"),
        ("close > 1e999", "too large"),
        ("close > " + "9" * 400, "too large"),
        ("sma(close, 3 > 1", "1 of ( and 0 of )"),
        ("close > > 1", "cannot be read from '> 1' on"),
        ("close >", "cannot be read"),
        ("", "cannot be read"),
        ("close.real > 1", "`close.real` is not allowed"),
        ("close > 9 ** 9 ** 9", "write x * x"),
        ("close // 2 > 1", "is not allowed"),
        ("close > 1 AND open > 1", "write `and`"),
        ("ta.sma(close, 20) > 1", "write the function's name alone"),
        ("close ≥ open", "write >="),
        ("close > 60,000", "write 60000 or 0.5"),
        ("close in (1, 2)", "is not allowed"),
        ("abs(x for x in close) > 1", "is not allowed"),
        ("__import__('os').system('true')", "has no meaning here"),
        ("obv() > 0", "depends on where the history begins"),
        ("rsi(close, 1) > 0", "TA-Lib's RSI does not take"),
        ("aroon(14) > 0", "name one of its outputs, which are aroon_down, aroon_up"),
        ("on(close, 4) > 0", 'write on("4h", x) or of("BTC", x)'),
        ('on("5h", close) > 0', "must divide a day"),
        ('of("A B C", close) > 0', "A B C"),
        ('close > "1"', "quotes are only for"),
        ("close if close > 1 else open", "is a number, not a condition"),
        ("exec(close)", "unknown function 'exec'"),
        ("close > 1" + " " * MOST_CHARACTERS, "cut it to 1,000"),
        ("-" * MOST_DEPTH + "close > 1", "nested more than 30 deep"),
        ("-" * 990 + "close > 1", "nested more than 30 deep"),
        ("(" * 400 + "close > 1" + ")" * 400, "nested more than 30 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_refused_with_its_cause_and_fix(text, said):
    with pytest.raises(ValueError, match=r".") as refusal:
        parse_condition(text, Vocabulary(COLUMNS, {}))

    assert said in str(refusal.value)


def test_terms_that_use_their_input_many_times_do_not_multiply_the_work():
    text = "close"
    for _ in range(MOST_DEPTH // 2 - 1):
        text = f"rsi(-1 < {text} < 60, 2)"

    assert evaluated(text, candles_of(range(1, 300))).shape == (299,)


_PIECES = [
    *FUNCTIONS,
    *COLUMNS,
    *"( ( ) ) , . [ ] { } + - * / ** // < > <= == != = := : ; @ \\ ' \" # \0 \n … ｃ".split(" "),  # noqa: SIM905
    *"and or not if else for in is lambda await yield None True 0 1 3 .5 1e308 1j 0x1".split(),  # noqa: SIM905
    *('on("1h",', 'of("ONE",', "hour"),
    *("__import__", "__class__", "eval", "exec", "open", "print", "compile", "f'{n}'", "n", " "),
]
_SOUP = st.lists(st.sampled_from(_PIECES), max_size=25)


def _grown(inner):
    operators = st.sampled_from(["+", "-", "*", "/", ">", "<=", "==", "> 0 and 1 <", "> 1 or 0 !="])
    calls = [
        st.tuples(
            *(inner for _ in function.series),
            *(st.integers(2, 4).map(str) for n in function.settings.values() if n in (None, 14)),
        ).map(lambda arguments, name=name: f"{name}({', '.join(arguments)})")
        for name, function in FUNCTIONS.items()
    ]
    own = [call for name, call in zip(FUNCTIONS, calls, strict=True) if name in OWN_FUNCTIONS]
    forms = st.sampled_from(['on("1h", {})', 'of("ONE", {})', "({0} if {0} > open else hour)"])
    elsewhere = st.builds(str.format, forms, inner)
    return st.one_of(st.one_of(*calls), st.one_of(*own), elsewhere) | st.tuples(
        inner, operators, inner
    ).map(lambda p: f"({' '.join(p)})")


_SOUND = st.recursive(st.sampled_from([*COLUMNS, "close", "2", "n", "1e300"]), _grown, max_leaves=6)
_WALK = candles_of(100 + np.random.default_rng(1).integers(-2, 3, 3000).cumsum() / 10)


@pytest.fixture(scope="module")
def watched():
    """While it holds a list, whatever runs code, opens a file or imports is added to it."""
    lists = []

    def hook(event, arguments):
        if lists and event.startswith(("exec", "import", "open", "os.", "subprocess.", "socket.")):
            lists[0].append(event)

    sys.addaudithook(hook)
    return lists


def test_the_watch_sees_code_run(watched):
    watched.append([])
    eval("1")

    assert watched.pop() == ["exec"]


@seed(14)
@settings(max_examples=600, deadline=None, derandomize=True)
@given(text=st.text(max_size=40) | _SOUP.map("".join) | _SOUP.map(" ".join) | _SOUND)
def test_no_text_runs_code_or_ends_in_anything_but_a_value_or_a_refusal(watched, text):
    # Python imports this by itself, the first time that a syntax error needs it.
    import unicodedata  # noqa: F401

    watched.append([])
    try:
        with warnings.catch_warnings(record=True, action="always") as warned, suppress(ValueError):
            term = None
            term = term_of(text)
        values = evaluated(text, _WALK) if term else _WALK.close
    finally:
        events = watched.pop()

    # To quote a line in a syntax error, Python tries to open the file "<unknown>".
    assert (set(events) - {"open"}, warned, len(values)) == (set(), [], len(_WALK))


@seed(14)
@settings(max_examples=150, deadline=None, derandomize=True)
@given(text=_SOUND, end=st.integers(2500, 3000))
def test_a_value_rests_on_its_stated_window_and_on_nothing_earlier_or_later(text, end):
    try:
        window = window_of(text, BAR)
    except ValueError:
        return

    alone = evaluated(text, _WALK[max(0, end - window) : end])

    np.testing.assert_array_equal(alone[-1], evaluated(text, _WALK)[end - 1])
