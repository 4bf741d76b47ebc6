"""The scorecard's figures in words, the same on a terminal and on the page."""

from kestrel.learning.bootstrap import Estimate, Sign
from kestrel.learning.headline import counted
from kestrel.learning.scorecard import Scorecard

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
