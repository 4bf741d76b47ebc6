"""Show one decision in full: setup, brief, samples, quorum, rules, orders and result."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, JsonOption, print_json
from kestrel.config.home import Home
from kestrel.domain.decision import Decision
from kestrel.domain.errors import InputError
from kestrel.domain.result import Result
from kestrel.domain.ruling import Advice, Ruling
from kestrel.domain.text import amount, one_line
from kestrel.domain.times import iso, parse_time
from kestrel.domain.trade import Trade
from kestrel.reports.explain import Blocked, Explanation, explain, find_setup

_EXCERPT = 200
_LONGEST_SEQ = 18


def command(
    seq: Annotated[
        str,
        typer.Argument(help="Its number in the public log, a blocked setup's id, or a symbol."),
    ],
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="With a symbol: its last setup by then, not by now."),
    ] = None,
    replay: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Look in this backtest's --out folder.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    own, numbered = Home.find(home), seq.isdecimal() and len(seq) <= _LONGEST_SEQ
    if numbered and at:
        raise InputError("--at goes with a symbol, as in `kestrel explain BTC --at 2025-01-09`.")
    found = int(seq) if numbered else find_setup(own, seq, parse_time(at) if at else None, replay)
    if not isinstance(found, int):
        _show_blocked(found, as_json)
        return
    whole = explain(own, found, replay)
    if as_json:
        print_json(asdict(whole))
        return
    decision, setup = whole.decision, whole.decision.setup
    assert decision.advice is not None
    print(
        one_line(
            f"Decision {found}: {setup.symbol} {setup.side}, {decision.outcome}, {iso(setup.time)}"
        )
    )
    sections = {
        "Setup": _setup(decision),
        "Brief": decision.advice.brief.split("\n"),
        "Samples": _samples(whole),
        "Quorum": _quorum(decision.advice),
        "Rules": _rules(whole),
        "Orders": _orders(whole.trade),
        "Result": _result(whole.result),
    }
    _show(sections)


def _show_blocked(blocked: Blocked, as_json: bool) -> None:
    if as_json:
        print_json({"seq": None, **asdict(blocked)})
        return
    decision, setup = blocked.decision, blocked.decision.setup
    print(one_line(f"Setup {setup.id}: {setup.symbol} {setup.side}, blocked, {iso(setup.time)}"))
    why = (
        f"{decision.limit}: {blocked.why}",
        "The advisor was not asked, and nothing was published.",
        f"rule book {decision.rules_hash}",
    )
    _show({"Setup": _setup(decision), "Blocked": why, "Result": _result(blocked.result)})


def _show(sections: Mapping[str, Iterable[str]]) -> None:
    for title, lines in sections.items():
        typer.secho(f"\n{title}", bold=True)
        for line in lines:
            print(f"  {one_line(line)}".rstrip())


def _setup(decision: Decision) -> Iterator[str]:
    setup = decision.setup
    parts = ", ".join(f"{name} {points}" for name, points in setup.parts.items())
    playbook = setup.playbook + ", counter-signal" * setup.counter_signal
    yield f"{playbook}, score {setup.score} ({parts})"
    prices = (
        f"{p.normalize():f}" if p else "none" for p in (setup.entry, setup.stop, setup.target)
    )
    yield "entry {}, stop-loss {}, take-profit {}".format(*prices)
    if setup.exit_when:
        yield f"closed where {setup.exit_when.text}"
    if setup.roi:
        yield "closed at " + ", ".join(f"{pct:+f}% from minute {held}" for held, pct in setup.roi)
    if decision.candidates:
        yield "candidates: " + ", ".join(f"{k} is {v}" for k, v in decision.candidates.items())
    if decision.approves:
        yield f"approved by the operator, after it was escalated in decision {decision.approves}"
    if decision.switched_from:
        yield f"reached by a SWITCH from {decision.switched_from}"
    for number, note in enumerate(decision.notes, 1):
        yield f"note {number}, from {note.source} at {iso(note.received)}: {note.text}"
    reports = iter(decision.advice.reports if decision.advice else ())
    for item in decision.headlines:
        read = f" [{report.text}]" if (report := next(reports, None)) else ""
        yield f"news from {item.source or '?'} at {iso(item.published)}: {item.title}{read}"


def _samples(whole: Explanation) -> Iterator[str]:
    if whole.samples_missing:
        yield f"None: {whole.samples_missing}"
    for number, sample in enumerate(whole.samples, 1):
        yield f"{number}. {'kept' if sample.kept else 'dropped'}: {sample.why}"
        if sample.ruling:
            yield from (f"   {line}" for line in _ruling(sample.ruling))
        elif text := " ".join(sample.text.split()):
            yield f"   {text[:_EXCERPT]}{' … (--json has it all)' * (len(text) > _EXCERPT)}"


def _ruling(ruling: Ruling) -> Iterator[str]:
    action = f"{ruling.action} to {ruling.switch_to}" if ruling.switch_to else ruling.action
    numbers = f"delta {ruling.score_delta:+}, confidence {ruling.confidence:g}"
    yield f"{action}, {numbers}: {ruling.reason}"
    if ruling.readings:
        yield ", ".join(f"{name} {value}" for name, value in ruling.readings.items())
    for lesson in ruling.lessons:
        yield f"lesson {lesson.id}: {lesson.label}{', relied on' * lesson.relied_on}"


def _quorum(advice: Advice) -> Iterator[str]:
    if advice.cause:
        yield f"Not acted on: {advice.cause.replace('_', ' ')}"
    if advice.ruling:
        yield from _ruling(advice.ruling)
    if spread := advice.dispersion:
        yield "agreement: " + ", ".join(
            f"{name.removeprefix('readings.')} {share:.0%}"
            for name, share in spread.agreement.items()
        )
        differing = f"{spread.pairwise_disagreement:.0%}"
        yield f"distinct answers: {spread.distinct_answers}; pairs that differ: {differing}"
    yield f"by {advice.model}" + (
        f", served as {advice.served_model}" if advice.served_model else ""
    )
    if advice.artefact:
        cost = f", cost {advice.usage.cost:.4f}" if advice.usage.cost else ""
        yield f"{advice.usage.calls} calls, {advice.usage.tokens:,} tokens{cost}"
        yield f"artefact {advice.artefact}"


def _rules(whole: Explanation) -> Iterator[str]:
    for step in whole.rules:
        why = f"  ({step.why})" if step.why else ""
        yield f"{step.rule:<16} {step.what:<16} {step.before} → {step.after}{why}"
    yield f"rule book {whole.decision.rules_hash}"
    if whole.audit_waiver:
        yield f"this rule book has gone live on a waiver of the audit: {whole.audit_waiver}"


def _orders(trade: Trade | None) -> Iterator[str]:
    if trade is None:
        yield "None was sent."
        return
    plan = trade.plan
    yield f"{trade.id}: {trade.state}" + (f" ({trade.detail})" if trade.detail else "")
    yield f"entry: {plan.side} {plan.quantity:f} at market, near {plan.price:f}, {plan.leverage}x"
    limit = f"or at {iso(plan.close_by)}" if plan.close_by else "no time limit"
    yield f"exits: stop-loss {plan.stop:f}, take-profit {amount(plan.target)}, {limit}"
    if trade.opened is not None:
        yield f"filled {trade.quantity:f} at {amount(trade.entry_price)}, {iso(trade.opened)}"
    for move in trade.moves:
        yield f"{iso(move.time)} {move.text}"
    if trade.closed is not None and trade.exit:
        yield f"closed at {amount(trade.exit_price)} by {trade.exit}, {iso(trade.closed)}"
        yield f"net PnL {trade.net:+.2f} USDT (fees {trade.fees:.2f}, funding {trade.funding:.2f})"


def _result(result: Result | None) -> Iterator[str]:
    if result is None:
        yield "Not known yet: every setup is followed to its stop-loss, take-profit or time limit."
        return
    how = "Its bot reported a close" if result.reported else f"Its plan ended by {result.exit}"
    yield f"{how} at {iso(result.ended)}: {result.r:+.2f} R net"
    yield f"costs {result.cost_r:.2f} R, best {result.best_r:+.2f} R, worst {result.worst_r:+.2f} R"
    if result.flinch_r is not None:
        ended = f"{result.flinch_exit}: {result.flinch_r:+.2f} R"
        yield f"With the flinch's stop-loss it ended by {ended}"
    if result.managed_r is not None:
        yield f"With the exit rules it made {result.managed_r:+.2f} R"
