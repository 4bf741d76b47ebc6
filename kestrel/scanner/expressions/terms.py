"""What an expression is parsed into, and its evaluation on a row of bars for each symbol.

NaN is an unknown value. A condition is 1, 0 or unknown.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from kestrel.domain.market import Floats

Operation = Callable[..., Floats]


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    """A constant `value`, a `name` to read, or an `operation` on `inputs` and then `settings`."""

    value: float | None = None
    name: str | None = None
    operation: Operation | None = None
    inputs: tuple["Term", ...] = ()
    settings: tuple[float, ...] = ()
    back: int = 0
    """How many more bars the operation takes than it gives."""
    reads: Mapping[str, int] = field(default_factory=dict)
    """Each name that it rests on, with how many bars before the present one."""


# The caches make equal terms one object, so that what playbooks share is evaluated once.
@lru_cache(maxsize=1024)
def constant(value: float) -> Term:
    return Term(value=float(value))


@lru_cache(maxsize=1024)
def named(name: str) -> Term:
    return Term(name=name, reads={name: 0})


@lru_cache(maxsize=4096)
def applied(
    operation: Operation, *inputs: Term, settings: tuple[float, ...] = (), back: int = 0
) -> Term:
    if all(term.value is not None for term in inputs):
        with np.errstate(all="ignore"):
            flat = (np.full((1, back + 1), term.value) for term in inputs)
            return constant(operation(*flat, *settings).item())
    reads = {name: bars + back for name, bars in deepest(term.reads for term in inputs).items()}
    return Term(operation=operation, inputs=inputs, settings=settings, back=back, reads=reads)


def deepest(reads: Iterable[Mapping[str, int]]) -> dict[str, int]:
    merged: dict[str, int] = {}
    for each in reads:
        for name, bars in each.items():
            merged[name] = max(bars, merged.get(name, 0))
    return merged


class Evaluator:
    def __init__(self, columns: Mapping[str, Floats], symbols: int) -> None:
        """Each column has a row a symbol, which ends at that symbol's newest bar."""
        self._columns, self._symbols = columns, symbols
        self._known: dict[Term, Floats] = {}

    def last(self, term: Term, bars: int) -> Floats:
        """The term's value at each of the last `bars` bars."""
        if term.name is not None:
            return self._columns[term.name][:, -bars:]
        if term.operation is None:
            return np.full((self._symbols, bars), term.value)
        if term not in self._known or self._known[term].shape[1] < bars:
            inputs = [self.last(each, bars + term.back) for each in term.inputs]
            with np.errstate(all="ignore"):
                self._known[term] = term.operation(*inputs, *term.settings)
        return self._known[term][:, -bars:]
