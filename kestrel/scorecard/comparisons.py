"""The scorecard's questions, one function each. Every figure is net of the model's cost.

What judges the advisor or a rule holds under daily looks. Tables of all setups are for one look.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from kestrel.domain.market import Floats
from kestrel.domain.ruling import Outcome
from kestrel.domain.text import counted
from kestrel.domain.times import iso
from kestrel.scorecard.intervals import (
    EDGE,
    Estimate,
    Mask,
    Outlook,
    Statistic,
    grouped,
    mean_at_one_look,
)
from kestrel.scorecard.scored import ScoredResults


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


def compare(results: ScoredResults, cutoff: int | None = None) -> dict[str, Comparison]:
    """Every comparison, by name. `cutoff` is the first moment that the model cannot know of."""
    return {
        "advisor": _advisor(results),
        "knowledge_cutoff": _by_knowledge(results, cutoff),
        "vetoes": _vetoes(results),
        "switches": _switches(results),
        "flinches": _flinches(results),
        "by_risk_word": _risk_words(results),
        "exits": _exits(results),
        "relaxed_threshold": _relaxed(results),
        "words_or_confidence": _words_or_confidence(results),
        "lessons": _lessons(results),
        **{f"by_{what}": _by(results, what) for what in ("outcome", "playbook", "side", "symbol")},
    }


def comparisons_json(comparisons: Mapping[str, Comparison]) -> dict[str, Any]:
    return {
        name: {key: asdict(line.estimate) for key, line in comparison.lines.items()}
        for name, comparison in comparisons.items()
    }


def level(label: str, statistic: Statistic) -> Line:
    return Line(label, statistic.estimate())


def difference(label: str, statistic: Statistic) -> Line:
    return Line(label, statistic.estimate(), difference=True)


def edge(label: str, statistic: Statistic, one: Mask, other: Mask) -> Line:
    """The difference between two sets of picks."""
    same = bool(one.any() and (one == other).all())
    outlook = None if same else statistic.outlook(EDGE)
    return Line(label, statistic.estimate(), True, outlook, same)


def _advisor(results: ScoredResults) -> Comparison:
    lines = _picks(results, np.ones_like(results.taken))
    about = (
        "Of the same setups, what each would take. The scanner alone takes every score that meets "
        "the threshold. As far as picks lean to a side and time, they are judged against setups "
        "of the same, and that choice apart, with each week as one piece of evidence. "
    )
    if "model" in lines:
        about += "The model's picks carry the cost of all its rulings, refusals included."
    elif results["answered"].any():
        about += "No model was asked: the rubric, applied in code, was the advisor."
    return Comparison("Does the advisor pick better setups?", about, lines)


def _picks(results: ScoredResults, period: Mask) -> dict[str, Line]:
    """Compare the mean R of each one's picks, so that merely refusing more earns nothing."""
    days, r, by_model = results.days, results.r, results["model"]
    asked = period & results["answered"] & (by_model if by_model.any() else True)
    scanners, rubrics = asked & results["scanner_takes"], asked & results["rubric_takes"]
    peers = results.peers(asked)
    lines = {
        "scanner": level("The scanner alone would take", days.mean(r, scanners)),
        "rubric": level("The rubric takes", days.mean(r, rubrics)),
    }

    def gain(label: str, one: Mask, other: Mask, bill: Floats | float = 0.0) -> Line:
        return edge(label, peers.lead(one, other, bill), one, other)

    gains = {"rubric_minus_scanner": gain("Rubric minus scanner", rubrics, scanners)}
    taken, bill = asked & results.taken, results["model_r"] * period
    if by_model.any():
        lines["model"] = level("The model takes", days.ratio(r * taken - bill, taken))
        gains["model_minus_scanner"] = gain("Model minus scanner", taken, scanners, bill)
        gains["model_minus_rubric"] = gain("Model minus rubric", taken, rubrics, bill)
    side = peers.side(taken, scanners)
    return lines | gains | {"side": difference("Its choice of side and time", side)}


def _by_knowledge(results: ScoredResults, cutoff: int | None) -> Comparison:
    title = "Could the model have read about it?"
    if cutoff is None or not results["model"].any():
        return Comparison(title, "", {})
    known = results["time"] < cutoff
    lines = {}
    for when, words, period in (("before", "Up to", known), ("after", "After", ~known)):
        picks = _picks(results, period)
        for key in ("model", "model_minus_scanner", "model_minus_rubric", "side"):
            label = f"{words} the cutoff: {picks[key].label.lower()}"
            lines[f"{when}_{key}"] = replace(picks[key], label=label)
    about = (
        f"Its training data ends on {iso(cutoff - 1)[:10]}. Up to then it may remember what "
        "happened, so only the later results show judgement."
    )
    return Comparison(title, about, lines)


def _vetoes(results: ScoredResults) -> Comparison:
    vetoed, taken = results.vetoed, results.taken
    total = float((-results.r - results["model_r"])[vetoed].sum())
    skill = results.peers(taken | vetoed, results.net).lead(taken, vetoed)
    return Comparison(
        "What did vetoes save or cost?",
        f"Together they {'saved' if total >= 0 else 'cost'} {abs(total):.1f} R. Where the scanner "
        "loses, any refusal saves something, so the second line is the test of skill.",
        {
            "saved": level("Saved by each veto", results.mean_saved(vetoed)),
            "taken_minus_vetoed": difference("Taken minus vetoed", skill),
        },
    )


def _switches(results: ScoredResults) -> Comparison:
    rows, target = results.rows, np.full(len(results.rows), np.nan)
    wanted = {n: (row.time, row.switch_to) for n, row in enumerate(rows) if row.switch_to}
    times = {time for time, _ in wanted.values()}
    contenders = {(r.time, r.symbol): r.r for r in rows if r.time in times and r.contender}
    target[list(wanted)] = [contenders.get(key, np.nan) for key in wanted.values()]
    mean, paired = results.days.mean, ~np.isnan(target)
    original = mean(results.r, paired)
    switched = mean(target - results["model_r"], paired)
    return Comparison(
        "Did a switch beat its original?",
        "Each SWITCH, against the setup that it pointed to, whether or not that was then traded.",
        {
            "original": level("The setup that was dropped", original),
            "target": level("The setup that was preferred", switched),
            "target_minus_original": difference("Preferred minus dropped", switched - original),
        },
    )


def _flinches(results: ScoredResults) -> Comparison:
    flinched, flinch_r, scale = results["flinched"], results["flinch_r"], results["position_scale"]
    doubtful, clean = results.mean_net(flinched), results.mean_net(results.taken & ~flinched)
    stop = results.days.exit_gain(flinch_r - results.r, flinched)
    both = results.days.exit_gain(flinch_r * scale - results.r, flinched)
    shaken_out = ((flinch_r < 0) & (results.r > 0)).sum()
    return Comparison(
        "Was a doubtful yes a worse one? (F-072)",
        "The first three lines keep the scanner's stop, to test the words alone. The last two are "
        f"what the flinch then changed. Winners that its tighter stop made losers: {shaken_out}."
        f"{_untraded(results)}",
        {
            "clean": level("Clean approvals", clean),
            "flinched": level("Approvals with risk words", doubtful),
            "clean_minus_flinched": difference("Clean minus doubtful", clean - doubtful),
            "tighter_stop": difference("Gained by the tighter stop", stop),
            "stop_and_size": difference("Gained by the stop and the smaller size", both),
        },
    )


def _untraded(results: ScoredResults) -> str:
    outcomes = results["outcome"][results.taken].tolist()
    traded = outcomes.count(Outcome.APPROVED)
    if traded == len(outcomes):
        return ""
    return (
        f" Of the {counted(len(outcomes), 'approval')} with a result, {traded:,} were traded. A "
        f"limit or a failed order then stopped the other {len(outcomes) - traded:,}, which count "
        "here all the same."
    )


def _risk_words(results: ScoredResults) -> Comparison:
    """One pair of lines for each risk word, the most used first."""
    uses = defaultdict[str, Mask](lambda: np.zeros_like(results.taken))
    plain, lines = results.taken.copy(), {}
    for place in np.flatnonzero(results.taken).tolist():
        for word in results.rows[place].risk_words:
            uses[word][place], plain[place] = True, False
    clean = results.mean_net(plain)
    for word in sorted(uses, key=lambda word: (-uses[word].sum(), word)):
        worded = results.mean_net(uses[word])
        lines[word] = level(word, worded)
        lines[f"{word}_minus_clean"] = difference(f"{word} minus no risk word", worded - clean)
    return Comparison(
        "Which risk words earn their place?",
        "Approvals whose reason held the word, with the scanner's stop. A word earns its place "
        "where they did worse than approvals with no risk word. One approval can hold several.",
        lines,
    )


def _exits(results: ScoredResults) -> Comparison:
    title, mean, r = "What did the exit rules change?", results.days.mean, results.r
    managed = results["managed_r"]
    if not (on := ~np.isnan(managed)).any():
        return Comparison(title, "", {})
    taken, gain = on & results.taken, managed - r
    on_approvals, on_all = (results.days.exit_gain(gain, rows) for rows in (taken, on))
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


def _relaxed(results: ScoredResults) -> Comparison:
    let_in = results["relaxed"]
    relaxed, others = results.mean_net(let_in), results.mean_net(results.taken & ~let_in)
    return Comparison(
        "What did the relaxed threshold let in? (F-229/F-230)",
        "Approvals that the base threshold would have refused, against the other approvals.",
        {
            "relaxed": level("Let in only by relaxing", relaxed),
            "others": level("Met the base threshold", others),
            "relaxed_minus_others": difference("Relaxed minus the others", relaxed - others),
        },
    )


def _words_or_confidence(results: ScoredResults) -> Comparison:
    doubts = np.array([len(row.risk_words) for row in results.rows], np.float64)
    words, confidence = (
        results.days.correlation(sign, results.net, results["proceed"])
        for sign in (-doubts, results["confidence"])
    )
    about = "How each went with the result, over every PROCEED: 1 is perfectly, 0 not at all."
    if not results["model"].any():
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


def _lessons(results: ScoredResults) -> Comparison:
    had, used = results["had_lessons"], results["relied_on_lesson"]
    taken, vetoed = results.taken, results.vetoed & results["model"]
    relied, others = results.mean_net(taken & used), results.mean_net(taken & ~used)
    saved, other_vetoes = results.mean_saved(vetoed & used), results.mean_saved(vetoed & ~used)
    lines = {
        "relied": level("Relied on a lesson", relied),
        "not_relied": level("Had lessons, relied on none", results.mean_net(taken & had & ~used)),
        "none": level("Had no lesson", results.mean_net(taken & ~had)),
        "relied_minus_others": difference("Relied minus all the others", relied - others),
        "vetoes_relied": level("Saved by a veto that relied on one", saved),
        "vetoes_relied_minus_others": difference(
            "Those minus the model's other vetoes", saved - other_vetoes
        ),
    }
    return Comparison(
        "Did lessons help?",
        "Approvals, then vetoes, by what the model said of the lessons in its brief. Those with "
        "none mostly came earlier, so the fair test is a second replay with --no-lessons.",
        lines if had.any() else {},
    )


def _by(results: ScoredResults, what: str) -> Comparison:
    names, groups = grouped(results[what].tolist())
    lines = {}
    for group, name in enumerate(names):
        rows = np.flatnonzero(groups == group)
        mean = mean_at_one_look(results.days.day[rows], results.net[rows])
        lines[name] = Line(name.replace("_", " "), mean)
    return Comparison(
        f"By {what}", "Every setup, traded or not. These intervals are for one look.", lines
    )
