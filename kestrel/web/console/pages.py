"""What each of the console's pages shows. All are read from the home, and none reads all of it."""

import json
import re
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import yaml
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request

from kestrel.checks.rules_try import sentence_case, try_case
from kestrel.config.home import Home
from kestrel.config.rule_files import cached_rule_book
from kestrel.context.news import FRESH
from kestrel.domain.command import CommandState
from kestrel.domain.decision import Decision
from kestrel.domain.engine_state import Performance
from kestrel.domain.errors import InputError, JournalError
from kestrel.domain.facts import next_second
from kestrel.domain.fields import whole_number
from kestrel.domain.times import DAY, MINUTE, parse_time
from kestrel.journal import queries
from kestrel.journal.candles import read_candles, unpack_candles
from kestrel.journal.commands import answer_to, latest_commands
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database, read_journal
from kestrel.journal.fills import fills_of, stored_exits
from kestrel.journal.notes import JournalNotes
from kestrel.journal.results import result_of
from kestrel.reports.daemon_status import exchange_time, running_status
from kestrel.reports.explain import explain, why_blocked
from kestrel.reports.lists import TradeList, approval_of, funnel_page
from kestrel.reports.scorecard import REPLAY_CANDLES, REPLAY_JOURNAL
from kestrel.reports.status import read_status
from kestrel.rules.book import RuleBook
from kestrel.rules.matching import in_pieces
from kestrel.scorecard.account import Curve
from kestrel.scorecard.report.page import Chart, line_chart
from kestrel.system.clock import wall_time
from kestrel.web.console.chart import BEFORE, candle_chart
from kestrel.web.console.commands import CommandRequest
from kestrel.web.console.effects import entries_blocked
from kestrel.web.console.guards import Session
from kestrel.web.console.scorecard import ScorecardWorker
from kestrel.web.console.site import render

PAGE = 50

_EQUITY_SPAN, _CHART_REACH = 30 * DAY, 45 * DAY
_MOST_HEADLINES, _MOST_FACTS, _LONGEST_SENTENCE = 12, 8, 2000
_ANSWERED_WITHIN = 2 * MINUTE
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


@dataclass
class Visit:
    """One request of a session. Close it, as it may have opened the journal."""

    home: Home
    demo: bool
    replay: Path | None
    """The folder of the backtest that is shown in place of the home."""
    request: Request
    session: Session
    form: Mapping[str, str]
    _opened: ExitStack = field(default_factory=ExitStack)

    @cached_property
    def journal(self) -> Database:
        """Opened on first use, so that a page which needs none works without it."""
        path = self.replay / REPLAY_JOURNAL if self.replay else self.home.journal
        return self._opened.enter_context(read_journal(path))

    def close(self) -> None:
        self._opened.close()

    def asks(self, name: str, default: str = "") -> str:
        return self.request.query_params.get(name, default)

    @property
    def skip(self) -> int:
        return whole_number("skip", self.asks("skip", "0"))

    def render(self, template: str, **values: Any) -> str:
        name = "demo" if self.demo else (self.replay or self.home.root).resolve().name
        shared = {"form_key": self.session.form_key, "demo": self.demo, "home": name}
        place = self.request.scope["path"].removeprefix(root := self.session.root)
        return render(template, root=root, place=place, replay=self.replay, **shared, **values)

    def render_list(self, template: str, rows: list[Any], **values: Any) -> str:
        """`rows` has one more than a page, if there is another page."""
        paging = {"skip": self.skip, "size": PAGE, "more": len(rows) > PAGE}
        query = {name: text for name, text in self.request.query_params.items() if name != "skip"}
        return self.render(template, rows=rows[:PAGE], query=query, **paging, **values)


def now(visit: Visit) -> str:
    status, journal = read_status(visit.home, 0), visit.journal
    time, context = exchange_time(visit.home), JournalContext(journal)
    equity, change = _equity(visit.home, queries.engine_state(journal).performance)
    news = sorted(context.headlines(time - FRESH, time), key=lambda h: -h.first_seen)
    facts = sorted(context.in_force(next_second(time)), key=lambda fact: bool(fact.symbol))
    return visit.render(
        "now.html",
        status=status,
        blocked=None if "journal" in status.faults else entries_blocked(visit.home),
        equity=equity,
        change=change,
        decisions=queries.decisions_page(journal, True, 0, 5),
        notes=JournalNotes(journal).unexpired(time),
        news=news[:_MOST_HEADLINES],
        more_news=len(news[_MOST_HEADLINES:]),
        facts=facts if visit.asks("facts") == "all" else facts[:_MOST_FACTS],
        fact_count=len(facts),
        commands=latest_commands(journal, 5),
        overdue=wall_time() - _ANSWERED_WITHIN,
    )


def decisions(visit: Visit) -> str:
    asked, stage, cause = visit.asks("show") != "all", visit.asks("stage"), visit.asks("cause")
    if stage:
        day = parse_time(visit.asks("day"))
        rows = funnel_page(visit.journal, day, stage, cause, visit.skip, PAGE + 1)
    else:
        rows = queries.decisions_page(visit.journal, asked, visit.skip, PAGE + 1)
    return visit.render_list("decisions.html", rows, asked=asked)


def decision(visit: Visit) -> str:
    seq = whole_number("A decision's number", visit.request.path_params["seq"])
    if (found := queries.decision_by_seq(visit.journal, seq)) is None:
        raise HTTPException(404, f"There is no decision {seq}.")
    return _decision(visit, seq, found)


def setup(visit: Visit) -> str:
    """The page of a setup with no number: not asked about, or with its order under way."""
    if not (found := queries.decisions_of(visit.journal, [visit.request.path_params["id"]])):
        raise HTTPException(404, "There is no such setup.")
    return _decision(visit, *found[0])


def trades(visit: Visit) -> str:
    first, last = (parse_time(day) if day else None for day in map(visit.asks, ("from", "to")))
    wanted = TradeList(first or 0, last and last + DAY, visit.asks("sort", "-closed"))
    rows, total = wanted.page(visit.journal, visit.skip, PAGE + 1), wanted.total(visit.journal)
    return visit.render_list("trades.html", rows, total=total, sort=wanted.sort)


def scorecard(worker: ScorecardWorker, visit: Visit) -> str:
    decided = queries.last_setup_time(visit.journal)
    worked = worker.latest(exchange_time(visit.home)) if decided else None
    return visit.render("scorecard.html", decided=decided, worked=worked)


def backtest(folder: Path, visit: Visit) -> str:
    """The body of a backtest's own report. The console's policy lets no script in that file run."""
    page = (folder / "report.html").read_text("utf-8", "replace")
    body = page.partition("</h1>")[2].partition("</body>")[0].replace("main>", "div>")
    return visit.render("backtest.html", report=Markup(f"<header>{body}"))


def lessons(visit: Visit) -> str:
    retired = visit.asks("show") == "retired"
    rows = queries.lessons_page(visit.journal, retired, visit.skip, PAGE + 1)
    return visit.render_list("lessons.html", rows, retired=retired)


def rules(visit: Visit) -> str:
    """Shows the running daemon's rules, as it may have refused an edit; or else the files'."""
    status = running_status(visit.home)
    running = status and queries.rule_book(visit.journal, status.rules_hash)
    book = running or cached_rule_book(visit.home.rules)
    sentence, side = visit.asks("sentence"), visit.asks("side", "long")
    trial, problem, pieces = None, "", []
    try:
        if len(sentence) > _LONGEST_SENTENCE:
            raise InputError(f"A sentence may have {_LONGEST_SENTENCE} characters at most.")
        if sentence:
            trial = try_case(book, sentence_case(sentence, side, 100, 0, 0))
            pieces = in_pieces(sentence, book.risk_lexicon.matches(sentence, trial.case.side))
    except InputError as error:
        problem = str(error)
    parts = book.model_dump(mode="json", exclude_none=True)
    files = {f"{name}.yaml": _yaml(json.dumps(part)) for name, part in parts.items()}
    tried = {"sentence": sentence, "side": side, "trial": trial, "pieces": pieces}
    return visit.render(
        "rules.html", book=book, running=bool(running), files=files, problem=problem, **tried
    )


def command(visit: Visit, request: CommandRequest) -> str:
    # Read once: another thread answers it.
    state, positions, waiting = request.state, [], []
    asked = request.proposal
    if state is CommandState.WAITING:
        # A journal that cannot be read must not keep a flatten from being confirmed.
        with suppress(JournalError):
            status = read_status(visit.home, 0)
            every, answers = asked.kind == "flatten", asked.kind in ("approve", "refuse")
            positions = [p for p in status.positions if every or p.symbol == asked.symbol]
            waiting = [w for w in status.waiting if answers and w.seq == asked.seq]
    values = {"state": state, "positions": positions, "waiting": waiting}
    return visit.render("command.html", command=asked, answer=request.answer, **values)


def _decision(visit: Visit, seq: int | None, decision: Decision) -> str:
    journal, setup = visit.journal, decision.setup
    whole = explain(visit.home, seq, visit.replay) if seq else None
    trade = whole.trade if whole else queries.trade_of(journal, decision.id)
    result = whole.result if whole else result_of(journal, decision.id)
    exits, ended = [], result and result.ended
    if trade and trade.opened:
        _, *exits = fills_of(trade, stored_exits(journal, trade).get(trade.id, ()))
        ended = trade.closed
    ended = ended or setup.time + _CHART_REACH
    chart, no_chart = None, "No candles were kept for this setup."
    try:
        if visit.replay:
            candles = unpack_candles(visit.replay / REPLAY_CANDLES, setup.symbol)
        else:
            candles = read_candles(visit.home.candles, setup.symbol, setup.time, ended, BEFORE)
        chart = candle_chart(candles, decision, trade, ended, exits) if candles else None
    except JournalError as error:
        no_chart = str(error)
    answer = seq and answer_to(journal, seq)
    approved = answer and answer.startswith("approved")
    return visit.render(
        "decision.html",
        decision=whole.decision if whole else decision,
        whole=whole,
        pieces=_reason(journal, decision),
        why=why_blocked(journal, decision),
        answer=answer,
        approval=approval_of(journal, seq, setup.time) if seq and approved else None,
        trade=trade,
        exits=exits,
        result=result,
        chart=chart,
        no_chart=no_chart,
    )


def _reason(journal: Database, decision: Decision) -> list[tuple[str, bool]]:
    """The ruling's reason in pieces, each with whether it is a risk word that counted."""
    if not (ruling := decision.advice and decision.advice.ruling):
        return []
    flinched = decision.verdict and decision.verdict.flinch.risk_words
    book = flinched and queries.rule_book(journal, decision.rules_hash)
    matches = book.risk_lexicon.matches(ruling.reason, decision.setup.side) if book else ()
    return in_pieces(ruling.reason, matches)


@lru_cache(maxsize=1)
def _equity(home: Home, latest: Performance) -> tuple[Chart | None, float]:
    """The equity curve and its change, drawn once a cycle."""
    with read_journal(home.journal) as journal:
        curve = Curve.of([*queries.performance(journal, latest.time - _EQUITY_SPAN), latest])
    change = float(curve.equity[-1] - curve.equity[0]) if len(curve.time) else 0.0
    return line_chart(curve.time, curve.equity, steps=3), change


@lru_cache(maxsize=len(RuleBook.model_fields))
def _yaml(as_json: str) -> str:
    """A rule file as YAML for people, with decimals unquoted."""
    values = json.loads(as_json)
    nested = any(isinstance(value, dict | list) for value in values.values())
    flow = None if nested else False
    text = yaml.dump(
        values, None, _DUMPER, default_flow_style=flow, allow_unicode=True, sort_keys=False
    )
    return re.sub(r"(?<=: )'(-?[0-9.]+)'", r"\1", text)
