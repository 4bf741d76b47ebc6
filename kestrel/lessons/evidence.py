"""The evidence ledger: numbered facts, written by code, that the learner must cite.

Its parts keep what the advisor had apart from what came later. Like a brief it names no coin, price
or date, and it says nothing of the rules, so that no lesson can be aimed at them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from kestrel.domain.context import Note
from kestrel.domain.result import DecisionResult
from kestrel.domain.ruling import Advice, Outcome, Ruling
from kestrel.domain.times import HOUR
from kestrel.domain.trade import Exit

_ENDS = {
    Exit.STOP: "hit its stop",
    Exit.TARGET: "reached its target",
    Exit.SIGNAL: "was closed by its strategy",
}


@dataclass(frozen=True, slots=True)
class EvidenceLedger:
    entries: Mapping[str, str]
    """By id: B1 ... from the brief, R1 ... from the ruling, F1 ... from what followed."""

    @property
    def text(self) -> str:
        return "\n".join(f"{key}. {line}" for key, line in self.entries.items())


def write_ledger(
    decision_result: DecisionResult,
    advice: Advice,
    ruling: Ruling,
    later: Sequence[Note],
    mask: Callable[[str], str],
    around: Iterable[str] = (),
) -> EvidenceLedger:
    """`later` are the notes that came in after the ruling, and `around` the market meanwhile."""
    parts = {
        "B": advice.brief.splitlines(),
        "R": _ruling(ruling, mask),
        "F": chain(_what_followed(decision_result, later, mask), around),
    }
    return EvidenceLedger(
        {f"{part}{n}": line for part, lines in parts.items() for n, line in enumerate(lines, 1)}
    )


def _ruling(ruling: Ruling, mask: Callable[[str], str]) -> Iterator[str]:
    yield f"The advisor ruled {ruling.action}, with a score delta of {ruling.score_delta:+d}"
    yield f"Its reason: {quoted(mask(ruling.reason))}"
    for name, value in ruling.readings.items():
        yield f"Its reading of {name}: {value}"
    for number, use in enumerate(ruling.lessons, 1):
        relied_on = "true" if use.relied_on else "false"
        yield f"Its use of lesson {number}: label {use.label}, relied_on {relied_on}"


def _what_followed(
    decision_result: DecisionResult, later: Sequence[Note], mask: Callable[[str], str]
) -> Iterator[str]:
    decision, result = decision_result.decision, decision_result.result
    traded = decision.outcome is Outcome.APPROVED
    hours = (result.ended - decision.setup.time) / HOUR
    yield (
        "The setup was traded" if traded else "The setup was not traded, but was followed on paper"
    )
    yield f"It {_ENDS.get(result.exit, 'ran out of time')} after {hours:.1f} hours"
    yield f"Result: {result.r:+.2f} stop distances, after costs of {result.cost_r:.2f}"
    yield f"Furthest in its favour: {result.best_r:+.2f} stop distances"
    yield f"Furthest against it: {result.worst_r:+.2f} stop distances"
    for note in later:
        after = (note.received - decision.setup.time) / HOUR
        yield f"A note that came {after:.1f} hours after the ruling: {quoted(mask(note.text))}"


def quoted(text: str) -> str:
    return '"' + " ".join(text.replace('"', "'").split())[:400] + '"'
