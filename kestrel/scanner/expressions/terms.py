"""What an expression is parsed into, and how far back it reads.

NaN is an unknown value. A condition is 1, 0 or unknown.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kestrel.domain.market import Floats

Operation = Callable[..., Floats]
Reach = Mapping[tuple[int, str], int]
"""How much time is read of each name, on bars of each length."""


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    """A constant `value`, a `name` to read, or an `operation` on `inputs` and then `settings`.

    Or its one input: on bars of another `span`, of another `symbol`, or `ranked` in the universe.
    """

    value: float | None = None
    name: str | None = None
    operation: Operation | None = None
    inputs: tuple["Term", ...] = ()
    settings: tuple[Any, ...] = ()
    back: int = 0
    """How many more bars the operation takes than it gives."""
    settling: int = 0
    """How many of those it can do without, on a short history."""
    back_time: int = 0
    """It also takes the bars of this much time."""
    span: int = 0
    symbol: str = ""
    ranked: bool = False
    depth: int = 0
    symbols: frozenset[str] = frozenset()
    """The other symbols that it rests on."""


# The caches make equal terms one object, so that what playbooks share is evaluated once.
@lru_cache(maxsize=1024)
def constant(value: float) -> Term:
    return Term(value=float(value))


@lru_cache(maxsize=1024)
def named(name: str) -> Term:
    return Term(name=name)


@lru_cache(maxsize=4096)
def applied(operation: Operation | None, *inputs: Term, **how: Any) -> Term:
    """The term of an operation, or its value where that is constant. `how` has fields of `Term`."""
    symbols = frozenset[str]().union(*(each.symbols for each in inputs), [how.get("symbol", "")])
    how |= {"depth": 1 + max(each.depth for each in inputs), "symbols": symbols - {""}}
    term = Term(operation=operation, inputs=inputs, **how)
    if operation is None or any(each.value is None for each in inputs):
        return term
    with np.errstate(all="ignore"):
        flat = (np.full((1, term.back + 1), each.value) for each in inputs)
        return constant(operation(*flat, *term.settings).item())


TIME, BAR_NUMBER = named("_time"), named("_bar")
"""A bar's open, and that in bars since 1970."""


@lru_cache(maxsize=4096)
def reach(term: Term, span: int, settled: bool = True) -> Reach:
    """What the term reads on bars of `span`. Not `settled`, it is the least that gives a value."""
    if term.name is not None:
        return {(span, term.name): span}
    back = (term.back - (0 if settled else term.settling)) * span + term.back_time + term.span
    inner = furthest(reach(each, term.span or span, settled) for each in term.inputs)
    return furthest([{key: time + back for key, time in inner.items()}, {(span, "_time"): span}])


def furthest(reaches: Iterable[Reach]) -> Reach:
    merged: dict[tuple[int, str], int] = {}
    for each in reaches:
        for key, time in each.items():
            merged[key] = max(time, merged.get(key, 0))
    return merged
