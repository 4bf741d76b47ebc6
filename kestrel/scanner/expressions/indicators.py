"""TA-Lib's functions, run so that the daemon and a backtest get the same bits.

Most of them remember where their input began. So bars are grouped in blocks that are fixed in time,
and each block is worked out afresh from a set number of bars before it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import talib
from talib import abstract

from kestrel.domain.market import Floats
from kestrel.domain.times import DAY
from kestrel.scanner.expressions.functions import OWN_FUNCTIONS, Function, positive, whole_steps
from kestrel.scanner.expressions.terms import BAR_NUMBER, TIME, Term, applied, named

_BLOCK = 64
_LENGTHS, _EMA_LENGTHS = 10, 5
"""How long a function is run before a block. Its start then has under 0.04% of the weight."""
_FEWEST_BARS, _FEWEST_ON_A_PATH = 150, 400
_FORGET_THEIR_PATH = ("SAR", "SAREXT", "SUPERTREND")
_LARGEST = 1e50
"""A larger input counts as unknown, as it could overflow within TA-Lib."""
_describe: Any = abstract.Function  # type: ignore[attr-defined]


@dataclass(frozen=True, slots=True)
class _Call:
    """One output of a function, as an operation. Bars with an unknown input are passed over."""

    name: str
    output: int = 0
    settings: tuple[tuple[str, float], ...] = ()
    memory: int = 0

    def __call__(self, blocks: Floats, *inputs: Floats) -> Floats:
        function, settings = getattr(talib, self.name), dict(self.settings)
        known = np.logical_and.reduce([np.abs(each) < _LARGEST for each in inputs])
        complete, result = known.all(axis=1).tolist(), np.full(blocks.shape, np.nan)
        # Latest first, so that a block is written over the run-up of the next.
        for row, first, end in reversed(_runs(blocks, self.memory)):
            start = first - self.memory
            at = slice(start, end) if complete[row] else start + known[row, start:end].nonzero()[0]
            values = function(*[each[row, at] for each in inputs], **settings)
            result[row, at] = values[self.output] if isinstance(values, tuple) else values
        return result


def _runs(blocks: Floats, start: int) -> list[tuple[int, int, int]]:
    """The row, first column and end of each block, from the column `start` on."""
    later = blocks[:, start:]
    rows, firsts = ((np.diff(later, prepend=np.nan) != 0) & ~np.isnan(later)).nonzero()
    ends = np.where(np.diff(rows, append=-1) == 0, np.roll(firsts, -1), later.shape[1])
    return list(zip(rows.tolist(), (firsts + start).tolist(), (ends + start).tolist(), strict=True))


def _indicator(name: str, output: int, keys: list[str], *arguments: Any) -> Term:
    about, count = _describe(name), len(arguments) - len(keys)
    settings = dict(zip(keys, arguments[count:], strict=True))
    about.set_parameters(settings)
    on_a_path = "Output is path-dependent" in about.function_flags
    if (on_a_path and name not in _FORGET_THEIR_PATH) or name.endswith("INDEX"):
        raise ValueError(
            f"{name.lower()} depends on where the history begins, so the daemon and a backtest "
            "would differ: write what it adds up as sum(x, bars)"
        )
    if about.lookback < 0:
        raise ValueError(f"TA-Lib's {name} does not take {settings}: check each of them")
    length = max([about.lookback, *(n for n in settings.values() if isinstance(n, int))])
    memory = length * (_EMA_LENGTHS if name == "EMA" else _LENGTHS)
    memory = max(memory, _FEWEST_ON_A_PATH if on_a_path else _FEWEST_BARS)
    call, back = _Call(name, output, tuple(settings.items()), memory), memory + _BLOCK - 1
    inputs = *arguments[:count], *map(named, about.input_names.get("prices", ()))
    blocks = whole_steps(BAR_NUMBER, _BLOCK)
    return applied(call, blocks, *inputs, back=back, settling=back - about.lookback)


def _vwap() -> Term:
    inputs = map(named, ("high", "low", "close", "volume"))
    return positive(applied(_Call("VWAP"), whole_steps(TIME, DAY), *inputs, back_time=DAY))


def _outputs(name: str) -> Iterator[tuple[str, Function]]:
    """Where a function has several outputs, each is called as in macd_signal."""
    about, called = _describe(name), name.lower()
    series = {1: ("x",), 2: ("a", "b")}.get(len(about.input_names.keys() - {"prices"}), ())
    # Kinds of average go last, so that stoch(14, 3, 3) means what it does on a chart.
    keys = sorted(about.parameters, key=lambda key: key.endswith("matype"))
    settings = {"bars" if key == "timeperiod" else key: about.parameters[key] for key in keys}
    for at, output in enumerate(about.output_names):
        function = Function(partial(_indicator, name, at, keys), series, settings)
        if len(about.output_names) == 1 or output in (called, "slowk", "fastk"):
            yield called, function
        if len(about.output_names) > 1 and output != called:
            yield f"{called}_{output.removeprefix(called)}", function


@cache
def all_functions() -> Mapping[str, Function]:
    """Every function that an expression may call, by name."""
    names: list[str] = talib.get_functions()  # type: ignore[no-untyped-call]
    theirs = dict(pair for name in names if name != "MAVP" for pair in _outputs(name))
    return {**theirs, "vwap": Function(_vwap, ()), **OWN_FUNCTIONS}
