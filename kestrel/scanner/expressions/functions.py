"""An expression's operators, and the functions that are Kestrel's own.

A value is worked out from its own window alone, in one order wherever the history begins. So it is
exact, and quick for many symbols, and an unknown value spoils only the windows that hold it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from kestrel.domain.market import Floats
from kestrel.domain.times import DAY, HOUR, MINUTE
from kestrel.scanner.expressions.terms import TIME, Operation, Term, applied, constant

# Means of equal prices differ in their last bits, and that must not count as a cross.
_SAME_WITHIN = 1e-12


def _fold(values: Floats, bars: int, join: Operation) -> Floats:
    """Join each run of `bars` values, in log2(bars) passes."""

    def joined(older: Floats, newer: Floats, age: int) -> Floats:
        count = older.shape[1] - age
        return join(older[:, :count], newer[:, -count:])

    runs, length = values, 1
    for digit in f"{bars:b}"[1:]:
        runs, length = joined(runs, runs, length), 2 * length
        if digit == "1":
            runs, length = joined(runs, values, 1), length + 1
    return runs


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


def _chosen(condition: Floats, yes: Floats, no: Floats) -> Floats:
    return np.where(condition == 1, yes, np.where(condition == 0, no, np.nan))


def _whole_steps(values: Floats, step: int) -> Floats:
    return np.floor(values / step)


def _known(values: Floats) -> Floats:
    return np.isfinite(values).astype(np.float64)


def _each(operation: Operation) -> Callable[..., Term]:
    return lambda *inputs: applied(operation, *inputs)


def _over(operation: Operation) -> Callable[[Term, int], Term]:
    return lambda x, bars: applied(operation, x, settings=(bars,), back=bars - 1)


add, subtract = _each(np.add), _each(np.subtract)
multiply, divide = _each(np.multiply), _each(_quotient)
greater, unequal, both, either = map(_each, (_greater, _unequal, _both, _either))
choose, _size, _stdev = _each(_chosen), _each(np.abs), _over(_deviation)
positive = _each(lambda values: np.where(values > 0, values, np.nan))


def whole_steps(x: Term, step: int) -> Term:
    return applied(_whole_steps, x, settings=(step,))


def _counted(step: int, cycle: int, start: int = 0) -> Term:
    return applied(np.mod, add(whole_steps(TIME, step), constant(start)), constant(cycle))


# 1970 began on a Thursday.
CLOCK = {"minute": _counted(MINUTE, 60), "hour": _counted(HOUR, 24), "weekday": _counted(DAY, 7, 3)}


def negated(condition: Term) -> Term:
    return subtract(constant(1), condition)


def _ago(x: Term, bars: int = 1) -> Term:
    return applied(_earlier, x, settings=(bars,), back=bars)


def _change(x: Term, bars: int = 1) -> Term:
    return subtract(x, _ago(x, bars))


def _change_pct(x: Term, bars: int) -> Term:
    return multiply(constant(100), divide(_change(x, bars), _size(_ago(x, bars))))


def _sma(x: Term, bars: int) -> Term:
    return divide(_over(_total)(x, bars), constant(bars))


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
    """The constants after those, each with its default. Only a float's may be a fraction."""
    condition: bool = False

    def usage(self, name: str) -> str:
        return f"{name}({', '.join((*self.series, *self.settings))})"


_X, _TWO = ("x",), ("a", "b")
_BARS: Mapping[str, float | None] = {"bars": None}
_BANDS: Mapping[str, float] = {"bars": 20, "width": 2.0}

OWN_FUNCTIONS: Mapping[str, Function] = {
    "sma": Function(_sma, _X, _BARS),
    "sum": Function(_over(_total), _X, _BARS),
    "stdev": Function(_stdev, _X, _BARS),
    "highest": Function(_over(_highest), _X, _BARS),
    "lowest": Function(_over(_lowest), _X, _BARS),
    "ago": Function(_ago, _X, {"bars": 1}),
    "change": Function(_change, _X, {"bars": 1}),
    "change_pct": Function(_change_pct, _X, {"bars": 1}),
    "bb_upper": Function(_band, _X, _BANDS),
    "bb_middle": Function(_sma, _X, {"bars": 20}),
    "bb_lower": Function(lambda x, n, width: _band(x, n, -width), _X, _BANDS),
    "abs": Function(_size, ("a",)),
    "exp": Function(_each(np.exp), ("a",)),
    "log": Function(_each(np.log), ("a",)),
    "sqrt": Function(_each(np.sqrt), ("a",)),
    "min": Function(_each(np.minimum), _TWO),
    "max": Function(_each(np.maximum), _TWO),
    "rank": Function(lambda a: applied(None, a, ranked=True), ("a",)),
    "known": Function(_each(_known), ("a",), condition=True),
    "crosses_above": Function(_crosses_above, _TWO, condition=True),
    "crosses_below": Function(lambda a, b: _crosses_above(b, a), _TWO, condition=True),
}
