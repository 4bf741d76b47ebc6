"""Gathers one decision whole, or says why a setup was blocked before the advisor.

It calls nothing and changes nothing, and shows what it can where an artefact is gone.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import takewhile
from pathlib import Path
from typing import Any

from sqlmodel import col, select

from kestrel.advisor.artefacts import ArtefactError, Artefacts
from kestrel.advisor.brief import write_brief
from kestrel.advisor.reply import read_sample
from kestrel.advisor.rubric import LABEL
from kestrel.config.home import Home
from kestrel.domain.decision import Decision, Flinch, Verdict
from kestrel.domain.errors import InputError
from kestrel.domain.fields import plain, symbol_name
from kestrel.domain.result import Result
from kestrel.domain.ruling import Action, Advice, Outcome, Question, Ruling
from kestrel.domain.text import shortened
from kestrel.domain.times import iso
from kestrel.domain.trade import OrderPlan, Trade
from kestrel.journal import queries
from kestrel.journal.advisor_state import waivers
from kestrel.journal.database import Database, read_journal
from kestrel.journal.queries import decisions_of
from kestrel.journal.results import result_of
from kestrel.journal.tables import DecisionRow
from kestrel.reports.scorecard import journal_in
from kestrel.rules.book import RuleBook
from kestrel.rules.readings import vetoing, with_reports
from kestrel.rules.sizing import plan_order
from kestrel.rules.threshold import next_streak

MEANINGS = {
    "outranked": "a better setup on the same symbol came at the same time",
    "out_of_reach": "not even the largest delta could have lifted its score to the threshold",
    "cycle_cap": "better setups had taken the cycle's max_rulings_per_cycle of {}",
    "bad_stop": "its stop-loss was on the wrong side of the price, or at or under zero",
    "bad_target": "its take-profit was on the wrong side of the price, or at or under zero",
    "unknown_fact": "a reading in rubric.yaml can veto, and its fact had no fresh value",
    "drawdown": "the account had fallen by its max_drawdown_pct of {}",
    "halted": "entries were halted",
    "daily_loss": "the day's loss had reached its max_daily_loss_pct of {}",
    "stale_data": "it was older than max_data_age_seconds of {} when its turn came",
    "symbol_held": "the symbol had a position already",
    "symbol_unavailable": "the symbol had an order or a position that is not Kestrel's, "
    "or the exchange had barred it",
    "max_positions": "as many were open as max_positions of {} allows",
    "max_positions_per_side": "its side had as many as max_positions_per_side of {} allows",
    "refusal_cooldown": "this symbol and side was refused within refusal_cooldown_minutes of {}",
    "loss_cooldown": "the symbol had a losing trade within loss_cooldown_minutes of {}",
    "cascade": "it would have chased a liquidation cascade",
    "costs": "fees would have taken more of its risk than max_cost_ratio of {} allows",
    "total_risk": "open positions left no room under max_total_risk_pct of {}",
    "gross_exposure": "open positions left no room under max_gross_exposure of {}",
    "net_exposure": "open positions left no room under max_net_exposure of {}",
    "symbol_exposure": "there was no room under max_symbol_exposure of {}",
    "margin": "no margin was free",
}
"""Each `{}` is the value of the limit that is named before it."""
_GATE = {False: "passed", True: "refused"}


@dataclass(frozen=True, slots=True)
class SampleFate:
    kept: bool
    why: str
    ruling: Ruling | None
    text: str


@dataclass(frozen=True, slots=True)
class Step:
    """One thing that a rule looked at or changed."""

    rule: str
    what: str
    before: str
    after: str
    why: str = ""


@dataclass(frozen=True, slots=True)
class Explanation:
    seq: int
    decision: Decision
    samples: tuple[SampleFate, ...]
    samples_missing: str | None
    """Why there are no samples to show."""
    rules: tuple[Step, ...]
    trade: Trade | None
    result: Result | None
    audit_waiver: str | None


def explain(home: Home, seq: int, replay: Path | None = None) -> Explanation:
    """Explain a decision of the home, or of the replay in that folder."""
    journal = journal_in(replay or home.root)
    with read_journal(journal) as database:
        decision = queries.decision_by_seq(database, seq)
        if decision is None or decision.advice is None or decision.verdict is None:
            last = queries.last_decisions(database, 1)
            known = f"they run from 1 to {last[0][0]}" if last else "there are none yet"
            raise InputError(f"There is no decision {seq}: {known}.")
        book = queries.rule_book(database, decision.rules_hash)
        if book is None:
            raise InputError(f"{journal} lacks the rule book {decision.rules_hash}.")
        # An approved setup is followed from its escalation.
        followed = queries.decision_by_seq(database, decision.approves or seq) or decision
        trade, result = queries.trade_of(database, decision.id), result_of(database, followed.id)
        waived = [why for _, rules, why in waivers(database) if rules == decision.rules_hash]
        advice, verdict = decision.advice, decision.verdict
        if advice.model == LABEL and not advice.brief:
            advice = replace(advice, brief=_brief_again(database, decision, advice, book))
            decision = replace(decision, advice=advice)
    samples, missing = _samples(home, decision, advice, book)
    steps = tuple(_steps(decision, advice, verdict, book))
    waiver = waived[-1] if waived else None
    return Explanation(seq, decision, samples, missing, steps, trade, result, waiver)


def _brief_again(database: Database, decision: Decision, advice: Advice, book: RuleBook) -> str:
    """Write the brief again from the decisions, as a backtest stores none for the rubric."""
    time = decision.setup.time
    cycle = takewhile(lambda row: row[1].setup.time == time, queries.decisions(database, time))
    setups = {other.setup.symbol: other.setup for _, other in cycle if other.limit != "outranked"}
    candidates = tuple(setups[symbol] for symbol in decision.candidates.values())
    seen: dict[str, Any]
    seen = {"notes": decision.notes, "headlines": decision.headlines, "event": decision.event}
    seen |= json.loads(database.get_property("market") or "{}")
    question = Question(decision.setup, candidates, decision.facts, **seen)
    return write_brief(with_reports(question, advice.reports), book).text


def _samples(
    home: Home, decision: Decision, advice: Advice, book: RuleBook
) -> tuple[tuple[SampleFate, ...], str | None]:
    if advice.artefact is None:
        return (), advice.detail or "the rubric is applied in code, and draws none"
    artefacts = Artefacts(home.artefacts)
    try:
        artefact = artefacts.load(advice.artefact)
    except ArtefactError as error:
        return (), str(error)
    if artefact is None:
        return (), f"{artefacts.path(advice.artefact)} has been deleted, or --home is not the run's"
    question = Question(
        decision.setup, (), decision.facts, decision.notes, decision.lessons,
        headlines=decision.headlines,
    )  # fmt: skip
    brief = write_brief(question, book)
    brief = replace(
        brief, lines=tuple(advice.brief.split("\n")), letters=tuple(decision.candidates)
    )
    fates = (_fate(read_sample(s, brief), s.text, advice.ruling) for s in artefact.samples)
    return tuple(fates), None


def _fate(read: Ruling | str, text: str, agreed: Ruling | None) -> SampleFate:
    if isinstance(read, str):
        return SampleFate(False, read, None, text)
    if agreed is None:
        return SampleFate(True, "it is valid", read, text)
    if (read.action, read.switch_to) != (agreed.action, agreed.switch_to):
        return SampleFate(True, "it is valid, but was outvoted", read, text)
    return SampleFate(True, "it is valid, and with the majority", read, text)


def _steps(decision: Decision, advice: Advice, verdict: Verdict, book: RuleBook) -> Iterator[Step]:
    """The steps of the judgement, as far as the ruling got."""
    ruling, score, streak = advice.ruling, decision.setup.score, verdict.consecutive_veto
    why = f"consecutive_veto={streak}"
    yield Step("F-229/F-230", "threshold", f"{book.threshold.base}", f"{verdict.threshold}", why)
    if ruling and verdict.outcome in (Outcome.VETOED, Outcome.SWITCHED):
        readings = book.rubric.readings_for(decision.setup.playbook, decision.setup.counter_signal)
        for name in vetoing(readings, ruling.readings):
            why = f"{ruling.readings[name]} is marked `veto`"
            yield Step("rubric", name, ruling.action, verdict.outcome, why)
    elif advice.cause is None and ruling and ruling.action is Action.PROCEED:
        unsure = verdict.outcome is Outcome.LOW_CONFIDENCE
        why = f"it needs {book.threshold.min_confidence:g}"
        yield Step("confidence gate", "confidence", f"{ruling.confidence:g}", _GATE[unsure], why)
        if not unsure:
            why = f"{_GATE[verdict.outcome is not Outcome.APPROVED]}: it needs {verdict.threshold}"
            yield Step("F-229/F-230", "score", f"{score}", f"{score + ruling.score_delta}", why)
        if verdict.outcome is Outcome.APPROVED:
            yield from _approval(decision, ruling, verdict.flinch, book)
    moved = 1 if decision.approves else next_streak(1, verdict.outcome)
    effect = {0: "reset", 1: "unchanged", 2: "one more"}[moved]
    yield Step("F-229/F-230", "streak", f"{streak}", effect)


def _approval(decision: Decision, ruling: Ruling, flinch: Flinch, book: RuleBook) -> Iterator[Step]:
    setup, plan = decision.setup, decision.plan
    found = book.risk_lexicon.matches(ruling.reason, setup.side)
    words = ", ".join(dict.fromkeys(ruling.reason[match.start : match.end] for match in found))
    why = f"{flinch.stop_tighten_pct}% closer, for: {words}" if words else "no risk words"
    tightened = flinch.tighten(setup.entry, setup.stop)
    yield Step("F-072", "stop", _number(setup.stop), _number(tightened), why)
    yield Step("F-072", "position scale", "1", _number(flinch.position_scale))
    if plan and (clean := _clean_plan(decision, book)):
        why = "a clean yes, then this one"
        yield Step("sizing", "quantity", _number(clean.quantity), _number(plan.quantity), why)
        yield Step("sizing", "stop, on a tick", _number(clean.stop), _number(plan.stop), why)
    fate = "blocked" if decision.limit else setup.gate or "passed"
    yield Step("gate" if setup.gate else "limits", "entry", "approved", fate, decision.limit or "")


def _clean_plan(decision: Decision, book: RuleBook) -> OrderPlan | None:
    account_state, quote, instrument = decision.standing, decision.quote, decision.instrument
    if account_state is None or quote is None or instrument is None:
        return None
    plan = plan_order(book.limits, decision.setup, Flinch(), account_state, quote, instrument)
    return None if isinstance(plan, str) else plan


def _number(number: Decimal) -> str:
    return f"{plain(number):f}"


@dataclass(frozen=True, slots=True)
class Blocked:
    decision: Decision
    why: str
    result: Result | None


def find_setup(home: Home, name: str, at: int | None, replay: Path | None = None) -> int | Blocked:
    """Find a setup by id, or a symbol's last by `at`. A published one comes as its seq."""
    with read_journal(journal_in(replay or home.root)) as database:
        found = decisions_of(database, [name]) or _last_on(database, name, at)
        if not found:
            by = "" if at is None else f" by {iso(at)}"
            raise InputError(
                f"There is no setup {shortened(name, 80)!r}{by}: give a decision's number, "
                "a symbol, or an id from `kestrel status`."
            )
        seq, decision = found[0]
        if seq:
            return seq
        if decision.advice:
            raise InputError(f"{decision.id} has no number yet, as its order status is unknown.")
        return Blocked(decision, why_blocked(database, decision), result_of(database, decision.id))


def why_blocked(database: Database, decision: Decision) -> str:
    """What the decision's limit means, with the setting and its value at the time."""
    why = MEANINGS.get(decision.limit or "", "a limit refused it")
    if "{}" not in why:
        return why
    book = queries.rule_book(database, decision.rules_hash)
    key = why.partition(" of {}")[0].split()[-1]
    return why.format(getattr(book.limits, key) if book else "?")


def _last_on(database: Database, name: str, at: int | None) -> list[tuple[int | None, Decision]]:
    """The symbol's last setup. Among one close's, it is the one that was not outranked."""
    try:
        symbol = symbol_name(name)
    except ValueError:
        return []
    time, key = col(DecisionRow.time), col(DecisionRow.id)
    rows = select(DecisionRow.seq, col(DecisionRow.body)).where(
        key.contains(f"-{symbol}-", autoescape=True), *() if at is None else (time <= at,)
    )
    outranked = queries.decision_field("limit").is_not_distinct_from("outranked")
    return database.read(rows.order_by(time.desc(), outranked, key).limit(1))
