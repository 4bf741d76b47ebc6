"""The scorecard in words, for a terminal and the page. None says more than its interval allows."""

from collections.abc import Mapping, Sequence

from kestrel.domain.ruling import Outcome, Usage
from kestrel.domain.text import counted, one_line
from kestrel.lessons.overview import Overview
from kestrel.scorecard.account import Pnl
from kestrel.scorecard.comparisons import Comparison, Line
from kestrel.scorecard.intervals import MIN_COUNT, MIN_DAYS, Estimate, Sign
from kestrel.scorecard.sequence import LONGEST_WAIT, Outlook
from kestrel.scorecard.shadows import Shadow

_COMPARED = {
    Sign.ABOVE: "did better than",
    Sign.BELOW: "did worse than",
    Sign.UNCLEAR: "cannot be told apart from",
    Sign.TOO_FEW: "cannot yet be compared with",
}
_SECOND = _COMPARED | {Sign.ABOVE: _COMPARED[Sign.BELOW], Sign.BELOW: _COMPARED[Sign.ABOVE]}
"""Said of a difference's second side."""
SHADOW_HEADINGS = "Answered", "Failed", "Calls", "Cost"
_VERDICTS = {
    Sign.ABOVE: "above zero",
    Sign.BELOW: "below zero",
    Sign.UNCLEAR: "could be zero",
    Sign.TOO_FEW: "too few to tell",
}


def headline(
    account: Pnl,
    usage: Usage,
    comparisons: Mapping[str, Comparison],
    shadows: Sequence[Shadow] = (),
) -> list[str]:
    advisor, later, vetoes, flinches, outcomes = (
        comparisons[name].lines
        for name in ("advisor", "knowledge_cutoff", "vetoes", "flinches", "by_outcome")
    )
    traded = outcomes.get(Outcome.APPROVED)
    sentences = [_account(account, usage, traded.estimate if traded else None)]
    if "model" in advisor:
        gain, who = advisor["model_minus_scanner"], "the model's picks"
        sentences.append(against(gain, who, "the scanner's own"))
        sentences.append(against(advisor["model_minus_rubric"], who, "those of the free rubric"))
    else:
        gain = advisor["rubric_minus_scanner"]
        # Only a result shows who advised.
        who = "the rubric's picks" if gain.estimate.count else "the advisor's picks"
        sentences.append(against(gain, who, "the scanner's own"))
    sentences.append(_vetoes(vetoes["saved"].estimate, vetoes["taken_minus_vetoed"].estimate))
    if flinches["flinched"].estimate.count:
        sentences.append(
            _flinch(flinches["stop_and_size"].estimate, flinches["clean_minus_flinched"].estimate)
        )
    if later:
        sentences.append(_after_cutoff(later["before_model"], later["after_model_minus_scanner"]))
    if gain.outlook:
        sentences.append(outlook(gain.outlook, "over the scanner"))
    if shadows:
        sentences.append(_best_shadow(shadows))
    return sentences


def _account(account: Pnl, usage: Usage, traded: Estimate | None) -> str:
    costs = "fees and funding"
    if usage.cost:
        costs = f"fees, funding and {account.model_cost:,} for the model"
    elif usage.calls:
        costs += " (no price is set for the model, so it counts as free)"
    if not account.trades and not account.net_profit:
        return "No trade has closed, and the account is where it started."
    borne_out = traded is not None and traded.sign is Sign.ABOVE
    doubt = ", and the gain could be luck" if account.net_profit > 0 and not borne_out else ""
    share = f"{account.return_pct:+.1f}%" if abs(account.return_pct) >= 0.05 else "under 0.1%"
    closed = f"over {counted(account.trades, 'closed trade')}"
    return (
        f"The account {'made' if account.net_profit >= 0 else 'lost'} "
        f"{abs(account.net_profit):,} USDT ({share}) "
        f"{closed if account.trades else 'with no trade closed yet'}, after {costs}; "
        f"at its worst it was {account.max_drawdown_pct:.1f}% below its peak{doubt}."
    )


def against(line: Line, who: str, whom: str) -> str:
    gain, opening = line.estimate, who[0].upper() + who[1:]
    if line.same_picks:
        cost = f", less the model's cost of {-gain.value:.4f} R each" if gain.value else ""
        return f"{opening} were the same as {whom}{cost}."
    if gain.sign is Sign.TOO_FEW or gain.value is None:
        return f"There are too few results to tell whether {who} beat {whom} {_evidence(gain)}."
    return f"{opening} {_COMPARED[gain.sign]} {whom}: {_each(gain)}."


def _vetoes(saved: Estimate, skill: Estimate) -> str:
    """Compare the vetoes with chance, which also saves money where the scanner loses."""
    if saved.sign is Sign.TOO_FEW or saved.value is None:
        return f"There are too few vetoes to tell what they are worth {_evidence(saved)}."
    return (
        f"The {counted(saved.count, 'veto', 'es')} {_saved(saved)}; "
        f"the vetoed setups {_SECOND[skill.sign]} those that were taken."
    )


def _flinch(gained: Estimate, words: Estimate) -> str:
    if gained.sign is Sign.TOO_FEW or gained.value is None:
        return f"There are too few flinches to tell what they are worth {_evidence(gained)}."
    return (
        f"The {counted(gained.count, 'flinch', 'es')} (F-072) {_saved(gained)}; "
        f"approvals with risk words {_SECOND[words.sign]} clean ones."
    )


def _after_cutoff(before: Line, after: Line) -> str:
    if not after.estimate.count:
        return "No pick is from after the model's knowledge cutoff: it may remember what happened."
    if not before.estimate.count:
        return "Every pick is from after the model's knowledge cutoff."
    return against(after, "the model's picks after its knowledge cutoff", "the scanner's own")


def _best_shadow(shadows: Sequence[Shadow]) -> str:
    first, skill = shadows[0], shadows[0].skill.estimate
    opening = f"The shadow {first.name}"
    if skill.sign is Sign.TOO_FEW:
        return f"{opening} has too few picks to tell its skill {_evidence(skill)}."
    doubt = ", which could be chance" if skill.sign is Sign.UNCLEAR else ""
    worth = f"a skill of {_each(skill)}{doubt}"
    if first.skill.same_picks:
        worth = "no skill, as it said PROCEED to everything"
    if len(shadows) == 1:
        return f"{opening} has {worth}."
    gain = first.against[shadows[1].name]
    lead = "were the same as" if gain.same_picks else _COMPARED[gain.estimate.sign]
    return (
        f"{opening} ranks first of {len(shadows)}, with {worth}; on the "
        f"same setups its picks {lead} those of {shadows[1].name}."
    )


def _saved(gain: Estimate) -> str:
    value = gain.value or 0.0
    doubt = ", which could be chance" if gain.sign is Sign.UNCLEAR else ""
    return f"{'saved' if value >= 0 else 'cost'} {abs(value):.{places(gain)}f} R each{doubt}"


def _each(estimate: Estimate) -> str:
    return f"{figure(estimate)} R each (95% interval {interval(estimate)})"


def _evidence(estimate: Estimate) -> str:
    days = counted(estimate.days, "day")
    return f"({estimate.count:,} on {days}; it takes {MIN_COUNT} on {MIN_DAYS} days)"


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
