"""Two runs side by side: on the same days, and on the same setups where they share some."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from kestrel.domain.ruling import Outcome
from kestrel.domain.text import counted
from kestrel.scorecard.account import Curve
from kestrel.scorecard.comparisons import Comparison, Line, difference, edge, level
from kestrel.scorecard.intervals import Days
from kestrel.scorecard.scorecard import Scorecard
from kestrel.scorecard.scored import ScoredResult, ScoredResults
from kestrel.scorecard.words import against, outlook

_Rows = Mapping[str, ScoredResult]


@dataclass(frozen=True)
class Pairing:
    headline: list[str]
    shared_setups: int
    """Those with a result in both."""
    agreement: dict[str, int]
    """Of the setups that both advisors answered on, how many each took."""
    comparisons: dict[str, Comparison]


def pair(a: Scorecard, b: Scorecard) -> Pairing:
    ours, theirs = ({row.decision_id: row for row in card.results} for card in (a, b))
    shared = ours.keys() & theirs.keys()
    asked = {key for key in shared if ours[key].answered and theirs[key].answered}
    picked = [{key for key in asked if rows[key].taken} for rows in (ours, theirs)]
    agreement = {
        "both": len(picked[0] & picked[1]),
        "only_a": len(picked[0] - picked[1]),
        "only_b": len(picked[1] - picked[0]),
        "neither": len(asked - picked[0] - picked[1]),
    }
    everything = {*ours, *theirs}
    picks = _sides(ours, theirs, asked or everything, "picks", lambda row: row.taken)
    trades = _sides(ours, theirs, shared or everything, "trades", _traded)
    if asked:
        scope = (
            f"Both advisors answered on {counted(len(asked), 'setup')}: both took "
            "{both:,}, only A {only_a:,}, only B {only_b:,} and neither {neither:,}."
        ).format(**agreement)
    else:
        scope = "No setup was put to both advisors, so a difference may be the market's."
    gain = picks["a_minus_b"]
    sentences = [against(gain, "A's picks", "B's"), scope]
    sentences += [outlook(gain.outlook, "of one over the other")] if gain.outlook else []
    among = "Of the setups that both had" if shared else "Of all setups, as they share none"
    comparisons = {
        "picks": Comparison(
            "Whose picks did better?",
            "A pick is a yes that passed both gates. Each carries the cost of its advisor.",
            picks,
        ),
        "trades": Comparison(
            "Whose trades did better?",
            f"{among}: those that each traded, with the scanner's stop-loss.",
            trades,
        ),
        "daily_return": Comparison(
            "Whose account did better?",
            "On the UTC days that both ran, after every cost.",
            _daily(a.advised.curve, b.advised.curve),
            unit="% a day",
        ),
    }
    return Pairing(sentences, len(shared), agreement, comparisons)


def _traded(row: ScoredResult) -> bool:
    return row.outcome == Outcome.APPROVED


def _sides(
    a: _Rows, b: _Rows, among: set[str], what: str, chosen: Callable[[ScoredResult], bool]
) -> dict[str, Line]:
    """Compare what each run chose, by its own results, as costs and holding times may differ."""
    keys = sorted(among)  # An id begins with its time.
    either = ScoredResults([a.get(key) or b[key] for key in keys])
    days, shared, peers = either.days, either.r, either.peers(np.ones(len(keys), np.bool_))
    masks, means, own, results = [], [], [], []
    for side in (a, b):
        rows = [side.get(key) for key in keys]
        mask = np.array([bool(row and chosen(row)) for row in rows], np.bool_)
        r = np.array([row.r if row else 0.0 for row in rows]) * mask
        bill = np.array([row.model_r if row else 0.0 for row in rows])
        masks.append(mask)
        results.append(r)
        means.append(days.ratio(r - bill, mask))
        own.append(days.ratio(r - bill - shared * mask, mask))
    same_results, (one, two) = np.array_equal(*results), masks
    label, gain = "A minus B", peers.lead(one, two) - (own[1] - own[0])
    return {
        "a": level(f"A's {what}", means[0]),
        "b": level(f"B's {what}", means[1]),
        "a_minus_b": difference(label, gain)
        if np.array_equal(one, two) and not same_results
        else edge(label, gain, one, two),
        "side": difference("The choice of side and time", peers.side(one, two)),
    }


def _daily(a: Curve, b: Curve) -> dict[str, Line]:
    ours, theirs = a.daily_returns(), b.daily_returns()
    both = sorted(ours.keys() & theirs.keys())
    days, every = Days(np.array(both, np.int64)), np.ones(len(both), np.bool_)
    one, two = (days.mean(np.array([100 * of[d] for d in both]), every) for of in (ours, theirs))
    gain = difference("A minus B", one - two)
    return {"a": level("A", one), "b": level("B", two), "a_minus_b": gain} if both else {}
