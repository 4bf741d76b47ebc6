"""The scorecard's questions, one function each. Every figure is net of the model's cost."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kestrel.domain.ruling import Outcome
from kestrel.learning.bootstrap import Draws, Estimate
from kestrel.learning.cases import Case, Cases


@dataclass(frozen=True, slots=True)
class Line:
    label: str
    estimate: Estimate
    difference: bool = False


@dataclass(frozen=True, slots=True)
class Comparison:
    title: str
    about: str
    lines: dict[str, Line]
    unit: str = "Mean R"


def compare(cases: Cases) -> dict[str, Comparison]:
    return {
        "advisor": _advisor(cases),
        "vetoes": _vetoes(cases),
        "switches": _switches(cases),
        "flinches": _flinches(cases),
        "relaxed_threshold": _relaxed(cases),
        "words_or_confidence": _words_or_confidence(cases),
        "lessons": _lessons(cases),
        "by_outcome": _grouped(cases, "outcome", lambda case: case.outcome.value),
        "by_playbook": _grouped(cases, "playbook", lambda case: case.playbook),
        "by_side": _grouped(cases, "side", lambda case: case.side),
        "by_symbol": _grouped(cases, "symbol", lambda case: case.symbol),
    }


def level(label: str, draws: Draws) -> Line:
    return Line(label, draws.estimate())


def difference(label: str, draws: Draws) -> Line:
    return Line(label, draws.estimate(), difference=True)


def _advisor(cases: Cases) -> Comparison:
    """Picks are compared with picks. Merely refusing more of a losing scanner earns nothing."""
    bootstrap, r = cases.bootstrap, cases.column(lambda case: case.r)
    by_model = cases.where(lambda case: case.model is not None)
    asked = cases.where(lambda case: case.answered) & (by_model if by_model.any() else True)
    scanner = bootstrap.mean(r, asked & cases.where(lambda case: case.scanner_takes))
    rubric = bootstrap.mean(r, asked & cases.where(lambda case: case.rubric_takes))
    lines = {
        "scanner": level("The scanner alone would take", scanner),
        "rubric": level("The rubric takes", rubric),
    }
    gains = {"rubric_minus_scanner": difference("Rubric minus scanner", rubric - scanner)}
    about = (
        "Of the same setups, what each would take. The scanner alone takes every score that meets "
        "the threshold. "
    )
    if by_model.any():
        taken = asked & cases.where(lambda case: case.taken)
        bill = cases.column(lambda case: case.model_r)
        model = bootstrap.ratio(np.where(taken, r, 0.0) - bill, taken)
        lines["model"] = level("The model takes", model)
        gains["model_minus_scanner"] = difference("Model minus scanner", model - scanner)
        gains["model_minus_rubric"] = difference("Model minus rubric", model - rubric)
        about += "The model's picks carry the cost of all its rulings, refusals included."
    elif asked.any():
        about += "No model was asked: the rubric, applied in code, was the advisor."
    return Comparison("Does the advisor pick better setups?", about, lines | gains)


def _vetoes(cases: Cases) -> Comparison:
    mean, vetoed = cases.bootstrap.mean, cases.where(lambda case: case.outcome is Outcome.VETOED)
    saved = cases.column(lambda case: -case.r - case.model_r)
    taken = mean(cases.net, cases.where(lambda case: case.taken))
    total = float(saved[vetoed].sum())
    return Comparison(
        "What did vetoes save or cost?",
        f"Together they {'saved' if total >= 0 else 'cost'} {abs(total):.1f} R. Where the scanner "
        "loses, any refusal saves something, so the second line is the test of skill.",
        {
            "saved": level("Saved by each veto", mean(saved, vetoed)),
            "taken_minus_vetoed": difference("Taken minus vetoed", taken - mean(cases.net, vetoed)),
        },
    )


def _switches(cases: Cases) -> Comparison:
    contenders = {(case.time, case.symbol): case.r for case in cases.rows if case.contender}
    target = cases.column(lambda case: contenders.get((case.time, case.switch_to or ""), np.nan))
    mean, paired = cases.bootstrap.mean, ~np.isnan(target)
    original = mean(cases.column(lambda case: case.r), paired)
    switched = mean(target - cases.column(lambda case: case.model_r), paired)
    return Comparison(
        "Did a switch beat its original?",
        "Each SWITCH, against the setup that it pointed to, whether or not that was then traded.",
        {
            "original": level("The setup that was dropped", original),
            "target": level("The setup that was preferred", switched),
            "target_minus_original": difference("Preferred minus dropped", switched - original),
        },
    )


def _flinches(cases: Cases) -> Comparison:
    mean, flinched = cases.bootstrap.mean, cases.where(lambda case: case.flinched)
    doubtful = mean(cases.net, flinched)
    clean = mean(cases.net, cases.where(lambda case: case.taken and not case.flinched))
    stop = mean(cases.column(lambda case: case.flinch_r - case.r), flinched)
    both = mean(cases.column(lambda case: case.flinch_r * case.position_scale - case.r), flinched)
    shaken_out = sum(case.flinch_r < 0 < case.r for case in cases.rows)
    return Comparison(
        "Was a doubtful yes a worse one? (F-072)",
        "The first three lines keep the scanner's stop, to test the words alone. The last two are "
        f"what the flinch then changed. Winners that its tighter stop made losers: {shaken_out}.",
        {
            "clean": level("Clean approvals", clean),
            "flinched": level("Approvals with risk words", doubtful),
            "clean_minus_flinched": difference("Clean minus doubtful", clean - doubtful),
            "tighter_stop": difference("Gained by the tighter stop", stop),
            "stop_and_size": difference("Gained by the stop and the smaller size", both),
        },
    )


def _relaxed(cases: Cases) -> Comparison:
    mean = cases.bootstrap.mean
    relaxed = mean(cases.net, cases.where(lambda case: case.relaxed))
    others = mean(cases.net, cases.where(lambda case: case.taken and not case.relaxed))
    return Comparison(
        "What did the relaxed threshold let in? (F-229/F-230)",
        "Approvals that the base threshold would have refused, against the other approvals.",
        {
            "relaxed": level("Let in only by relaxing", relaxed),
            "others": level("Met the base threshold", others),
            "relaxed_minus_others": difference("Relaxed minus the others", relaxed - others),
        },
    )


def _words_or_confidence(cases: Cases) -> Comparison:
    correlation, yes = cases.bootstrap.correlation, cases.where(lambda case: case.proceed)
    words = correlation(cases.column(lambda case: -case.risk_words), cases.net, yes)
    confidence = correlation(cases.column(lambda case: case.confidence), cases.net, yes)
    about = "How each went with the result, over every PROCEED: 1 is perfectly, 0 not at all."
    if all(case.model is None for case in cases.rows):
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


def _lessons(cases: Cases) -> Comparison:
    def picks(holds: Callable[[Case], bool]) -> Draws:
        return cases.bootstrap.mean(cases.net, cases.where(lambda case: case.taken and holds(case)))

    relied = picks(lambda case: case.relied_on_lesson)
    ignored = picks(lambda case: case.had_lessons and not case.relied_on_lesson)
    lines = {
        "relied": level("Relied on a lesson", relied),
        "not_relied": level("Had lessons, relied on none", ignored),
        "none": level("Had no lesson", picks(lambda case: not case.had_lessons)),
        "relied_minus_others": difference(
            "Relied minus all the others", relied - picks(lambda case: not case.relied_on_lesson)
        ),
    }
    return Comparison(
        "Did lessons help?",
        "Approvals, by what the model said of the lessons in its brief. Those with none mostly "
        "came earlier, so the fair test is a second replay with --no-lessons.",
        lines if any(case.had_lessons for case in cases.rows) else {},
    )


def _grouped(cases: Cases, what: str, name_of: Callable[[Case], str]) -> Comparison:
    names = np.array([name_of(case) for case in cases.rows])
    lines = {
        name: level(name.replace("_", " "), cases.bootstrap.mean(cases.net, names == name))
        for name in sorted(set(names.tolist()))
    }
    return Comparison(f"By {what}", "Every setup, traded or not.", lines)
