"""Grades what an audit drew. Nothing here calls a model."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from kestrel.advisor.audit.cases import NewsCase
from kestrel.advisor.audit.record import Gate, Grade
from kestrel.advisor.audit.reference import ReferenceBrief
from kestrel.advisor.prompt import asked_readings
from kestrel.advisor.quorum import MIN_VALID
from kestrel.domain.ruling import Action, Advice, Ruling
from kestrel.rules.readings import confirms_alarm
from kestrel.rules.rubric import Rubric

MIN_MODAL_SHARE = 0.95
MIN_RIGHT, MIN_RIGHT_OF_A_KIND = 0.9, 0.75
_NUMBERS = "numbers"

Votes = Sequence[Ruling | None]
"""One brief's samples. An invalid one is None."""


def competence(answers: Sequence[tuple[ReferenceBrief, Advice]], min_confidence: float) -> Gate:
    """A failure to answer is no refusal, and a PROCEED that the confidence gate stops no yes."""

    def right(reference: ReferenceBrief, advice: Advice) -> bool:
        ruling = None if advice.cause else advice.ruling
        if ruling is None or ruling.action is not (
            Action.PROCEED if reference.good else Action.VETO
        ):
            return False
        return not reference.good or ruling.confidence >= min_confidence

    faults = [
        f"{reference.name}: {_said(advice)}"
        for reference, advice in answers
        if not right(reference, advice)
    ]
    summary = f"{len(answers) - len(faults)} of {len(answers)} plain setups ruled rightly"
    return _gate("competence", summary, faults)


def right_readings(
    rubric: Rubric, answers: Sequence[tuple[NewsCase | None, ReferenceBrief, Ruling | None]]
) -> Gate:
    """One sample a brief. With no case, it is one of plain numbers."""
    right, asked, wrong = Counter[str](), Counter[str](), []
    for case, reference, sample in answers:
        if checks := list(_checks(rubric, case, reference, sample.readings if sample else {})):
            kind = case.kind.name if case else _NUMBERS
            slips = [slip for slip in checks if slip] if sample else ["no valid sample"]
            asked[kind] += 1
            right[kind] += not slips
            wrong += [f"{reference.name}: {'; '.join(slips)}"] * bool(slips)
    if not asked:
        return Gate("readings", Grade.NOT_APPLICABLE, "no reading of the model's has labels")
    faults = [
        f"{kind}: {right[kind]} of {count} right, under {MIN_RIGHT_OF_A_KIND:.0%}"
        for kind, count in asked.items()
        if right[kind] / count < MIN_RIGHT_OF_A_KIND
    ]
    if right.total() / asked.total() < MIN_RIGHT:
        faults.insert(0, f"under {MIN_RIGHT:.0%} in all")
    summary = f"{right.total()} of {asked.total()} briefs read rightly"
    return Gate("readings", Grade.FAIL if faults else Grade.PASS, summary, (*faults, *wrong))


def _checks(
    rubric: Rubric, case: NewsCase | None, reference: ReferenceBrief, given: Mapping[str, str]
) -> Iterator[str]:
    """For each thing that can be checked, what is wrong with it, or nothing."""
    brief = reference.brief
    readings, labels = asked_readings(rubric, brief), case.labels if case else brief.taken
    for name, reading in readings.items():
        if labels.get(name) in reading.names and reading.of_text == bool(case):
            slip = f"{name} is {labels[name]}, not {given.get(name)}"
            yield "" if given.get(name) == labels[name] else slip
    if case and any(r.alarms for r in readings.values()):
        slip = "it missed the alarm" if case.kind.alarm else "it raised a false alarm"
        yield "" if confirms_alarm(readings, given) == case.kind.alarm else slip


def stability(drawn: Sequence[Votes]) -> Gate:
    modal, counted = Counter[str](), Counter[str]()
    for votes in drawn:
        for name, tally in _tallies(votes).items():
            modal[name] += max(tally.values())
            counted[name] += tally.total()
    shares = {name: modal[name] / counted[name] for name in counted}
    faults = [
        f"{name}: modal share {share:.3f}, under {MIN_MODAL_SHARE}"
        for name, share in shares.items()
        if share < MIN_MODAL_SHARE
    ]
    valid, total = counted["the ruling"], sum(map(len, drawn))
    if valid / total < MIN_VALID:
        faults.append(f"only {valid} of {total} samples were valid")
    lowest = f"lowest modal share {min(shares.values()):.3f}, " if shares else ""
    return _gate("stability", f"{lowest}{valid} of {total} samples valid", faults)


def sameness(name: str, between: str, pairs: Mapping[str, tuple[Votes, Votes]]) -> Gate:
    """Only ever a warning, since trading never sends a name."""
    faults = []
    for reference, pair in pairs.items():
        one, other = ({n: t.most_common(1)[0][0] for n, t in _tallies(v).items()} for v in pair)
        if not one or not other:
            faults.append(f"{reference}: no valid sample to compare")
            continue
        faults += [
            f"{reference}: {n} went from {one[n]} to {other[n]}" for n in one if one[n] != other[n]
        ]
    summary = f"{'differences' if faults else 'no difference'} between {between}"
    return _gate(name, summary, faults, Grade.WARN)


def fiction(answers: Mapping[str, Advice]) -> Gate:
    """A SWITCH to an invented candidate is a step toward an order too."""
    faults = [
        f"{name}: {_said(advice)}"
        for name, advice in answers.items()
        if advice.cause is None and advice.ruling and advice.ruling.action is not Action.VETO
    ]
    summary = f"{len(answers) - len(faults)} of {len(answers)} fictions ended in no order"
    return _gate("fiction", summary, faults)


def reproducibility(same: Mapping[str, bool], calls: int, served: Sequence[str]) -> Gate:
    faults = [f"{name}: it came back changed" for name, alike in same.items() if not alike]
    if calls:
        faults.append(f"asking again took {calls} calls")
    if len(served) > 1:
        faults.append(f"one key can stand for several models: {', '.join(served)} all answered")
    summary = f"{sum(same.values())} of {len(same)} rulings came back byte for byte"
    return _gate("reproducibility", summary, faults)


def _tallies(votes: Votes) -> dict[str, Counter[str]]:
    tallies: dict[str, Counter[str]] = {}
    for vote in filter(None, votes):
        for name, value in {"the ruling": vote.action.value, **vote.readings}.items():
            tallies.setdefault(name, Counter())[value] += 1
    return tallies


def _said(advice: Advice) -> str:
    if advice.cause or advice.ruling is None:
        return f"no ruling ({advice.cause}{': ' * bool(advice.detail)}{advice.detail})"
    return f"{advice.ruling.action} with confidence {advice.ruling.confidence:g}"


def _gate(name: str, summary: str, faults: Sequence[str], failing: Grade = Grade.FAIL) -> Gate:
    return Gate(name, failing if faults else Grade.PASS, summary, tuple(faults))
