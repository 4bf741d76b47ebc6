"""The feed's documents and its chart. The server and the export both make theirs here."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from kestrel.domain.errors import InputError
from kestrel.domain.ruling import Action, Outcome
from kestrel.domain.times import DAY, HOUR, iso
from kestrel.publiclog.chain import parse_line
from kestrel.publiclog.record import Record
from kestrel.publiclog.stamps import LATE, StampError, check_stamp, read_roots, stamped_message
from kestrel.system.templates import load_templates
from kestrel.web.feed.index import LogIndex
from kestrel.web.feed.language import DEFAULT, LANGUAGES
from kestrel.web.feed.query import FILTERS, Links, Query
from kestrel.web.feed.wording import Words, plain_text

_TIME_STEPS = (HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 3 * DAY, 7 * DAY)
_MOST_TICKS = 6
_HERE = Path(__file__).parent
ASSETS = {
    name: (folder / "static" / name, kind)
    for folder, name, kind in (
        (_HERE.parent, "base.css", "text/css"),
        (_HERE, "feed.css", "text/css"),
        (_HERE, "feed.js", "text/javascript"),
        (_HERE, "live.js", "text/javascript"),
        (_HERE, "verify.js", "text/javascript"),
        (_HERE, "kestrel.svg", "image/svg+xml"),
    )
}
POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'"
)
_CHART_SPAN, _CHART_DOTS = 14 * DAY, 160
_LONGEST_HTML_PAGE = 100


@dataclass(frozen=True, slots=True)
class ThresholdChart:
    line: str
    """An SVG path in a box of 100 by 100."""
    dots: list[tuple[float, float, Record]]
    levels: list[tuple[float, int]]
    ticks: list[tuple[float, datetime]]
    highest: int
    lowest: int
    """Of the thresholds."""


def draw_chart(records: Sequence[Record]) -> ThresholdChart:
    records = sorted(records, key=lambda record: (record.millis, record.seq))
    thresholds = [record.threshold for record in records]
    scores = thresholds + [record.adjusted for record in records]
    bottom, top = min(scores) - 4, max(scores) + 4
    margin = max((records[-1].millis - records[0].millis) // 50, HOUR)
    start, end = records[0].millis - margin, records[-1].millis + margin

    def x(time: int) -> float:
        return round(100 * (time - start) / (end - start), 2)

    def y(score: int) -> float:
        return round(100 * (top - score) / (top - bottom), 2)

    # A record shows the threshold that the one before it brought about, so the step goes there.
    steps = (
        f"H{x(min(cause.millis + margin // 4, record.millis))}V{y(record.threshold)}"
        for cause, record in pairwise(records)
        if record.threshold != cause.threshold
    )
    rung = 10 * (1 + (top - bottom) // 100)
    return ThresholdChart(
        f"M0 {y(thresholds[0])}{''.join(steps)}H100",
        [(x(record.millis), y(record.adjusted), record) for record in records],
        [(y(score), score) for score in range(bottom + -bottom % rung, top, rung)],
        [(x(time), moment) for time, moment in _ticks(start, end) if 4 < x(time) < 96],
        max(thresholds),
        min(thresholds),
    )


def _ticks(start: int, end: int) -> list[tuple[int, datetime]]:
    step = next((step for step in _TIME_STEPS if end - start <= step * _MOST_TICKS), 30 * DAY)
    times = range(start + -start % step, end, step)
    return [(time, datetime.fromtimestamp(time / 1000, UTC)) for time in times]


@dataclass(frozen=True, slots=True)
class Site:
    index: LogIndex
    static: bool = False
    language: str = DEFAULT

    def __post_init__(self) -> None:
        _templates(self.language)  # Compiled now, or the first visitor would wait for it.

    def page(self, query: Query, root: str = "./") -> str:
        """The stream of decisions; on the front page, under the latest day and the chart."""
        index = self.index
        query = Query(query.filters, query.before, limit=min(query.limit, _LONGEST_HTML_PAGE))
        seqs, total, more = index.select(query)
        front = query.before is None and not query.filters
        return self._render(
            "page.html",
            root,
            query,
            query=query,
            front=front,
            overview=_overview(index, index.changes) if front and len(index) else None,
            records=[index.record(seq) for seq in seqs],
            flaws=self._flaws(seqs),
            total=total,
            older=query.beyond(seqs[-1]) if more else None,
            choices={name: index.values(name) for name in FILTERS},
        )

    def decision(self, seq: int) -> str:
        index = self.index
        fields, flaws = parse_line(index.line(seq)), self._flaws([seq])
        return self._render(
            "decision.html",
            "../",
            seq,
            record=index.record(seq),
            flaw=flaws[seq],
            stamp=self._stamp(seq),
            lines=json.dumps(fields, ensure_ascii=False, indent=2).split("\n"),
        )

    def paused(self, root: str) -> str:
        """Shows nothing that comes from the log."""
        return self._render("paused.html", root, Query(), shown=0, damaged=False)

    def problem(self, heading: str, message: str, detail: str, root: str) -> str:
        return self._render(
            "problem.html", root, Query(), heading=heading, message=message, detail=detail
        )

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

    def atom(self, query: Query) -> str:
        """The Atom feed. Without `feed.url` its links are relative, to survive a path prefix."""
        index = self.index
        seqs = index.select(query)[0]
        return self._render(
            "feed.atom",
            index.terms.feed.url or "./",
            query,
            query=query,
            records=[index.record(seq) for seq in seqs],
            flaws=self._flaws(seqs),
            updated=iso(index.latest_time),
            identity=index.public_key() or (index.record(1).hash if len(index) else "empty"),
        )

    def _flaws(self, seqs: Iterable[int]) -> dict[int, str | None]:
        key = self.index.public_key()
        return {seq: self.index.flaw(seq, key) for seq in seqs}

    def _stamp(self, seq: int) -> dict[str, Any] | None:
        """The first public stamp that covers a record. One that does not verify has no `time`."""
        index = self.index
        if not (stamp := index.stamps.covering(seq, len(index))):
            return None
        message = stamped_message(stamp.seq, index.record(stamp.seq).hash)
        try:
            attested = check_stamp(stamp.reply, message, read_roots(index.roots))
        except (StampError, InputError):
            return {"time": None}
        wait = attested.time - index.record(seq).millis
        return {
            "time": datetime.fromtimestamp(attested.time / 1000, UTC),
            "authority": attested.authority,
            "head": stamp.seq,
            "wait": wait,
            "late": wait > LATE,
        }

    def _render(self, template: str, root: str, place: Query | int, **values: Any) -> str:
        index, terms = self.index, self.index.terms
        shown = values.get("shown", len(index))
        last = index.record(shown) if shown else None
        common = {
            "links": Links(self.static, root, self.language),
            "place": place,
            "title": terms.feed.title,
            "book": terms.book,
            "last": last,
            "delay": terms.delay(last.mode, last.rules_hash) if last else None,
            "delays": [terms.delay(mode, terms.book.hash) for mode in ("paper", "live")],
            "key": index.public_key(),
            "damaged": index.damaged,
            "stamped": index.stamps.count(shown) > 0,
            "approval_of": index.approval_of,
        }
        return _templates(self.language).get_template(template).render(common | values)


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
def _templates(language: str) -> Environment:
    """Every value is escaped, and its control characters are spelt out, on its way in."""
    words = Words(language)

    def filled(message: str, **values: Any) -> Markup:
        """A message may hold markup, as it is Kestrel's own. What fills it is escaped."""
        return Markup(message) % {name: _plain(value) for name, value in values.items()}

    names = {
        "words": words,
        "languages": LANGUAGES,
        "Query": Query,
        "_": lambda message, **values: filled(words.gettext(message), **values),
        "ngettext": lambda one, more, count, **values: filled(
            words.ngettext(one, more, count), count=count, **values
        ),
    }
    return load_templates(_HERE / "templates", _plain, names)


def _plain(value: Any) -> Any:
    return plain_text(value) if type(value) is str else value
