"""The plain sentences that open a scorecard. None says more than its interval allows."""

from collections.abc import Mapping

from kestrel.domain.ruling import Outcome, Usage
from kestrel.domain.text import counted
from kestrel.scorecard.account import Takings
from kestrel.scorecard.comparisons import Comparison
from kestrel.scorecard.intervals import MIN_COUNT, MIN_DAYS, Estimate, Sign

_VETOED = {
    Sign.ABOVE: "did worse than",
    Sign.BELOW: "did better than",
    Sign.UNCLEAR: "cannot be told apart from",
    Sign.TOO_FEW: "cannot yet be compared with",
}


def headline(account: Takings, usage: Usage, comparisons: Mapping[str, Comparison]) -> list[str]:
    advisor, vetoes, outcomes = (
        {key: line.estimate for key, line in comparisons[name].lines.items()}
        for name in ("advisor", "vetoes", "by_outcome")
    )
    sentences = [_account(account, usage, outcomes.get(Outcome.APPROVED))]
    if "model" in advisor:
        who = "the model's picks"
        sentences.append(_against(advisor["model_minus_scanner"], who, "the scanner's own"))
        sentences.append(_against(advisor["model_minus_rubric"], who, "those of the free rubric"))
    else:
        gain = advisor["rubric_minus_scanner"]
        # Only a result shows who advised.
        who = "the rubric's picks" if gain.count else "the advisor's picks"
        sentences.append(_against(gain, who, "the scanner's own"))
    sentences.append(_vetoes(vetoes["saved"], vetoes["taken_minus_vetoed"]))
    return sentences


def _account(account: Takings, usage: Usage, traded: Estimate | None) -> str:
    costs = "fees and funding"
    if usage.cost:
        costs = f"fees, funding and {account.model_cost:,} for the model"
    elif usage.calls:
        costs += " (no price is set for the model, so it counts as free)"
    if not account.trades and not account.net_profit:
        return "No trade has closed, and the account is where it started."
    borne_out = traded is not None and traded.sign is Sign.ABOVE
    doubt = ", and the gain could be luck" if account.net_profit > 0 and not borne_out else ""
    return (
        f"The account {'made' if account.net_profit >= 0 else 'lost'} "
        f"{abs(account.net_profit):,} USDT ({account.return_pct:+z.1f}%) over "
        f"{counted(account.trades, 'closed trade')}, after {costs}; "
        f"at its worst it was {account.max_drawdown_pct:.1f}% below its peak{doubt}."
    )


def _against(gain: Estimate, who: str, whom: str) -> str:
    if gain.sign is Sign.TOO_FEW or gain.value is None:
        return f"There are too few results to tell whether {who} beat {whom} {_evidence(gain)}."
    opening = who[0].upper() + who[1:]
    if gain.sign is Sign.UNCLEAR:
        return (
            f"{opening} cannot be told apart from {whom}: {gain.value:+.2f} R each {_range(gain)}."
        )
    how = "better" if gain.sign is Sign.ABOVE else "worse"
    return f"{opening} did {how} than {whom}: {gain.value:+.2f} R each {_range(gain)}."


def _vetoes(saved: Estimate, skill: Estimate) -> str:
    """Where the scanner loses, vetoes by the toss of a coin would save something too."""
    if saved.sign is Sign.TOO_FEW or saved.value is None:
        return f"There are too few vetoes to tell what they are worth {_evidence(saved)}."
    return (
        f"The {counted(saved.count, 'veto', 'es')} {'saved' if saved.value >= 0 else 'cost'} "
        f"{abs(saved.value):.2f} R each"
        f"{', which could be chance' if saved.sign is Sign.UNCLEAR else ''}; "
        f"the vetoed setups {_VETOED[skill.sign]} those that were taken."
    )


def _range(estimate: Estimate) -> str:
    return f"(95% interval {estimate.low:+.2f} to {estimate.high:+.2f})"


def _evidence(estimate: Estimate) -> str:
    days = counted(estimate.days, "day")
    return f"({estimate.count:,} on {days}; it takes {MIN_COUNT} on {MIN_DAYS} days)"
