"""The scorecard as one page that needs nothing else: no script, no font, no request."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template

from kestrel.scorecard.intervals import MIN_COUNT, MIN_DAYS
from kestrel.scorecard.report import words
from kestrel.scorecard.report.charts import interval_scale, line_chart
from kestrel.scorecard.scorecard import Scorecard


def report_html(card: Scorecard, title: str, caveats: Sequence[str] = ()) -> str:
    curve, here = card.curve, Path(__file__)
    return _template().render(
        style=here.with_suffix(".css").read_text(encoding="utf-8"),
        title=title,
        card=card,
        caveats=caveats,
        equity=line_chart(curve.time, curve.equity, steps=5),
        drawdown=line_chart(curve.time, -curve.drawdown_pct, steps=3, unit="%"),
        interval_scale=interval_scale,
        words=words,
        min_count=MIN_COUNT,
        min_days=MIN_DAYS,
    )


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(Path(__file__).with_suffix(".html.j2").read_text("utf-8"))
