"""What `kestrel rules try` and `kestrel rules diff` print."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import typer

from kestrel.checks.rules_diff import RulesDiff
from kestrel.checks.rules_try import CaseResult
from kestrel.cli.common import print_json
from kestrel.domain.decision import Flinch
from kestrel.domain.fields import plain
from kestrel.domain.ruling import Outcome
from kestrel.domain.text import amount, counted, one_line
from kestrel.domain.times import iso
from kestrel.rules.book import RuleBook
from kestrel.rules.judge import veto_lines
from kestrel.rules.matching import Match, in_pieces
from kestrel.rules.rejudge import Change, Course

if TYPE_CHECKING:
    from kestrel.backtest.playbook_trial import PlaybookTrial

_LATEST_SHOWN = 10


def show_sentence(book: RuleBook, sentence: str, trial: CaseResult, as_json: bool) -> None:
    case, verdict, flinch = trial.case, trial.verdict, trial.verdict.flinch
    matches = book.risk_lexicon.matches(sentence, case.side)
    if as_json:
        found = [asdict(match) | {"text": sentence[match.start : match.end]} for match in matches]
        print_json(trial.fields() | {"matches": found})
        return
    typer.echo(f"{_highlighted(sentence, matches)}\n")
    words = ", ".join(book.risk_lexicon.risk_words(sentence, case.side))
    print(f"risk words  {one_line(words) or 'none'}")
    print(f"outcome     {verdict.outcome} (score {case.score}, threshold {verdict.threshold})")
    if verdict.outcome is Outcome.APPROVED:
        size = f"{plain(flinch.position_scale * 100):f}% of a clean approval's"
        stop = (
            f"{flinch.stop_tighten_pct:f}% closer: "
            f"a {case.side} at {case.entry} has it at {trial.stop}, not {case.stop}"
        )
        print(f"size        {size if flinch.position_scale < 1 else 'unchanged'}")
        print(f"stop-loss   {stop if flinch.stop_tighten_pct else 'unchanged'}")
    for line in verdict.lines:
        print(f"logged      {line}")


def show_case(number: int, trial: CaseResult, as_json: bool) -> None:
    if as_json:
        print_json(trial.fields())
        return
    verdict = trial.verdict
    effect = _effect(verdict.flinch) if verdict.flinch.risk_words else trial.advice.detail
    effect = effect or "; ".join(veto_lines(verdict.lines))
    name = trial.case.name or f"case {number}"
    print(one_line(f"{verdict.outcome:<15}  {name}{f': {effect}' if effect else ''}"))


def show_firings(firings: "PlaybookTrial", as_json: bool) -> None:
    found = firings.fields()
    if as_json:
        print_json(found)
        return
    print(
        f"{found['playbook']} made {counted(found['count'], 'setup')} from {found['since']} to "
        f"{found['until']}: {found['long']:,} long, {found['short']:,} short, "
        f"{found['per_day']:.1f} a day."
    )
    for hint in firings.hints:
        print(hint)
    if not firings.setups:
        return
    vetoes = ", ".join(f"{name} {count:,}" for name, count in found["vetoed_by"].items())
    print(f"The rubric's numbers veto {found['vetoed']:,} of them{vetoes and f' ({vetoes})'}.")
    width = max(map(len, ("symbol", *found["symbols"])))
    print(f"\n{'symbol':<{width}}   long  short")
    for symbol, sides in found["symbols"].items():
        print(f"{symbol:<{width}}  {sides['long']:>5,}  {sides['short']:>5,}")
    print("\nThe latest, by their candle's close (--json lists all):")
    for setup, vetoed in firings.setups[-_LATEST_SHOWN:]:
        notes = ["counter-signal"] * setup.counter_signal + [f"veto: {name}" for name in vetoed]
        print(
            f"{iso(setup.time)}  {setup.symbol:<{width}}  {setup.side:<5}  score {setup.score:<3}  "
            + ", ".join((f"at {amount(setup.entry)}", *notes))
        )


def show_diff(diff: RulesDiff, book: RuleBook, as_json: bool) -> None:
    if as_json:
        changes = [_change_fields(change) for change in diff.changes]
        print_json({"rules_hash": book.hash} | vars(diff) | {"changes": changes})
        return
    if diff.rulings:
        print(f"Edits since the last ruling:{'' if diff.edits else ' none'}")
        for edit in diff.edits:
            print(f"  {one_line(edit)}")
        print(f"\n{len(diff.changes)} of {diff.rulings} stored rulings would end differently.")
    else:
        print("There are no stored rulings to compare.")
    for change in diff.changes:
        setup = change.setup
        which = f"{change.seq or '-':>5}  {iso(setup.time)}  {setup.symbol:<10} {setup.side:<5}"
        print(one_line(f"{which}  {'; '.join(_differences(change.before, change.after))}"))
    print("\nWhat this cannot know:")
    for unknown in diff.unknowns:
        print(f"  - {unknown}")


def _highlighted(sentence: str, matches: Sequence[Match]) -> str:
    """The text with its risk words in colour, and in brackets, since a pipe loses colour."""
    return "".join(
        typer.style(f"[{one_line(text)}]", fg="red", bold=True) if risky else one_line(text)
        for text, risky in in_pieces(sentence, matches)
    )


def _effect(flinch: Flinch) -> str:
    words = ", ".join(flinch.risk_words) or "no risk words"
    return (
        f"size x {flinch.position_scale:f}, stop-loss {flinch.stop_tighten_pct:f}% closer ({words})"
    )


def _differences(before: Course, after: Course) -> Iterator[str]:
    if before.plan and after.plan:
        for name in ("quantity", "stop", "leverage"):
            if (old := getattr(before.plan, name)) != (new := getattr(after.plan, name)):
                yield f"{'stop-loss' if name == 'stop' else name} {old} → {new}"
        if before.plan.close_by != after.plan.close_by:
            ends = (iso(t) if t else "never" for t in (before.plan.close_by, after.plan.close_by))
            yield f"closed by {' → '.join(ends)}"
    else:
        yield f"{_ending(before)} → {_ending(after)}"
        yield from veto_lines(after.lines)
        if before.threshold != after.threshold:
            yield f"threshold {before.threshold} → {after.threshold}"
    if after.outcome is Outcome.APPROVED and before.flinch != after.flinch:
        yield f"now {_effect(after.flinch)}"


def _ending(course: Course) -> str:
    if course.outcome is Outcome.APPROVED and course.plan is None:
        return "passes both gates"
    return f"{course.outcome} ({course.limit})" if course.limit else course.outcome


def _change_fields(change: Change) -> dict[str, Any]:
    setup = change.setup
    return {
        "seq": change.seq,
        "time": iso(setup.time),
        "symbol": setup.symbol,
        "side": setup.side,
        "playbook": setup.playbook,
        "before": _course_fields(change.before),
        "after": _course_fields(change.after),
    }


def _course_fields(course: Course) -> dict[str, Any]:
    plan = course.plan
    return {
        "outcome": course.outcome,
        "limit": course.limit,
        "threshold": course.threshold,
        "vetoes": veto_lines(course.lines),
        "risk_words": course.flinch.risk_words,
        "stop_tighten_pct": float(course.flinch.stop_tighten_pct),
        "position_scale": float(course.flinch.position_scale),
        "quantity": plan and plan.quantity,
        "stop": plan and plan.stop,
        "leverage": plan and plan.leverage,
        "close_by": iso(plan.close_by) if plan and plan.close_by else None,
    }
