"""The scorecard in words, for a terminal and the page. None says more than its interval allows."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kestrel.domain.ruling import Outcome
from kestrel.domain.text import counted, one_line
from kestrel.lessons.overview import Overview
from kestrel.scorecard.account import Figures
from kestrel.scorecard.comparisons import Comparison, Line
from kestrel.scorecard.intervals import LONGEST_WAIT, MIN_COUNT, MIN_DAYS, Estimate, Outlook, Sign
from kestrel.scorecard.shadows import Shadow

_COMPARED = {
    Sign.ABOVE: "did better than",
    Sign.BELOW: "did worse than",
    Sign.UNCLEAR: "cannot be told apart from",
}
_NO_LIMITS = {"flinch", "model", "threshold", "other", *Outcome}
_LUCK = {True: "could be luck", False: "is more than luck explains"}
_VERDICTS = {
    Sign.ABOVE: "above zero",
    Sign.BELOW: "below zero",
    Sign.UNCLEAR: "could be zero",
    Sign.TOO_FEW: "too few to tell",
}


def cause(name: str) -> str:
    kind, _, detail = name.partition(".")
    if detail:
        return f"{kind} {detail}"
    return name if name in _NO_LIMITS else f"limit {name}"


def account(
    pnl: Figures, traded: Line | None, calls: int, stoppers: Counter[str], setups: int
) -> str:
    """`stoppers` counts the setups that each cause kept from being traded."""
    trades, closed, unrealised = pnl["trades"], pnl["closed_profit"], pnl["open_profit"]
    still_open = f" Open positions stand at {unrealised:+,.2f} USDT." if unrealised else ""
    bill = f" The model cost {pnl['model_cost']:,.2f}." if pnl["model_cost"] else ""
    if calls and not bill:
        bill = " The model counts as free: it cost under a cent, or no price is set for it."
    if trades:
        made = f"{'made' if closed >= 0 else 'lost'} {abs(closed):,.2f} USDT"
        borne_out = traded and traded.estimate.sign is Sign.ABOVE
        doubt = ", which could be luck" if closed > 0 and not borne_out else ""
        return f"{counted(trades, 'closed trade')} {made} after costs{doubt}.{still_open}{bill}"
    why = "" if setups else ": the strategies gave no setup"
    if stoppers:
        named = ", ".join(f"{count:,} by {cause(name)}" for name, count in stoppers.most_common(3))
        why = f". Of {counted(setups, 'setup')}, {named.replace(' by ', ' stopped by ', 1)}"
    return f"No trade has closed{why}.{still_open}{bill}"


def gate(counts: Mapping[str, int]) -> list[str]:
    said = (
        f"{counted(counts['rulings'], 'setup')} came through the gate, and no order was Kestrel's. "
        "Results: {reported:,} reported by the bot, and {estimated:,} estimated."
    )
    left = "Entries that got no ruling, which are left out: {unruled:,}. See `kestrel signal list`."
    both = {"rulings": said, "unruled": left}
    return [text.format_map(counts) for name, text in both.items() if counts[name]]


def luck(comparisons: Mapping[str, Comparison]) -> str:
    """Whether the advisor's picks differ from the strategy's by more than luck."""
    lines, later = comparisons["advisor"].lines, comparisons["knowledge_cutoff"].lines
    gain, side = lines.get("model_minus_scanner", lines["rubric_minus_scanner"]), lines["side"]
    who = "the model's picks" if "model" in lines else "the advisor's picks"
    if later and not later["after_model"].estimate.count:
        return "No pick is from after the model's knowledge cutoff: it may remember what happened."
    if later:
        gain, side = later["after_model_minus_scanner"], later["after_side"]
        who += " after its knowledge cutoff"
    if gain.estimate.sign is Sign.TOO_FEW or gain.same_picks:
        sentence = against(gain, who, "the strategy's own")[:-1]
    else:
        sentence = (
            f"Apart from any lean to a side and time, {who} made {_each(gain.estimate)} over the "
            f"strategy's own, which {_LUCK[gain.estimate.sign is Sign.UNCLEAR]}"
        )
    if side.estimate.sign in (Sign.ABOVE, Sign.BELOW):
        sentence += f"; its choice of side and time added {_each(side.estimate)}"
    return f"{sentence}."


def against(line: Line, who: str, whom: str) -> str:
    gain, opening = line.estimate, who[0].upper() + who[1:]
    if line.same_picks:
        cost = f", less the model's cost of {-gain.value:.4f} R each" if gain.value else ""
        return f"{opening} were the same as {whom}{cost}."
    if gain.sign is Sign.TOO_FEW or gain.value is None:
        return (
            f"There are too few results to tell whether {who} beat {whom}: the smaller set has "
            f"{gain.count:,} on {counted(gain.days, 'day')}, and needs {MIN_COUNT} on {MIN_DAYS}."
        )
    return f"{opening} {_COMPARED[gain.sign]} {whom}: {_each(gain)}."


def _each(estimate: Estimate) -> str:
    return f"{figure(estimate)} R each (95% interval {interval(estimate)})"


def places(estimate: Estimate) -> int:
    """The decimals to show: two, or more if a bound that gives a verdict would read as zero."""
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
    """Say how large an edge could show, and when. `whose` is as in "over the scanner"."""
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


def verdict(line: Line) -> str:
    if line.same_picks:
        return "same picks, less cost" if line.estimate.value else "same picks"
    return _VERDICTS[line.estimate.sign]


def shadow_notes(shadows: Sequence[Shadow]) -> list[str]:
    notes = []
    for shadow in shadows:
        if ahead := shadow.lines["skill"].outlook:
            notes.append(outlook(ahead, f"for {shadow.name}"))
        if causes := tally(shadow.use["causes"]).replace("_", " "):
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
    return f"{text} Their uses, audited: {tally(lessons.effects)}." if lessons.effects else text


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())
