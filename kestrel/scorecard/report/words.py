"""The scorecard's figures in words, the same on a terminal and on the page."""

from collections.abc import Mapping

from kestrel.domain.text import counted
from kestrel.lessons.overview import Overview
from kestrel.scorecard.intervals import Estimate, Sign
from kestrel.scorecard.scorecard import Scorecard

_VERDICTS = {
    Sign.ABOVE: "above zero",
    Sign.BELOW: "below zero",
    Sign.UNCLEAR: "could be zero",
    Sign.TOO_FEW: "too few to tell",
}


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:+z.2f}"


def interval(estimate: Estimate) -> str:
    return "" if estimate.low is None else f"{estimate.low:+.2f} to {estimate.high:+.2f}"


def verdict(estimate: Estimate) -> str:
    return _VERDICTS[estimate.sign]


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
    advisor = " and ".join(card.models) or "the advisor"
    text = (
        f"{since[:10]} to {until[:10]}: {counted(counts.setups, 'setup')}, {counts.decisions:,} "
        f"put to {advisor}, {counted(card.account.trades, 'closed trade')}."
    )
    if waiting := counts.setups - counts.results:
        text += f" Setups with no result yet, which are left out: {waiting:,}."
    return text
