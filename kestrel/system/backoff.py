"""The growing pauses between tries. Orders and model calls keep their own."""

import math
from collections.abc import Iterator
from itertools import count


def backoff(
    first: float, longest: float = math.inf, *, factor: float = 2, tries: int | None = None
) -> Iterator[float]:
    """`first`, then `factor` times the last, up to `longest`. Without `tries` it never ends."""
    pause = first
    for _ in count() if tries is None else range(tries):
        yield pause
        pause = min(factor * pause, longest)
