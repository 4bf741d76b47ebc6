"""The scorecard's figures in words, the same on a terminal and on the page."""

from collections.abc import Mapping, Sequence

from kestrel.domain.text import counted, one_line
from kestrel.lessons.overview import Overview
from kestrel.scorecard.comparisons import Line
from kestrel.scorecard.figures import outlook
from kestrel.scorecard.intervals import Sign
from kestrel.scorecard.scorecard import Scorecard
from kestrel.scorecard.shadows import Shadow

SHADOW_HEADINGS = "Answered", "Failed", "Calls", "Cost"
_VERDICTS = {
    Sign.ABOVE: "above zero",
    Sign.BELOW: "below zero",
    Sign.UNCLEAR: "could be zero",
    Sign.TOO_FEW: "too few to tell",
}


def verdict(line: Line) -> str:
    if line.same_picks:
        return "same picks, less cost" if line.estimate.value else "same picks"
    return _VERDICTS[line.estimate.sign]


def shadow_rows(shadows: Sequence[Shadow]) -> list[tuple[str, ...]]:
    """The table's rows under SHADOW_HEADINGS. A model with no prices shows no cost."""
    return [
        (
            f"{rank}. {shadow.name} ({' and '.join(shadow.models)})",
            f"{shadow.answered:,}",
            f"{shadow.failure_rate:.1%}",
            f"{shadow.usage.calls:,}",
            f"{shadow.usage.cost:,.2f}" if shadow.usage.cost or not shadow.usage.calls else "n/a",
        )
        for rank, shadow in enumerate(shadows, 1)
    ]


def shadow_notes(shadows: Sequence[Shadow]) -> list[str]:
    notes = []
    for shadow in shadows:
        if shadow.skill.outlook:
            notes.append(outlook(shadow.skill.outlook, f"for {shadow.name}"))
        if causes := ", ".join(f"{c.replace('_', ' ')} {n:,}" for c, n in shadow.causes.items()):
            last = f" The last: {one_line(shadow.last_error)}" if shadow.last_error else ""
            notes.append(f"No answer from {shadow.name}: {causes}.{last}")
    return notes


def library(lessons: Overview) -> str:
    if not lessons.studies and not lessons.active + lessons.retired:
        return "No result has been studied, so there are no lessons."
    text = (
        f"{counted(lessons.studies, 'result')} studied, in {counted(lessons.usage.calls, 'call')}"
    )
    if lessons.refused:
        text += f" ({lessons.refused:,} with no usable reply)"
    text += f". Lessons: {lessons.active:,} active, {lessons.retired:,} retired."
    return f"{text} Their uses, audited: {effects(lessons.effects)}." if lessons.effects else text


def effects(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{effect} {count:,}" for effect, count in counts.items()) or "none yet"


def scope(card: Scorecard) -> str:
    """What the scorecard rests on."""
    if card.period is None:
        return "No candle close has been worked yet."
    counts, (since, until) = card.counts, card.period
    # Not "put to" the model: it never sees those that the rubric vetoes in code.
    advisor = f"the advisor ({' and '.join(card.models)})" if card.models else "the advisor"
    text = (
        f"{since[:10]} to {until[:10]}: {counted(counts.setups, 'setup')}, {counts.decisions:,} "
        f"put to {advisor}, {counted(card.account.trades, 'closed trade')}."
    )
    if waiting := counts.setups - counts.results:
        text += f" Setups with no result yet, which are left out: {waiting:,}."
    return text
