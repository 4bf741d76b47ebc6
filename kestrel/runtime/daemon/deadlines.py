"""Tells a hang from an outage. Work that ends in "the venue does not answer" has still ended."""

import time


class Deadlines:
    def __init__(self) -> None:
        self._deadlines: dict[str, float] = {}

    def expect(self, work: str, seconds: float) -> None:
        """`work` hangs unless it is heard from again within `seconds`."""
        self._deadlines[work] = time.monotonic() + seconds

    def done(self, work: str) -> None:
        self._deadlines.pop(work, None)

    def stalled(self) -> list[str]:
        now = time.monotonic()
        return sorted(work for work, deadline in self._deadlines.items() if deadline < now)
