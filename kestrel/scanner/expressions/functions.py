"""Every operator and function that an expression may use.

A value is worked out from its own window alone, in one order wherever the history begins. So the
daemon's candles and replay's give the same bits, which TA-Lib's running sums would not.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from kestrel.domain.market import Floats
from kestrel.scanner.expressions.terms import Operation, Term, applied, constant, named

# In lengths. Past either, an endless average would have 0.03% of its weight left.
_EMA_WINDOW, _WILDER_WINDOW = 4, 8
# Means of equal prices differ in their last bits, and that must not count as a cross.
_SAME_WITHIN = 1e-12


def _fold(values: Floats, bars: int, join: Operation, decay: float = 1) -> Floats:
    """Join each run of `bars` values, in log2(bars) passes. Each bar of age scales by `decay`."""

    def joined(older: Floats, newer: Floats, age: int) -> Floats:
        count = older.shape[1] - age
        return join(
            older[:, :count] * decay**age if decay != 1 else older[:, :count], newer[:, -count:]
        )

    runs, length = values, 1
    for digit in f"{bars:b}"[1:]:
        runs, length = joined(runs, runs, length), 2 * length
        if digit == "1":
            runs, length = joined(runs, values, 1), length + 1
    return runs


def _weighted_mean(values: Floats, bars: int, decay: float) -> Floats:
    weight = bars if decay == 1 else (1 - decay**bars) / (1 - decay)
    return _fold(values, bars, np.add, decay) / weight


def _total(values: Floats, bars: int) -> Floats:
    return _fold(values, bars, np.add)


def _highest(values: Floats, bars: int) -> Floats:
    return _fold(values, bars, np.maximum)


def _lowest(values: Floats, bars: int) -> Floats:
    return _fold(values, bars, np.minimum)


def _deviation(values: Floats, bars: int) -> Floats:
    square = _total(values * values, bars) / bars
    variance = square - (_total(values, bars) / bars) ** 2
    return np.sqrt(np.where(variance < square * 1e-14, 0, variance))


def _earlier(values: Floats, bars: int) -> Floats:
    return values[:, : values.shape[1] - bars]


def _quotient(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom == 0, np.nan, bottom)


def _order(left: Floats, right: Floats) -> Floats:
    """1 where `left` is greater, -1 where it is less, 0 where they are the same."""
    gap = left - right
    same = np.abs(gap) <= _SAME_WITHIN * np.minimum(np.abs(left), np.abs(right))
    return np.where(same, 0, np.sign(gap))


def _greater(left: Floats, right: Floats) -> Floats:
    return np.maximum(_order(left, right), 0)


def _unequal(left: Floats, right: Floats) -> Floats:
    return np.abs(_order(left, right))


def _both(left: Floats, right: Floats) -> Floats:
    return np.where((left == 0) | (right == 0), 0, left * right)


def _either(left: Floats, right: Floats) -> Floats:
    return np.where((left == 1) | (right == 1), 1, left + right)


def _outdoing(move: Floats, other: Floats) -> Floats:
    """Compared to the last bit, as TA-Lib does, so that moves of equal ticks fall the same way."""
    return move * np.maximum(np.sign(move - np.maximum(other, 0)), 0)


def _known(values: Floats) -> Floats:
    return np.isfinite(values).astype(np.float64)


def _each(operation: Operation) -> Callable[..., Term]:
    return lambda *inputs: applied(operation, *inputs)


def _over(operation: Operation) -> Callable[[Term, int], Term]:
    return lambda x, bars: applied(operation, x, settings=(bars,), back=bars - 1)


add, subtract = _each(np.add), _each(np.subtract)
multiply, divide = _each(np.multiply), _each(_quotient)
greater, unequal, both, either = map(_each, (_greater, _unequal, _both, _either))
_larger, _smaller, _size = _each(np.maximum), _each(np.minimum), _each(np.abs)
_stdev = _over(_deviation)
_HIGH, _LOW, _CLOSE = named("high"), named("low"), named("close")
_ZERO, _HUNDRED = constant(0), constant(100)


def negated(condition: Term) -> Term:
    return subtract(constant(1), condition)


def _ago(x: Term, bars: int = 1) -> Term:
    return applied(_earlier, x, settings=(bars,), back=bars)


def _change(x: Term, bars: int = 1) -> Term:
    return subtract(x, _ago(x, bars))


def _change_pct(x: Term, bars: int) -> Term:
    return _percent(_change(x, bars), _size(_ago(x, bars)))


def _percent(part: Term, whole: Term) -> Term:
    return multiply(_HUNDRED, divide(part, whole))


def _mean(x: Term, window: int, decay: float) -> Term:
    return applied(_weighted_mean, x, settings=(window, decay), back=window - 1)


def _sma(x: Term, bars: int) -> Term:
    return _mean(x, bars, 1)


def _ema(x: Term, bars: int) -> Term:
    return _mean(x, _EMA_WINDOW * bars, (bars - 1) / (bars + 1))


def _wilder(x: Term, bars: int) -> Term:
    return _mean(x, _WILDER_WINDOW * bars, (bars - 1) / bars)


def _rsi(x: Term, bars: int) -> Term:
    return _percent(_wilder(_larger(_change(x), _ZERO), bars), _wilder(_size(_change(x)), bars))


def _atr(bars: int) -> Term:
    return _wilder(subtract(_larger(_HIGH, _ago(_CLOSE)), _smaller(_LOW, _ago(_CLOSE))), bars)


def _movements(bars: int) -> tuple[Term, Term]:
    """Wilder's directional movement, up and down."""
    up, down = _change(_HIGH), subtract(_ago(_LOW), _LOW)
    return _wilder(applied(_outdoing, up, down), bars), _wilder(applied(_outdoing, down, up), bars)


def _adx(bars: int) -> Term:
    plus, minus = _movements(bars)
    return _wilder(_percent(_size(subtract(plus, minus)), add(plus, minus)), bars)


def _macd(x: Term, fast: int, slow: int) -> Term:
    return subtract(_ema(x, fast), _ema(x, slow))


def _macd_signal(x: Term, fast: int, slow: int, signal: int) -> Term:
    return _ema(_macd(x, fast, slow), signal)


def _macd_hist(x: Term, fast: int, slow: int, signal: int) -> Term:
    return subtract(_macd(x, fast, slow), _macd_signal(x, fast, slow, signal))


def _band(x: Term, bars: int, width: float) -> Term:
    return add(_sma(x, bars), multiply(constant(width), _stdev(x, bars)))


def _crosses_above(a: Term, b: Term) -> Term:
    return both(greater(a, b), negated(_ago(greater(a, b))))


@dataclass(frozen=True, slots=True)
class Function:
    build: Callable[..., Term]
    series: tuple[str, ...]
    """The arguments that may differ from bar to bar."""
    settings: Mapping[str, float | None] = field(default_factory=dict)
    """The constants after those, each with its default. All but `width` count bars."""
    condition: bool = False

    def usage(self, name: str) -> str:
        return f"{name}({', '.join((*self.series, *self.settings))})"


_X, _TWO = ("x",), ("a", "b")
_BARS: Mapping[str, float | None] = {"bars": None}
_MACD, _BANDS = {"fast": 12, "slow": 26}, {"bars": 20, "width": 2}

FUNCTIONS: Mapping[str, Function] = {
    "sma": Function(_sma, _X, _BARS),
    "ema": Function(_ema, _X, _BARS),
    "sum": Function(_over(_total), _X, _BARS),
    "stdev": Function(_stdev, _X, _BARS),
    "highest": Function(_over(_highest), _X, _BARS),
    "lowest": Function(_over(_lowest), _X, _BARS),
    "ago": Function(_ago, _X, {"bars": 1}),
    "change": Function(_change, _X, {"bars": 1}),
    "change_pct": Function(_change_pct, _X, {"bars": 1}),
    "rsi": Function(_rsi, _X, {"bars": 14}),
    "atr": Function(_atr, (), {"bars": 14}),
    "adx": Function(_adx, (), {"bars": 14}),
    "plus_di": Function(lambda n: _percent(_movements(n)[0], _atr(n)), (), {"bars": 14}),
    "minus_di": Function(lambda n: _percent(_movements(n)[1], _atr(n)), (), {"bars": 14}),
    "macd": Function(_macd, _X, _MACD),
    "macd_signal": Function(_macd_signal, _X, _MACD | {"signal": 9}),
    "macd_hist": Function(_macd_hist, _X, _MACD | {"signal": 9}),
    "bb_upper": Function(_band, _X, _BANDS),
    "bb_middle": Function(_sma, _X, {"bars": 20}),
    "bb_lower": Function(lambda x, n, width: _band(x, n, -width), _X, _BANDS),
    "abs": Function(_size, ("a",)),
    "min": Function(_smaller, _TWO),
    "max": Function(_larger, _TWO),
    "known": Function(_each(_known), ("a",), condition=True),
    "crosses_above": Function(_crosses_above, _TWO, condition=True),
    "crosses_below": Function(lambda a, b: _crosses_above(b, a), _TWO, condition=True),
}
