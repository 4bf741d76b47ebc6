"""What each of the console's pages shows. All are read from the home, and none reads all of it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml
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
from kestrel.domain.result import Result
from kestrel.domain.setup import Side
from kestrel.domain.times import DAY, MINUTE, parse_time
from kestrel.domain.trade import Trade
from kestrel.journal import queries
from kestrel.journal.candles import read_candles
from kestrel.journal.commands import JournalCommands, answer_to
from kestrel.journal.context import JournalContext
from kestrel.journal.database import Database, read_journal
from kestrel.journal.fills import fills_of, stored_exits
from kestrel.journal.notes import JournalNotes
from kestrel.journal.queries import decisions_of, decisions_page, lessons_page
from kestrel.journal.results import result_of
from kestrel.reports.daemon_status import exchange_time, running_status
from kestrel.reports.explain import Explanation, explain, why_blocked
from kestrel.reports.status import read_status
from kestrel.rules.book import RuleBook
from kestrel.scorecard.account import Curve
from kestrel.scorecard.report.page import Chart, line_chart
from kestrel.system.clock import wall_time
from kestrel.web.console.chart import BEFORE, candle_chart
from kestrel.web.console.commands import CommandRequest
from kestrel.web.console.effects import entries_blocked
from kestrel.web.console.guards import Session
from kestrel.web.console.lists import TradeList, approval_of, funnel_page
from kestrel.web.console.scorecard import ScorecardWorker
from kestrel.web.console.site import render, templates
from kestrel.web.feed.query import whole_number

PAGE = 50

_EQUITY_SPAN, _CHART_REACH = 30 * DAY, 45 * DAY
_MOST_HEADLINES, _MOST_FACTS, _LONGEST_SENTENCE = 12, 8, 2000
_ANSWERED_WITHIN = 2 * MINUTE
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


@dataclass(frozen=True, slots=True)
class Visit:
    request: Request
    session: Session
    form: Mapping[str, str]

    def asks(self, name: str, default: str = "") -> str:
        return self.request.query_params.get(name, default)

    @property
    def skip(self) -> int:
        return whole_number("skip", self.asks("skip", "0"))


class Pages:
    def __init__(self, home: Home, demo: bool) -> None:
        self._home, self._demo, self._scorecard = home, demo, ScorecardWorker(home)
        self._written: tuple[str, dict[str, str]] = "", {}
        self._drawn: tuple[Performance | None, Chart | None, float] = None, None, 0.0
        templates()

    def close(self) -> None:
        self._scorecard.close()

    def now(self, visit: Visit) -> str:
        status = read_status(self._home, 0)
        with read_journal(self._home.journal) as database:
            now, context = exchange_time(self._home), JournalContext(database)
            equity, change = self._equity(database)
            news = sorted(context.headlines(now - FRESH, now), key=lambda h: -h.first_seen)
            facts = sorted(context.in_force(next_second(now)), key=lambda fact: bool(fact.symbol))
            return self._render(
                visit,
                "now.html",
                status=status,
                blocked=None if "journal" in status.faults else entries_blocked(self._home),
                equity=equity,
                change=change,
                decisions=decisions_page(database, True, 0, 5),
                notes=JournalNotes(database).unexpired(now),
                news=news[:_MOST_HEADLINES],
                more_news=len(news[_MOST_HEADLINES:]),
                facts=facts if visit.asks("facts") == "all" else facts[:_MOST_FACTS],
                fact_count=len(facts),
                commands=JournalCommands(database).latest(5),
                overdue=wall_time() - _ANSWERED_WITHIN,
            )

    def decisions(self, visit: Visit) -> str:
        asked, stage, cause = visit.asks("show") != "all", visit.asks("stage"), visit.asks("cause")
        with read_journal(self._home.journal) as database:
            if stage:
                day = parse_time(visit.asks("day"))
                rows = funnel_page(database, day, stage, cause, visit.skip, PAGE + 1)
            else:
                rows = decisions_page(database, asked, visit.skip, PAGE + 1)
        return self._list(visit, "decisions.html", rows, asked=asked)

    def decision(self, visit: Visit) -> str:
        seq = whole_number("A decision's number", visit.request.path_params["seq"])
        return self._explained(visit, seq)

    def setup(self, visit: Visit) -> str:
        """The page of a setup with no number: not asked about, or with its order under way."""
        with read_journal(self._home.journal) as database:
            if not (found := decisions_of(database, [visit.request.path_params["id"]])):
                raise HTTPException(404, "There is no such setup.")
            seq, decision = found[0]
            trade = queries.trade_of(database, decision.id)
            result = result_of(database, decision.id)
        if seq is not None:
            return self._explained(visit, seq)
        return self._decision(visit, decision, trade, result, None)

    def trades(self, visit: Visit) -> str:
        first, last = (parse_time(day) if day else None for day in map(visit.asks, ("from", "to")))
        wanted = TradeList(first or 0, last and last + DAY, visit.asks("sort", "-closed"))
        with read_journal(self._home.journal) as database:
            rows, total = wanted.page(database, visit.skip, PAGE + 1), wanted.total(database)
        return self._list(visit, "trades.html", rows, total=total, sort=wanted.sort)

    def scorecard(self, visit: Visit) -> str:
        with read_journal(self._home.journal) as database:
            now, decided = exchange_time(self._home), queries.last_setup_time(database)
        worked = self._scorecard.latest(now) if decided else None
        return self._render(visit, "scorecard.html", decided=decided, worked=worked)

    def lessons(self, visit: Visit) -> str:
        retired = visit.asks("show") == "retired"
        with read_journal(self._home.journal) as database:
            rows = lessons_page(database, retired, visit.skip, PAGE + 1)
        return self._list(visit, "lessons.html", rows, retired=retired)

    def rules(self, visit: Visit) -> str:
        book, running = self._book()
        sentence, side, trial, problem = (
            visit.asks("sentence"),
            visit.asks("side", "long"),
            None,
            "",
        )
        try:
            if len(sentence) > _LONGEST_SENTENCE:
                raise InputError(f"A sentence may have {_LONGEST_SENTENCE} characters at most.")
            if sentence:
                trial = try_case(book, sentence_case(sentence, side, 100, 0, 0))
        except InputError as error:
            problem = str(error)
        return self._render(
            visit,
            "rules.html",
            book=book,
            running=running,
            files=self._files(book),
            sentence=sentence,
            side=side,
            trial=trial,
            problem=problem,
            pieces=_marked(sentence, book, trial.case.side) if trial else (),
        )

    def command(self, visit: Visit, request: CommandRequest) -> str:
        # Read once: another thread answers it.
        state, positions, waiting = request.state, [], []
        asked = request.proposal
        if state is CommandState.WAITING:
            # A journal that cannot be read must not keep a flatten from being confirmed.
            with suppress(JournalError):
                status = read_status(self._home, 0)
                every, answers = asked.kind == "flatten", asked.kind in ("approve", "refuse")
                positions = [p for p in status.positions if every or p.symbol == asked.symbol]
                waiting = [w for w in status.waiting if answers and w.seq == asked.seq]
        values = {"state": state, "positions": positions, "waiting": waiting}
        return self._render(visit, "command.html", command=asked, answer=request.answer, **values)

    def problem(self, visit: Visit, status: int, message: str) -> str:
        typed = visit.form.get("text")
        return self._render(visit, "problem.html", code=status, message=message, typed=typed)

    def _explained(self, visit: Visit, seq: int) -> str:
        with read_journal(self._home.journal) as database:
            if queries.decision_by_seq(database, seq) is None:
                raise HTTPException(404, f"There is no decision {seq}.")
        whole = explain(self._home, seq)
        return self._decision(visit, whole.decision, whole.trade, whole.result, whole)

    def _decision(
        self,
        visit: Visit,
        decision: Decision,
        trade: Trade | None,
        result: Result | None,
        whole: Explanation | None,
    ) -> str:
        setup, chart, no_chart = decision.setup, None, "No candles were kept for this setup."
        ended = trade.closed if trade and trade.opened else result and result.ended
        ended = ended or setup.time + _CHART_REACH
        ruling, exits = decision.advice and decision.advice.ruling, []
        pieces = [(ruling.reason, False)] if ruling else []
        with read_journal(self._home.journal) as database:
            if trade and trade.opened:
                _, *exits = fills_of(trade, stored_exits(database, trade).get(trade.id, ()))
            flinched = decision.verdict and decision.verdict.flinch.risk_words
            if ruling and flinched and (book := queries.rule_book(database, decision.rules_hash)):
                pieces = list(_marked(ruling.reason, book, setup.side))
            seq, why = whole.seq if whole else None, why_blocked(database, decision)
            answer = seq and answer_to(database, seq)
            approved = seq and answer and answer.startswith("approved")
            approval = approval_of(database, seq, setup.time) if seq and approved else None
        try:
            if candles := read_candles(self._home.candles, setup.symbol, setup.time, ended, BEFORE):
                chart = candle_chart(candles, decision, trade, ended, exits)
        except JournalError as error:
            no_chart = str(error)
        values = {"trade": trade, "exits": exits, "result": result, "answer": answer}
        drawn = {"chart": chart, "no_chart": no_chart, "pieces": pieces}
        told = {"approval": approval, "why": why}
        return self._render(
            visit, "decision.html", decision=decision, whole=whole, **values, **drawn, **told
        )

    def _equity(self, database: Database) -> tuple[Chart | None, float]:
        """The equity curve and its change, drawn once a cycle."""
        latest = queries.engine_state(database).performance
        if self._drawn[0] != latest:
            curve = Curve.of([*queries.performance(database, latest.time - _EQUITY_SPAN), latest])
            change = float(curve.equity[-1] - curve.equity[0]) if len(curve.time) else 0.0
            self._drawn = latest, line_chart(curve.time, curve.equity, steps=3), change
        return self._drawn[1:]

    def _book(self) -> tuple[RuleBook, bool]:
        """The running daemon's, which may have refused an edit; or else the files'."""
        status = running_status(self._home)
        with read_journal(self._home.journal) as database:
            book = queries.rule_book(database, status.rules_hash) if status else None
        return book or cached_rule_book(self._home.rules), book is not None

    def _files(self, book: RuleBook) -> dict[str, str]:
        if self._written[0] != book.hash:
            files = book.model_dump(mode="json", exclude_none=True)
            self._written = book.hash, {f"{name}.yaml": _yaml(files[name]) for name in files}
        return self._written[1]

    def _list(self, visit: Visit, template: str, rows: list[Any], **values: Any) -> str:
        paging = {"skip": visit.skip, "size": PAGE, "more": len(rows) > PAGE}
        query = {name: text for name, text in visit.request.query_params.items() if name != "skip"}
        return self._render(visit, template, rows=rows[:PAGE], query=query, **paging, **values)

    def _render(self, visit: Visit, template: str, **values: Any) -> str:
        name = "demo" if self._demo else self._home.root.resolve().name
        shared = {"form_key": visit.session.form_key, "demo": self._demo, "home": name}
        place = visit.request.scope["path"].removeprefix(root := visit.session.root)
        return render(template, root=root, place=place, **shared, **values)


def _yaml(values: Mapping[str, Any]) -> str:
    """The value as YAML for people, with decimals unquoted."""
    nested = any(isinstance(value, dict | list) for value in values.values())
    flow = None if nested else False
    text = yaml.dump(
        values, None, _DUMPER, default_flow_style=flow, allow_unicode=True, sort_keys=False
    )
    return re.sub(r"(?<=: )'(-?[0-9.]+)'", r"\1", text)


def _marked(text: str, book: RuleBook, side: Side) -> Iterator[tuple[str, bool]]:
    """The text in pieces, each with whether it is a risk word."""
    done = 0
    for match in sorted(book.risk_lexicon.matches(text, side), key=lambda match: match.start):
        yield text[done : match.start], False
        yield text[max(done, match.start) : match.end], True
        done = max(done, match.end)
    yield text[done:], False
