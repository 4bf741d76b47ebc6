"""The feed's documents. The server and the export both make theirs here."""

import json
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from kestrel.domain.ruling import Action, Outcome
from kestrel.domain.times import DAY, iso
from kestrel.publiclog.chain import parse_line
from kestrel.publiclog.verify import record_flaw
from kestrel.web.feed import wording
from kestrel.web.feed.chart import draw_chart
from kestrel.web.feed.index import LogIndex
from kestrel.web.feed.query import FILTERS, Links, Query

_HERE = Path(__file__).parent
ASSETS = {
    name: (_HERE / "static" / name, kind)
    for name, kind in (
        ("feed.css", "text/css"),
        ("feed.js", "text/javascript"),
        ("kestrel.svg", "image/svg+xml"),
    )
}
POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'"
)

_CHART_SPAN, _CHART_DOTS = 14 * DAY, 160
_LONGEST_HTML_PAGE = 100


@dataclass(frozen=True, slots=True)
class Site:
    index: LogIndex
    static: bool = False

    def __post_init__(self) -> None:
        _templates()  # Compiled now, or the first visitor would wait for it.

    def page(self, query: Query, root: str = "./") -> str:
        """The stream of decisions; on the front page, under the latest day and the chart."""
        index = self.index
        query = Query(query.filters, query.before, limit=min(query.limit, _LONGEST_HTML_PAGE))
        seqs, total, more = index.select(query)
        front = query.before is None and not query.filters
        return self._render(
            "page.html",
            root,
            query=query,
            front=front,
            overview=_overview(index, index.changes) if front and len(index) else None,
            records=[index.record(seq) for seq in seqs],
            total=total,
            older=query.beyond(seqs[-1]) if more else None,
            choices={name: index.values(name) for name in FILTERS},
        )

    def decision(self, seq: int) -> str:
        fields, key = parse_line(self.index.line(seq)), self.index.public_key()
        flaw = record_flaw(fields, key) if fields else ("changed", "was changed")
        return self._render(
            "decision.html",
            "../",
            record=self.index.record(seq),
            flaw=flaw and flaw[1],
            lines=json.dumps(fields, ensure_ascii=False, indent=2).split("\n"),
        )

    def problem(self, heading: str, message: str, root: str) -> str:
        return self._render("problem.html", root, heading=heading, message=message)

    def json(self, query: Query, root: str = "./") -> bytes:
        """Records go out byte for byte as the log has them."""
        index = self.index
        seqs, total, more = index.select(query)
        about = {
            "total": total,
            "head": f"{len(index)}:{index.head}" if len(index) else None,
            "next": Links(self.static, root).json(query.beyond(seqs[-1])) if more else None,
        }
        records = b",\n".join(index.line(seq) for seq in seqs)
        return json.dumps(about).encode()[:-1] + b', "records": [\n' + records + b"\n]}\n"

    def atom(self, query: Query, address: str = "./") -> str:
        index = self.index
        records = [index.record(seq) for seq in index.select(query)[0]]
        return self._render(
            "feed.atom",
            index.terms().feed.url or address,
            query=query,
            records=records,
            updated=iso(index.latest_time),
            identity=index.public_key() or (index.record(1).hash if len(index) else "empty"),
        )

    def _render(self, template: str, root: str, **values: Any) -> str:
        index, terms = self.index, self.index.terms()
        last = index.record(len(index)) if len(index) else None
        return (
            _templates()
            .get_template(template)
            .render(
                links=Links(self.static, root),
                title=terms.feed.title,
                lexicon=terms.lexicon,
                last=last,
                delay=terms.delay(last) if last else None,
                key=index.public_key(),
                damaged=index.damaged,
                **values,
            )
        )


@lru_cache(maxsize=1)
def _overview(index: LogIndex, changes: int) -> dict[str, Any]:
    """The latest day and the chart, drawn again only when the index has changed."""
    total = index.count_latest(DAY)
    rulings = {action.value: index.count_latest(DAY, ruling=action) for action in Action}
    chart = draw_chart([index.record(seq) for seq in index.latest(_CHART_SPAN, _CHART_DOTS)])
    return {
        "total": total,
        "rulings": rulings,
        "unruled": total - sum(rulings.values()),
        "approved": index.count_latest(DAY, outcome=Outcome.APPROVED),
        "flinched": index.count_latest(DAY, outcome=Outcome.APPROVED, rule="flinch"),
        "chart": chart,
        "newest": chart.dots[-1][2],
    }


@cache
def _templates() -> Environment:
    """Every value is escaped, and its control characters are spelt out, on its way in."""
    templates = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=lambda value: wording.plain_text(value) if type(value) is str else value,
    )
    templates.globals.update(words=wording, Query=Query)
    for name in ("base.html", "parts.html", "overview.html", "page.html", "decision.html"):
        templates.get_template(name)
    return templates
