"""The scorecard as one page that needs nothing else: no script, no font, no request.

Its charts are laid out in percentages, so that the page can stretch them.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from jinja2 import Template

from kestrel.domain.market import Floats, Times
from kestrel.domain.times import DAY, iso
from kestrel.scorecard import tables, words
from kestrel.scorecard.intervals import MIN_COUNT, MIN_DAYS, Estimate
from kestrel.scorecard.scorecard import Scorecard
from kestrel.system.templates import load_templates

STYLE = Path(__file__).with_suffix(".css")

_COLUMNS = 400
_DATE_LABELS = 5


@dataclass(frozen=True, slots=True)
class Scale:
    low: float
    high: float

    def at(self, value: float) -> float:
        """A value's place on the scale, clamped from 0 at `low` to 100 at `high`."""
        return round(min(100.0, max(0.0, 100 * (value - self.low) / (self.high - self.low))), 2)


@dataclass(frozen=True, slots=True)
class Chart:
    """Places count from the left and from the top."""

    points: str
    baseline: float
    levels: list[tuple[float, str]]
    dates: list[tuple[float, str]]
    beside: dict[str, str]
    """The points of other lines, by name."""


def line_chart(
    time: Times, values: Floats, steps: int, unit: str = "", beside: Mapping[str, Floats] = {}
) -> Chart | None:
    """Lay out a line whose baseline is its first value. None with under two points in time."""
    if len(time) < 2 or time[-1] == time[0]:
        return None
    every = np.concatenate([values, *beside.values()])
    step = _round_step(float(np.ptp(every)) / steps)
    lowest, highest = math.floor(every.min() / step), math.ceil(every.max() / step)
    ticks = [n * step for n in range(min(lowest, highest - 1), highest + 1)]
    across, down = Scale(time.item(0), time.item(-1)), Scale(ticks[-1], ticks[0])
    places = max(0, -math.floor(math.log10(step)))

    def points(line: Floats) -> str:
        return " ".join(
            f"{across.at(time.item(n))},{down.at(line.item(n))}" for n in _outline(line)
        )

    return Chart(
        points(values),
        down.at(values.item(0)),
        [(down.at(tick), f"{tick:z,.{places}f}{unit}") for tick in ticks],
        [(across.at(moment), label) for moment, label in date_labels(time.item(0), time.item(-1))],
        {name: points(line) for name, line in beside.items()},
    )


def interval_scale(estimates: Iterable[Estimate]) -> Scale:
    """A scale that is symmetric about zero and wide enough for every interval."""
    bounds = [abs(bound) for e in estimates for bound in (e.low, e.high) if bound is not None]
    reach = math.ceil(10 * max(bounds, default=1.0) + 0.1) / 10
    return Scale(-reach, reach)


def _round_step(rough: float) -> float:
    if rough < 1e-6:
        return 1.0
    power = 10.0 ** math.floor(math.log10(rough))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)


def _outline(values: Floats) -> list[int]:
    """Few enough rows to draw, with every peak and trough among them."""
    rows = {0, len(values) - 1}
    for part in np.array_split(np.arange(len(values)), min(_COLUMNS, len(values))):
        rows |= {int(part[values[part].argmin()]), int(part[values[part].argmax()])}
    return sorted(rows)


def date_labels(first: int, last: int) -> list[tuple[int, str]]:
    moments = [first + (last - first) * n // (_DATE_LABELS - 1) for n in range(_DATE_LABELS)]
    shown = slice(0, 10) if last - first >= _DATE_LABELS * DAY else slice(5, 16)
    return [(moment, iso(moment)[shown].replace("T", " ")) for moment in moments]


def report_html(
    card: Scorecard,
    title: str,
    caveats: Sequence[str] = (),
    more: Iterable[tables.Table] = (),
    whole: bool = True,
) -> str:
    """The report as HTML. Without `whole`, it is a part for a page that includes STYLE."""
    curve, beside = card.advised.curve, {}
    if card.alone and np.array_equal(card.alone.curve.time, curve.time):
        beside["Alone"] = card.alone.curve.equity
    if card.buy_and_hold is not None:
        beside["Buy and hold"] = card.buy_and_hold * curve.equity[0]
    return _template().render(
        whole=whole,
        style=STYLE.read_text(encoding="utf-8"),
        title=title,
        card=card,
        caveats=caveats,
        more=more,
        equity=line_chart(curve.time, curve.equity, steps=5, beside=beside),
        drawdown=line_chart(curve.time, -curve.drawdown_pct, steps=3, unit="%"),
        interval_scale=interval_scale,
        tables=tables,
        words=words,
        min_count=MIN_COUNT,
        min_days=MIN_DAYS,
    )


@cache
def _template() -> Template:
    return load_templates(STYLE.parent).get_template("page.html.j2")
