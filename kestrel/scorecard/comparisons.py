"""The scorecard's questions, one function each. Every figure is net of the model's cost.

What judges the advisor or a rule holds under daily looks. Tables of all setups are for one look.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kestrel.domain.ruling import Outcome
from kestrel.domain.text import counted
from kestrel.domain.times import iso
from kestrel.scorecard.intervals import Draws, Estimate, Mask
from kestrel.scorecard.scored import ScoredResult, ScoredResults
from kestrel.scorecard.sequence import Outlook, Statistic

EDGE = 0.1
"""In R: the edge for which the scorecard says how long it takes to see."""


@dataclass(frozen=True, slots=True)
class Line:
    label: str
    estimate: Estimate
    difference: bool = False
    outlook: Outlook | None = None
    same_picks: bool = False
    """Both sides took the same setups, so only a cost can tell them apart."""


@dataclass(frozen=True, slots=True)
class Comparison:
    title: str
    about: str
    lines: dict[str, Line]
    unit: str = "Mean R"


def compare(scored_results: ScoredResults, cutoff: int | None = None) -> dict[str, Comparison]:
    """`cutoff` is the first moment that the model cannot have read about."""
    return {
        "advisor": _advisor(scored_results),
        "knowledge_cutoff": _by_knowledge(scored_results, cutoff),
        "vetoes": _vetoes(scored_results),
        "switches": _switches(scored_results),
        "flinches": _flinches(scored_results),
        "by_risk_word": _risk_words(scored_results),
        "exits": _exits(scored_results),
        "relaxed_threshold": _relaxed(scored_results),
        "words_or_confidence": _words_or_confidence(scored_results),
        "lessons": _lessons(scored_results),
        "by_outcome": _grouped(scored_results, "outcome", lambda scored: scored.outcome.value),
        "by_playbook": _grouped(scored_results, "playbook", lambda scored: scored.playbook),
        "by_side": _grouped(scored_results, "side", lambda scored: scored.side),
        "by_symbol": _grouped(scored_results, "symbol", lambda scored: scored.symbol),
    }


def level(label: str, statistic: Statistic | Draws) -> Line:
    return Line(label, statistic.estimate())


def difference(label: str, statistic: Statistic) -> Line:
    return Line(label, statistic.estimate(), difference=True)


def edge(label: str, statistic: Statistic, one: Mask, other: Mask) -> Line:
    """The difference between two sets of picks."""
    same = bool(one.any() and (one == other).all())
    outlook = None if same else statistic.outlook(EDGE)
    return Line(label, statistic.estimate(), True, outlook, same)


def _advisor(scored_results: ScoredResults) -> Comparison:
    lines = _picks(scored_results, scored_results.where(lambda scored: True))
    about = (
        "Of the same setups, what each would take. The scanner alone takes every score that meets "
        "the threshold. "
    )
    if "model" in lines:
        about += "The model's picks carry the cost of all its rulings, refusals included."
    elif any(scored.answered for scored in scored_results.rows):
        about += "No model was asked: the rubric, applied in code, was the advisor."
    return Comparison("Does the advisor pick better setups?", about, lines)


def _picks(scored_results: ScoredResults, period: Mask) -> dict[str, Line]:
    """Picks are compared with picks. Merely refusing more of a losing scanner earns nothing."""
    days, r, where = scored_results.days, scored_results.r, scored_results.where
    by_model = where(lambda scored: scored.model is not None)
    asked = period & where(lambda scored: scored.answered) & (by_model if by_model.any() else True)
    scanners = asked & where(lambda scored: scored.scanner_takes)
    rubrics = asked & where(lambda scored: scored.rubric_takes)
    scanner, rubric = days.mean(r, scanners), days.mean(r, rubrics)
    lines = {
        "scanner": level("The scanner alone would take", scanner),
        "rubric": level("The rubric takes", rubric),
    }
    gains = {
        "rubric_minus_scanner": edge("Rubric minus scanner", rubric - scanner, rubrics, scanners)
    }
    if by_model.any():
        taken = asked & where(lambda scored: scored.taken)
        bill = scored_results.column(lambda scored: scored.model_r) * period
        model = days.ratio(np.where(taken, r, 0.0) - bill, taken)
        lines["model"] = level("The model takes", model)
        gains["model_minus_scanner"] = edge("Model minus scanner", model - scanner, taken, scanners)
        gains["model_minus_rubric"] = edge("Model minus rubric", model - rubric, taken, rubrics)
    return lines | gains


def _by_knowledge(scored_results: ScoredResults, cutoff: int | None) -> Comparison:
    title = "Could the model have read about it?"
    if cutoff is None or all(scored.model is None for scored in scored_results.rows):
        return Comparison(title, "", {})
    known = scored_results.where(lambda scored: scored.time < cutoff)
    lines = {}
    for when, words, period in (("before", "Up to", known), ("after", "After", ~known)):
        picks = _picks(scored_results, period)
        for key in ("model", "model_minus_scanner", "model_minus_rubric"):
            label = f"{words} the cutoff: {picks[key].label.lower()}"
            lines[f"{when}_{key}"] = replace(picks[key], label=label)
    about = (
        f"Its training data ends on {iso(cutoff - 1)[:10]}. Up to then it may remember what "
        "happened, so only the later results show judgement."
    )
    return Comparison(title, about, lines)


def _vetoes(scored_results: ScoredResults) -> Comparison:
    mean, vetoed = (
        scored_results.days.mean,
        scored_results.where(lambda scored: scored.outcome is Outcome.VETOED),
    )
    saved = scored_results.column(lambda scored: -scored.r - scored.model_r)
    taken = mean(scored_results.net, scored_results.where(lambda scored: scored.taken))
    total = float(saved[vetoed].sum())
    return Comparison(
        "What did vetoes save or cost?",
        f"Together they {'saved' if total >= 0 else 'cost'} {abs(total):.1f} R. Where the scanner "
        "loses, any refusal saves something, so the second line is the test of skill.",
        {
            "saved": level("Saved by each veto", mean(saved, vetoed)),
            "taken_minus_vetoed": difference(
                "Taken minus vetoed", taken - mean(scored_results.net, vetoed)
            ),
        },
    )


def _switches(scored_results: ScoredResults) -> Comparison:
    contenders = {
        (scored.time, scored.symbol): scored.r for scored in scored_results.rows if scored.contender
    }
    target = scored_results.column(
        lambda scored: contenders.get((scored.time, scored.switch_to or ""), np.nan)
    )
    mean, paired = scored_results.days.mean, ~np.isnan(target)
    original = mean(scored_results.r, paired)
    switched = mean(target - scored_results.column(lambda scored: scored.model_r), paired)
    return Comparison(
        "Did a switch beat its original?",
        "Each SWITCH, against the setup that it pointed to, whether or not that was then traded.",
        {
            "original": level("The setup that was dropped", original),
            "target": level("The setup that was preferred", switched),
            "target_minus_original": difference("Preferred minus dropped", switched - original),
        },
    )


def _flinches(scored_results: ScoredResults) -> Comparison:
    mean, flinched = (
        scored_results.days.mean,
        scored_results.where(lambda scored: scored.flinched),
    )
    doubtful = mean(scored_results.net, flinched)
    clean = mean(
        scored_results.net,
        scored_results.where(lambda scored: scored.taken and not scored.flinched),
    )
    gain = scored_results.days.exit_gain
    stop = gain(scored_results.column(lambda scored: scored.flinch_r - scored.r), flinched)
    both = gain(
        scored_results.column(lambda scored: scored.flinch_r * scored.position_scale - scored.r),
        flinched,
    )
    shaken_out = sum(scored.flinch_r < 0 < scored.r for scored in scored_results.rows)
    return Comparison(
        "Was a doubtful yes a worse one? (F-072)",
        "The first three lines keep the scanner's stop, to test the words alone. The last two are "
        f"what the flinch then changed. Winners that its tighter stop made losers: {shaken_out}."
        f"{_untraded(scored_results)}",
        {
            "clean": level("Clean approvals", clean),
            "flinched": level("Approvals with risk words", doubtful),
            "clean_minus_flinched": difference("Clean minus doubtful", clean - doubtful),
            "tighter_stop": difference("Gained by the tighter stop", stop),
            "stop_and_size": difference("Gained by the stop and the smaller size", both),
        },
    )


def _untraded(scored_results: ScoredResults) -> str:
    outcomes = [scored.outcome for scored in scored_results.rows if scored.taken]
    traded = outcomes.count(Outcome.APPROVED)
    if traded == len(outcomes):
        return ""
    return (
        f" Of the {counted(len(outcomes), 'approval')} with a result, {traded:,} were traded. A "
        f"limit or a failed order then stopped the other {len(outcomes) - traded:,}, which count "
        "here all the same."
    )


def _risk_words(scored_results: ScoredResults) -> Comparison:
    """The commonest first."""
    mean, net = scored_results.days.mean, scored_results.net
    words = [scored.risk_words if scored.taken else () for scored in scored_results.rows]
    uses = Counter(word for found in words for word in found)
    clean = mean(net, scored_results.where(lambda scored: scored.taken and not scored.risk_words))
    lines = {}
    for word in sorted(uses, key=lambda word: (-uses[word], word)):
        worded = mean(net, np.array([word in found for found in words]))
        lines[word] = level(word, worded)
        lines[f"{word}_minus_clean"] = difference(f"{word} minus no risk word", worded - clean)
    return Comparison(
        "Which risk words earn their place?",
        "Approvals whose reason held the word, with the scanner's stop. A word earns its place "
        "where they did worse than approvals with no risk word. One approval can hold several.",
        lines,
    )


def _exits(scored_results: ScoredResults) -> Comparison:
    title, mean, r = "What did the exit rules change?", scored_results.days.mean, scored_results.r
    on = scored_results.where(lambda scored: scored.managed_r is not None)
    if not on.any():
        return Comparison(title, "", {})
    managed = scored_results.column(lambda scored: scored.managed_r or 0.0)
    taken, gain = on & scored_results.where(lambda scored: scored.taken), managed - r
    on_approvals, on_all = (scored_results.days.exit_gain(gain, rows) for rows in (taken, on))
    return Comparison(
        title,
        "Each setup, with and without rules/exits.yaml. Of the approvals, they improved "
        f"{(gain[taken] > 0).sum():,} and worsened {(gain[taken] < 0).sum():,}.",
        {
            "plain": level("Approvals, without the exit rules", mean(r, taken)),
            "managed": level("Approvals, with them", mean(managed, taken)),
            "managed_minus_plain": difference("Gained by them on approvals", on_approvals),
            "on_every_setup": difference("Gained by them on every setup", on_all),
        },
    )


def _relaxed(scored_results: ScoredResults) -> Comparison:
    mean = scored_results.days.mean
    relaxed = mean(scored_results.net, scored_results.where(lambda scored: scored.relaxed))
    others = mean(
        scored_results.net, scored_results.where(lambda scored: scored.taken and not scored.relaxed)
    )
    return Comparison(
        "What did the relaxed threshold let in? (F-229/F-230)",
        "Approvals that the base threshold would have refused, against the other approvals.",
        {
            "relaxed": level("Let in only by relaxing", relaxed),
            "others": level("Met the base threshold", others),
            "relaxed_minus_others": difference("Relaxed minus the others", relaxed - others),
        },
    )


def _words_or_confidence(scored_results: ScoredResults) -> Comparison:
    correlation, yes = (
        scored_results.days.correlation,
        scored_results.where(lambda scored: scored.proceed),
    )
    words = correlation(
        scored_results.column(lambda scored: -len(scored.risk_words)), scored_results.net, yes
    )
    confidence = correlation(
        scored_results.column(lambda scored: scored.confidence), scored_results.net, yes
    )
    about = "How each went with the result, over every PROCEED: 1 is perfectly, 0 not at all."
    if all(scored.model is None for scored in scored_results.rows):
        about += " The rubric takes both from the same readings, so this is a test for a model."
    return Comparison(
        "Which foretold more: words or stated confidence?",
        about,
        {
            "words": level("Fewer risk words", words),
            "confidence": level("Higher confidence", confidence),
            "words_minus_confidence": difference("Words minus confidence", words - confidence),
        },
        unit="Correlation",
    )


def _lessons(scored_results: ScoredResults) -> Comparison:
    def picks(holds: Callable[[ScoredResult], bool]) -> Statistic:
        return scored_results.days.mean(
            scored_results.net, scored_results.where(lambda scored: scored.taken and holds(scored))
        )

    relied = picks(lambda scored: scored.relied_on_lesson)
    ignored = picks(lambda scored: scored.had_lessons and not scored.relied_on_lesson)

    def saved(relying: bool) -> Statistic:
        vetoed = scored_results.where(
            lambda scored: (
                scored.outcome is Outcome.VETOED
                and scored.model is not None
                and scored.relied_on_lesson is relying
            )
        )
        gain = scored_results.column(lambda scored: -scored.r - scored.model_r)
        return scored_results.days.mean(gain, vetoed)

    lines = {
        "relied": level("Relied on a lesson", relied),
        "not_relied": level("Had lessons, relied on none", ignored),
        "none": level("Had no lesson", picks(lambda scored: not scored.had_lessons)),
        "relied_minus_others": difference(
            "Relied minus all the others",
            relied - picks(lambda scored: not scored.relied_on_lesson),
        ),
        "vetoes_relied": level("Saved by a veto that relied on one", saved(True)),
        "vetoes_relied_minus_others": difference(
            "Those minus the model's other vetoes", saved(True) - saved(False)
        ),
    }
    return Comparison(
        "Did lessons help?",
        "Approvals, then vetoes, by what the model said of the lessons in its brief. Those with "
        "none mostly came earlier, so the fair test is a second replay with --no-lessons.",
        lines if any(scored.had_lessons for scored in scored_results.rows) else {},
    )


def _grouped(
    scored_results: ScoredResults, what: str, name_of: Callable[[ScoredResult], str]
) -> Comparison:
    names = np.array([name_of(scored) for scored in scored_results.rows])
    lines = {
        name: level(
            name.replace("_", " "), scored_results.bootstrap.mean(scored_results.net, names == name)
        )
        for name in sorted(set(names.tolist()))
    }
    return Comparison(
        f"By {what}", "Every setup, traded or not. These intervals are for one look.", lines
    )
