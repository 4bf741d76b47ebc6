"""What a balance can trade, and which cap sets the size: for a first position of its strategies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from kestrel.domain.decision import AccountState
from kestrel.domain.market import Instrument, to_decimal, to_step
from kestrel.domain.ports import MarketSource
from kestrel.domain.text import counted, some
from kestrel.domain.times import HOUR
from kestrel.market.pages import sound
from kestrel.rules.book import RuleBook
from kestrel.rules.sizing import clean_quantity, under_minimum
from kestrel.scanner.features import resample
from kestrel.scanner.plan import Plan

_HOURS = 96
_SETTINGS = {
    "min_order": "risk_per_trade_pct",
    "total_risk": "max_total_risk_pct",
    "gross_exposure": "max_gross_exposure",
    "net_exposure": "max_net_exposure",
    "symbol_exposure": "max_symbol_exposure",
    "margin": "the free margin",
    "max_order": "the exchange's largest order",
}


@dataclass(frozen=True, slots=True)
class Size:
    symbol: str
    cap: str
    risk_pct: Decimal
    """Of equity, lost at the stop-loss."""
    clean: bool
    flinched: bool
    """Whether the exchange takes the order: after a clean yes, and after the hardest flinch."""


async def usual_size(
    source: MarketSource,
    symbol: str,
    terms: Instrument,
    account: AccountState,
    book: RuleBook,
    plans: Sequence[Plan],
) -> Size | None:
    """Size the plans' smallest position, at the symbol's median ATR. None with too few candles."""
    hours = min(_HOURS, source.page_size)
    since = (account.time // HOUR - hours) * HOUR
    candles = sound(await source.candles(symbol, HOUR, since, hours), since, account.time)
    if len(candles) < 3:
        return None
    atr = resample(candles, HOUR, min(book.playbooks.indicators.atr_bars, len(candles) // 2)).atr
    if not len(atr := atr[atr > 0]):
        return None
    price, most = to_decimal(candles.close.item(-1)), book.limits.risk_per_trade_pct
    atr_pct = 100 * float(np.median(atr)) / float(price)
    risk, distance = min(
        ((min(p.risk_per_trade_pct or most, most), p.stop_distance(price, atr_pct)) for p in plans),
        key=lambda each: each[0] / each[1],
    )
    limits = book.limits.model_copy(update={"risk_per_trade_pct": risk})
    cap, quantity = clean_quantity(limits, account, price, distance, terms)
    lexicon = book.risk_lexicon
    scale = min(step.position_scale for step in (*lexicon.tiers, lexicon.losing_streak))
    least = to_step(quantity * scale, terms.lot, up=False)
    fits = (not under_minimum(each, price, terms) for each in (quantity, least))
    return Size(symbol, _SETTINGS[cap], 100 * quantity * distance / account.equity, *fits)


def size_lines(equity: Decimal, sizes: Sequence[Size]) -> list[str]:
    tradable = [size for size in sizes if size.clean]
    lines = [
        f"{equity:,.0f} USDT can trade {len(tradable)} of {counted(len(sizes), 'symbol')}, "
        "at your strategies' widest stop-loss."
    ]
    if small := [size.symbol for size in sizes if not size.clean]:
        lines.append(f"Under the exchange's smallest order: {some(small)}.")
    if small := [size.symbol for size in tradable if not size.flinched]:
        lines.append(f"Under it after the hardest flinch (F-072): {some(small)}.")
    for cap, _ in Counter(size.cap for size in tradable).most_common():
        own = [size for size in tradable if size.cap == cap]
        ends = dict.fromkeys(f"{end(size.risk_pct for size in own):.2f}%" for end in (min, max))
        lines.append(
            f"The size is set by {cap} for {some([size.symbol for size in own])}: "
            f"a trade risks {' to '.join(ends)}."
        )
    return lines
