"""An event loop that jumps to its next timer instead of waiting for it.

Client and server share the loop, and what is sent over loopback can be read at once, so nothing is
on its way when no socket is ready. A minute of time-outs then costs only the work done in it, and a
seed gives the same run on a busy machine as on an idle one.
"""

import asyncio
import selectors
import time
from contextlib import contextmanager
from functools import wraps


def in_virtual_time(test):
    """For an async test with no thread and no async fixture, which a busy machine could fail."""

    @wraps(test)
    def run(**fixtures):
        VirtualTime(1_800_000_000).run(test(**fixtures))

    return run


class VirtualTime(selectors.DefaultSelector):
    def __init__(self, wall):
        super().__init__()
        self.now = 1000.0
        self._wall_at_zero = wall - self.now
        self.wall_error = 0.0
        """How far this machine's wall clock has been set off."""
        self.slept = 0.0
        """How long it has been suspended. As on Linux, the monotonic clock leaves that out."""
        self.paused = 0.0
        """How much of that it was a paused virtual machine, which none of its clocks shows."""

    def select(self, timeout=None):
        if ready := super().select(0):
            return ready
        if timeout is None:
            raise RuntimeError("every task waits, and no timer is set")
        self.now += timeout
        return []

    def wall(self):
        return self._wall_at_zero + self.now + self.slept - self.paused + self.wall_error

    def clock(self, which):
        if which == time.CLOCK_REALTIME:
            return self.wall()
        counts_sleep = which == getattr(time, "CLOCK_BOOTTIME", None)
        return self.now + (self.slept - self.paused) * counts_sleep

    def run(self, coroutine):
        with self._telling_the_time(), asyncio.Runner(loop_factory=self._loop) as runner:
            return runner.run(coroutine)

    def _loop(self):
        return asyncio.SelectorEventLoop(self)

    @contextmanager
    def _telling_the_time(self):
        """asyncio, ccxt and Kestrel all read the `time` module, so that is what has to change."""
        readings = {
            "monotonic": lambda: self.now,
            "monotonic_ns": lambda: round(self.now * 1e9),
            "clock_gettime": self.clock,
            "clock_gettime_ns": lambda which: round(self.clock(which) * 1e9),
            "time": self.wall,
            "time_ns": lambda: round(self.wall() * 1e9),
        }
        real = {name: getattr(time, name) for name in readings}
        vars(time).update(readings)
        try:
            yield
        finally:
            vars(time).update(real)
