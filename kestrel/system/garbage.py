"""Sets how often Python searches for cyclic garbage, of which Kestrel makes little."""

import gc


def collect_seldom() -> None:
    """The usual searches take 5% of a backtest, and a sixth of a sweep's trial."""
    gc.set_threshold(50_000)
