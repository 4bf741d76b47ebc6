"""An estimate and an outlook in words, for the opening sentences and the tables alike."""

from kestrel.domain.text import counted
from kestrel.scorecard.intervals import Estimate, Sign
from kestrel.scorecard.sequence import LONGEST_WAIT, Outlook


def places(estimate: Estimate) -> int:
    """Two, or as many as it takes for a bound that gives a verdict not to read as zero."""
    if estimate.sign not in (Sign.ABOVE, Sign.BELOW):
        return 2
    nearest = min(abs(estimate.low or 0), abs(estimate.high or 0))
    return next((count for count in (2, 3) if round(nearest, count)), 4)


def figure(estimate: Estimate) -> str:
    return "" if estimate.value is None else f"{estimate.value:+z.{places(estimate)}f}"


def interval(estimate: Estimate) -> str:
    if estimate.low is None:
        return ""
    return " to ".join(f"{end:+z.{places(estimate)}f}" for end in (estimate.low, estimate.high))


def outlook(ahead: Outlook, whose: str) -> str:
    """`whose` places the edge, as in "over the scanner"."""
    if ahead.more_days is None:
        wait = f"over {LONGEST_WAIT // 365} years"
    else:
        # Two figures are as many as the estimate is good for.
        wait = f"about {counted(int(float(f'{ahead.more_days:.2g}')), 'more day')}"
    if ahead.smallest_edge is None:
        return (
            f"No edge {whose} could have shown yet. At this pace, one of {ahead.edge:+} R needs "
            f"{wait}."
        )
    smallest = max(ahead.smallest_edge, 0.01)
    seen = f"So far the data would show an edge {whose} of {smallest:+.2f} R or more"
    if ahead.more_days == 0:
        return f"{seen}."
    return f"{seen}. At this pace, one of {ahead.edge:+} R needs {wait}."
