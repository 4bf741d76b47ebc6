"""Turns several samples into one ruling, or into the cause of having none.

An invalid sample is None here, and casts no vote. Where samples differ, the less favourable wins.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import median_low
from typing import TypeVar

from kestrel.domain.ruling import Action, Cause, Dispersion, Ruling, clamp_delta
from kestrel.rules.readings import combined
from kestrel.rules.rubric import INSUFFICIENT, Reading

MIN_VALID = 0.7
_ESCALATING_LEAD = 0.6
_MAX_INSUFFICIENT = 0.2

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Vote:
    ruling: Ruling | None = None
    cause: Cause | None = None
    agreement: float | None = None
    dispersion: Dispersion | None = None


def first_draw(samples: int) -> int:
    """80% of the samples, rounded up."""
    return -(-samples * 4 // 5)


def settled(samples: Sequence[Ruling | None]) -> bool:
    """Whether the first draw is all valid, unanimous and free of `insufficient`."""
    valid = [sample for sample in samples if sample is not None]
    if len(valid) < len(samples) or any(map(_lacks_facts, valid)):
        return False
    return len({_answer(s) if s.action is Action.PROCEED else _choice(s) for s in valid}) == 1


def count_votes(
    samples: Sequence[Ruling | None],
    readings: Mapping[str, Reading],
    doubts: Callable[[str], int],
    *,
    quorum: float,
    reading_quorum: float,
    alarm: Cause | None = None,
) -> Vote:
    """`doubts` counts a reason's risk words. An `alarm` escalates a PROCEED."""
    valid = [sample for sample in samples if sample is not None]
    if len(valid) / len(samples) < MIN_VALID:
        return Vote(cause=Cause.INVALID, dispersion=_dispersion(valid, readings) if valid else None)
    leader = _commonest([_choice(sample) for sample in valid])
    agreeing = [sample for sample in valid if _choice(sample) == leader]
    share, dispersion = len(agreeing) / len(valid), _dispersion(valid, readings)
    cause: Cause | None = None
    if agreeing[0].action is Action.PROCEED and share >= min(quorum, _ESCALATING_LEAD):
        if alarm:
            cause = alarm
        elif share < quorum:
            cause = Cause.NARROW_LEAD
        elif sum(map(_lacks_facts, valid)) / len(valid) > _MAX_INSUFFICIENT:
            cause = Cause.INSUFFICIENT
        elif any(_modal([s.readings[name] for s in valid]) < reading_quorum for name in readings):
            cause = Cause.SPLIT_READING
    elif share < quorum:
        cause = Cause.SPLIT_RULING
    ruling = None if cause is Cause.SPLIT_RULING else _merge(agreeing, readings, doubts)
    return Vote(ruling, cause, round(share, 4), dispersion)


def held_to_rubric(
    ruling: Ruling, readings: Mapping[str, Reading], taken: Mapping[str, str]
) -> Ruling:
    """The ruling with code's `taken` readings added, and its delta capped by their points."""
    values = combined(readings, ruling.readings, taken)
    if not values:
        return ruling
    points = clamp_delta(sum(readings[name].points(value) for name, value in values.items()))
    return replace(ruling, readings=values, score_delta=min(ruling.score_delta, points))


def _merge(
    agreeing: Sequence[Ruling], readings: Mapping[str, Reading], doubts: Callable[[str], int]
) -> Ruling:
    values = {
        name: _worse_median([s.readings[name] for s in agreeing], reading.names.index)
        for name, reading in readings.items()
    }
    return replace(
        _worse_median(agreeing, lambda sample: doubts(sample.reason)),
        score_delta=median_low(sample.score_delta for sample in agreeing),
        confidence=median_low(sample.confidence for sample in agreeing),
        readings=values,
        lessons=tuple(map(_commonest, zip(*(s.lessons for s in agreeing), strict=True))),
    )


def _commonest(items: Sequence[T]) -> T:
    """Ties go by sample index."""
    return Counter(items).most_common(1)[0][0]


def _worse_median(items: Sequence[T], badness: Callable[[T], float]) -> T:
    """The sort is stable, so ties go by sample index."""
    return sorted(items, key=badness)[len(items) // 2]


def _dispersion(valid: Sequence[Ruling], readings: Mapping[str, Reading]) -> Dispersion:
    labels = zip(*(sample.lessons for sample in valid), strict=True)
    agreement = {
        **{f"readings.{n}": _modal([sample.readings[n] for sample in valid]) for n in readings},
        **{f"lessons.{n}": _modal(given) for n, given in enumerate(labels, 1)},
        "ruling": _modal([_choice(sample) for sample in valid]),
        "score_delta": _modal([sample.score_delta for sample in valid]),
        "confidence": _modal([sample.confidence for sample in valid]),
    }
    answers = [_answer(sample) for sample in valid]
    differing = [one != other for one, other in combinations(answers, 2)]
    return Dispersion(
        {name: round(share, 4) for name, share in agreement.items()},
        len(set(answers)),
        round(sum(differing) / max(len(differing), 1), 4),
    )


def _modal(values: Sequence[Hashable]) -> float:
    return max(Counter(values).values()) / len(values)


def _choice(sample: Ruling) -> Hashable:
    return sample.action, sample.switch_to


def _answer(sample: Ruling) -> Hashable:
    return _choice(sample), tuple(sample.readings.items())


def _lacks_facts(sample: Ruling) -> bool:
    return INSUFFICIENT in sample.readings.values()
