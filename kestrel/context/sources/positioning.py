"""Who is long and who is short, from the exchange's hourly statistics. It asks one at a time."""

from collections.abc import AsyncIterator
from dataclasses import replace

from kestrel.domain.facts import FactValue, make_fact
from kestrel.domain.market import Series
from kestrel.domain.ports import MarketSource
from kestrel.domain.ruling import OPEN_INTEREST
from kestrel.domain.times import DAY, HOUR

SOURCE = "exchange"
_FLOW_HOURS = 4


async def read_positioning(source: MarketSource, symbol: str, now: int) -> AsyncIterator[FactValue]:
    """Each is timed as the exchange stamps it. Raises ExchangeError, after what could be read."""
    since = now - DAY - 4 * HOUR

    def fact(series: Series, name: str, value: float) -> FactValue:
        return make_fact(series.time.item(-1), name, value, symbol, SOURCE)

    levels = _until(await source.open_interest(symbol, since), now)
    if (change := _change(levels)) is not None:
        yield fact(levels, OPEN_INTEREST, change)
    for name, top in (("long_short", False), ("top_trader", True)):
        ratios = _until(await source.long_short_ratio(symbol, since, top), now)
        if len(ratios.time):
            yield fact(ratios, f"{name}_ratio", round(ratios.value.item(-1), 2))
        if (change := _change(ratios)) is not None:
            yield fact(ratios, f"{name}_change", change)
    # An hour's volume is stamped with its start, and is whole only at its end.
    buys, sells = (_until(side, now - HOUR) for side in await source.taker_volume(symbol, since))
    if len(buys.time):
        hours = buys.time > buys.time[-1] - _FLOW_HOURS * HOUR
        bought, sold = float(buys.value[hours].sum()), float(sells.value[hours].sum())
        if hours.sum() == _FLOW_HOURS and bought + sold > 0:
            flow = fact(buys, "taker_flow", round(100 * (bought - sold) / (bought + sold), 1))
            yield replace(flow, expires=flow.expires + HOUR)


def _until(series: Series, time: int) -> Series:
    known = series.time <= time
    return Series(series.time[known], series.value[known])


def _change(series: Series) -> float | None:
    """Over the day before its last value."""
    before = series.value[series.time == series.time.max(initial=0) - DAY]
    return round(100 * (series.value.item(-1) / before.item() - 1), 1) if before.any() else None
