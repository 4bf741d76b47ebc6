"""A record in words that a stranger can follow, and its reason with the risk words marked."""

import re
from dataclasses import dataclass
from itertools import groupby

from kestrel.domain.ruling import Outcome
from kestrel.domain.text import one_line
from kestrel.domain.times import HOUR, MINUTE, SECOND
from kestrel.publiclog.record import Record
from kestrel.rules.flinch import Lexicon
from kestrel.rules.matching import Matcher


@dataclass(frozen=True, slots=True)
class Wording:
    label: str
    tone: str
    """The class that colours it."""
    meaning: str


OUTCOMES = {
    Outcome.APPROVED: Wording("Approved", "go", "The advisor said yes and the rules agreed."),
    Outcome.VETOED: Wording("Vetoed", "no", "The advisor said no, and no rule can overrule that."),
    Outcome.SWITCHED: Wording("Switched", "turn", "The advisor preferred another setup."),
    Outcome.BELOW_THRESHOLD: Wording(
        "Below threshold", "held", "The advisor said yes, but the score fell short."
    ),
    Outcome.LOW_CONFIDENCE: Wording(
        "Low confidence", "held", "The advisor said yes with too little confidence."
    ),
    Outcome.BLOCKED: Wording("Blocked", "held", "The advisor said yes, but a hard limit said no."),
    Outcome.ABSTAINED: Wording(
        "Abstained", "held", "The advisor's answers disagreed, so nothing was traded."
    ),
    Outcome.ESCALATED: Wording(
        "Escalated", "held", "It was left for a person to look at, and not traded."
    ),
    Outcome.ADVISOR_FAILED: Wording(
        "No ruling", "held", "The advisor gave no usable answer, so nothing was traded."
    ),
    Outcome.ORDER_FAILED: Wording(
        "Order failed", "held", "It was approved, but the order did not go through."
    ),
}
MODES = {
    "demo": "Demo, no real money",
    "replay": "Replay of past candles",
    "paper": "Paper trading",
    "testnet": "Testnet",
    "live": "Live",
}
_RULES = {"flinch": "Flinched (F-072)", "relaxed": "Relaxed threshold (F-229/F-230)"}

_HAN = re.compile("[\u3400-\u9fff]")
_NOT_XML = {0xFFFE: "\ufffd", 0xFFFF: "\ufffd"}


def plain_text(text: str) -> str:
    """Safe in a page and in XML, once markup is escaped."""
    return text if text.isprintable() else one_line(text).translate(_NOT_XML)


def language(text: str) -> str:
    """Browsers choose Chinese or Japanese shapes for the same characters by this."""
    return "zh" if _HAN.search(text) else "en"


def marked_reason(record: Record, lexicon: Lexicon) -> list[tuple[str, bool]]:
    """The reason in pieces, each with whether it is a form of a term that the record names."""
    reason = record.reason or ""
    marked = [False] * len(reason)
    if record.risk_words:
        found = [m for m in lexicon.matches(reason, record.side) if m.term in record.risk_words]
        # The lexicon may have been edited since: a term that it has lost is looked for by name.
        lost = set(record.risk_words) - {match.term for match in found}
        found += Matcher((term, term) for term in sorted(lost) if term.strip()).find(reason)
        for match in found:
            marked[match.start : match.end] = [True] * (match.end - match.start)
    pieces = groupby(zip(reason, marked, strict=True), key=lambda pair: pair[1])
    return [("".join(char for char, _ in piece), mark) for mark, piece in pieces]


def consequence(record: Record) -> str:
    """What came of the ruling, in a sentence."""
    if record.outcome is Outcome.APPROVED and record.flinched:
        return f"A doubtful yes: {flinch_text(record.position_scale, record.stop_tighten_pct)}."
    if record.outcome is Outcome.SWITCHED and record.switch_to:
        return f"The advisor preferred {record.switch_to}."
    return OUTCOMES[record.outcome].meaning


def flinch_text(scale: float, tighten_pct: float) -> str:
    """Empty where nothing was changed."""
    size = [f"size cut to {round(scale * 100, 2):g}%"] if scale < 1 else []
    return ", ".join(size + ([f"stop {tighten_pct:g}% closer"] if tighten_pct else []))


def tone(record: Record) -> str:
    """The classes that colour a record's dot."""
    shrunk = record.flinched and record.outcome is Outcome.APPROVED
    return "go flinch" if shrunk else OUTCOMES[record.outcome].tone


def headline(record: Record) -> str:
    return f"{OUTCOMES[record.outcome].label}: {record.symbol} {record.side}"


def filter_label(name: str, value: str) -> str:
    if name == "outcome":
        return OUTCOMES[Outcome(value)].label
    if name == "rule":
        return _RULES[value]
    return value if name == "symbol" else value.replace("_", " ").capitalize()


def span_words(span: int) -> str:
    units = (("hour", HOUR), ("minute", MINUTE), ("second", SECOND))
    name, size = next((name, size) for name, size in units if span % size == 0)
    return f"{span // size} {name}{'' if span == size else 's'}"
