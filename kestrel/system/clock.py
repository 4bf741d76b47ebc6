"""This machine's clock. Trading goes by the exchange's."""

import time


def wall_time() -> int:
    return time.time_ns() // 1_000_000
