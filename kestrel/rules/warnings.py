"""What a valid rule book allows, but its author can hardly have meant."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from math import inf

from kestrel.domain.fields import Fault
from kestrel.domain.setup import Side
from kestrel.rules.book import RuleBook
from kestrel.rules.exits import ExitRules
from kestrel.rules.rubric import Fact, Reading
from kestrel.rules.sizing import stop_breach
from kestrel.scanner.counter_signal import recorded_as
from kestrel.scanner.plan import TARGET_KEYS, Plan

_FAR_AGAINST = -1e9
_ENDS = (*TARGET_KEYS, "max_holding_hours")


def rule_warnings(book: RuleBook) -> Iterator[Fault]:
    """Each warning with its keys, of which the first names its file."""
    names = []
    for keys, plan in _sources(book):
        if getattr(plan, "gate", None):  # No limit applies.
            names.append(keys[-1])
            continue
        for key in ("risk_per_trade_pct", "max_positions"):
            if (getattr(plan, key) or 0) > (most := getattr(book.limits, key)):
                yield (
                    (*keys, key),
                    f"limits.yaml allows {most}, which holds: lower this, or raise that",
                )
        if plan.stop_pct and (limit := stop_breach(book.limits, plan.stop_pct)):
            why = f"the `{limit}` limit blocks a stop-loss {plan.stop_pct}% away"
            yield (*keys, "stop_pct"), f"{why}: change this, or limits.yaml"
        for name, mirrored in recorded_as(keys[-1], plan.counter_signal).items():
            names.append(name)
            if mirrored and (vetoes := _trend_vetoes(book.rubric.readings_for(name, True))):
                without = ", ".join((*book.rubric.counter_signal.without, *vetoes))
                yield (
                    (*keys, "counter_signal"),
                    "the rubric vetoes this experiment wherever it opposes the trend: in "
                    f"rubric.yaml, write `counter_signal: {{without: [{without}]}}`",
                )
    for name, playbook in book.playbooks.custom.items():
        for param in playbook.unused_params():
            keys = "playbooks", "custom", name, "params", param
            yield keys, "no expression reads this, so it changes nothing: use it or remove it"
        least, scores = (
            book.playbooks.min_score,
            [t["score"].value for t in playbook.terms.values()],
        )
        if all(score is not None and score + 0.5 < least for score in scores):
            keys = "playbooks", "custom", name, "score"
            yield keys, f"this is under min_score ({least}), so it never fires: raise it"
        for side in Side if playbook.has_exit_condition else ():
            keys, leave = ("playbooks", "custom", name), f"exit_{side}"
            if side not in playbook.terms and playbook.written((leave,)):
                yield (*keys, leave), f"there is no `{side}`, so this closes nothing: check it"
            elif side in playbook.terms and not (playbook.roi or playbook.written((leave, *_ENDS))):
                yield (*keys, side.value), f"only the stop-loss ends such a position: add `{leave}`"
    for file, listed in (("rubric", book.rubric.playbooks), ("exits", book.exits.playbooks)):
        for name in listed:
            if name not in (*names, *book.playbooks.by_name):
                near = get_close_matches(name, names, n=1)
                fix = f"did you mean {near[0]!r}?" if near else "check it"
                yield (file, "playbooks", name), f"no playbook or strategy has this name: {fix}"
    yield from _late_exits(book)


def warning_lines(book: RuleBook, live: bool = False) -> list[str]:
    if live and not (book.scanned(live).running or book.signals.strategies):
        return [
            "Nothing will be traded: the example playbooks do not run in live mode. Write a "
            "strategy of your own, or `enabled: true` on an example in playbooks.yaml."
        ]
    return [
        f"{keys[0]}.yaml: {'.'.join(map(str, keys[1:]))}: {why}"
        for keys, why in rule_warnings(book)
    ]


def _late_exits(book: RuleBook) -> Iterator[Fault]:
    """Levels that lie at or past every take-profit that they apply to."""
    targets = {name: p.plan.target_in_r or inf for name, p in book.scanned().running.items()}
    listed = book.exits.playbooks
    scopes: list[tuple[tuple[str, ...], ExitRules, float]] = [
        (("exits", "playbooks", name), listed[name], targets[name])
        for name in listed
        if name in targets
    ]
    others = [ratio for name, ratio in targets.items() if name not in listed]
    if others and not book.signals.strategies:  # A signal may bring a take-profit of its own.
        scopes.append((("exits",), book.exits, max(others)))
    for keys, rules, target in scopes:
        levels = {"partials": max((partial.at_r for partial in rules.partials), default=0)}
        levels |= {k: r.after_r for k in ("break_even", "trail") if (r := getattr(rules, k))}
        for key, level in levels.items():
            if level >= target:
                why = f"the take-profit at {target:g} R closes the position before {level:g} R"
                yield (*keys, key), f"{why}: lower this, or raise `reward_ratio`"


def _trend_vetoes(readings: Mapping[str, Reading]) -> list[str]:
    """The readings that veto a trade for going against its coin's trend."""
    return [
        name
        for name, reading in readings.items()
        if reading.fact in (Fact.TREND_4H, Fact.TREND_1H) and reading.value_at(_FAR_AGAINST).veto
    ]


def _sources(book: RuleBook) -> Iterator[tuple[tuple[str, ...], Plan]]:
    """The place in the files of each enabled playbook and each outside strategy."""
    for name, playbook in book.scanned().running.items():
        within = ("custom",) if name in book.playbooks.custom else ()
        yield ("playbooks", *within, name), playbook.plan
    for name, strategy in book.signals.strategies.items():
        yield ("signals", "strategies", name), strategy
