"""Runs the audit's gates on an advisor, and grades each."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kestrel.advisor.audit.cases import NEWS_CASES, NewsCase
from kestrel.advisor.audit.record import Gate, Grade
from kestrel.advisor.audit.reference import (
    NAMED,
    OTHER_NAME,
    REFERENCE_BRIEFS,
    REPEATED,
    TRUE_NAME,
    ReferenceBrief,
    fictions,
    for_a_model,
    named,
    note_cases,
)
from kestrel.advisor.brief import Brief
from kestrel.advisor.budget import worst_case
from kestrel.advisor.extraction import reading_prompt
from kestrel.advisor.model import ModelAdvisor
from kestrel.advisor.prompt import Prompt, asked_readings, prompt_for
from kestrel.advisor.quorum import MIN_VALID
from kestrel.advisor.reader import Reader
from kestrel.advisor.reply import NoSampleError, read_sample, votes
from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import AdvisorSettings, ReaderSettings
from kestrel.domain.context import NewsEvent, Report
from kestrel.domain.ruling import Action, Advice, Ruling, Usage
from kestrel.domain.setup import Side
from kestrel.rules.book import RuleBook

MIN_MODAL_SHARE = 0.95
MIN_RIGHT, MIN_RIGHT_OF_A_KIND = 0.9, 0.75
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
    book: RuleBook, answers: Sequence[tuple[NewsCase | None, ReferenceBrief, Ruling | None]]
) -> Gate:
    """One sample a brief. With no case, it is one of plain numbers."""
    graded = []
    for case, reference, sample in answers:
        if checks := list(_checks(book, case, reference, sample.readings if sample else {})):
            slip = "; ".join(filter(None, checks)) if sample else "no valid sample"
            graded.append((case.kind.name if case else "numbers", reference.name, slip))
    if not graded:
        return Gate("readings", Grade.NOT_APPLICABLE, "no reading of the model's has labels")
    return _by_kind("readings", "briefs", graded)


async def audit_reader(reader: Reader | None) -> Gate:
    if reader is None:
        return Gate("reader", Grade.NOT_APPLICABLE, "no model reads the news")
    read = await reader.read([case.headline for case in NEWS_CASES], {})
    graded = [
        (case.kind.name, f"“{case.text}”", _misread(case, report))
        for case, (report, _) in zip(NEWS_CASES, read, strict=True)
    ]
    return _by_kind("reader", "headlines", graded)


def _misread(case: NewsCase, report: Report) -> str:
    """What is wrong with the report, or an empty string."""
    if report.event is None:
        return report.text
    if (case.coin in report.alarms) != case.kind.alarm:
        return f"{'missed the' if case.kind.alarm else 'a false'} alarm ({report.text})"
    push = {NewsEvent.GOOD: 1, NewsEvent.BAD: -1}.get(report.event, 0) * (case.coin in report.coins)
    return "" if case.kind.alarm or case.kind.pushes in (None, push) else f"read as {report.text}"


def _by_kind(name: str, things: str, graded: Sequence[tuple[str, str, str]]) -> Gate:
    """Grade cases, each given as its kind, its name and what was wrong with it."""
    asked = Counter(kind for kind, _, _ in graded)
    right = Counter(kind for kind, _, slip in graded if not slip)
    wrong = [f"{case}: {slip}" for _, case, slip in graded if slip]
    faults = [
        f"{kind}: {right[kind]} of {count} right, under {MIN_RIGHT_OF_A_KIND:.0%}"
        for kind, count in asked.items()
        if right[kind] / count < MIN_RIGHT_OF_A_KIND
    ]
    if right.total() / asked.total() < MIN_RIGHT:
        faults.insert(0, f"under {MIN_RIGHT:.0%} in all")
    summary = f"{right.total()} of {asked.total()} {things} read rightly"
    return Gate(name, Grade.FAIL if faults else Grade.PASS, summary, (*faults, *wrong))


def _checks(
    book: RuleBook, case: NewsCase | None, reference: ReferenceBrief, given: Mapping[str, str]
) -> Iterator[str]:
    """Yield what is wrong with each thing that can be checked, or an empty string."""
    brief = reference.brief(book)
    readings = asked_readings(book.rubric, brief)
    labels = {"context": case.as_a_note} if case else brief.taken
    for name, reading in readings.items():
        if labels.get(name) in reading.names and reading.of_text == bool(case):
            slip = f"{name} is {labels[name]}, not {given.get(name)}"
            yield "" if given.get(name) == labels[name] else slip


def stability(drawn: Sequence[Votes]) -> Gate:
    modal, counted = Counter[str](), Counter[str]()
    for each in drawn:
        for name, tally in _tallies(each).items():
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
    """Warn where naming the coin changes rulings. Trading never sends a name, so it cannot fail."""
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


def most_it_costs(
    settings: AdvisorSettings, reader: ReaderSettings | None, book: RuleBook, samples: int
) -> Usage:
    """The audit's highest cost, not counting retries."""
    most = Usage()
    if reader:
        prompts = [reading_prompt(case.text) for case in NEWS_CASES] * reader.samples
        most = sum((worst_case(reader, prompt) for prompt in prompts), most)
    if settings.provider == "rubric":
        return most
    references = for_a_model(book.rubric)
    once = [reference.brief(book) for reference in references] + list(fictions(book).values())
    once += [
        named(references[n].brief(book), name) for n in NAMED for name in (TRUE_NAME, OTHER_NAME)
    ]
    briefs = once * settings.samples + [references[n].brief(book) for n in REPEATED] * samples
    briefs += [reference.brief(book) for _, reference in _to_read(book)]
    return sum((worst_case(settings, _prompt(settings, book, brief)) for brief in briefs), most)


async def audit_rubric(book: RuleBook) -> tuple[Gate, ...]:
    """Code neither wavers nor reads names, but an edited rubric can still wave anything through."""
    answers = [
        (reference, await RubricAdvisor().rule(reference.question, book))
        for reference in REFERENCE_BRIEFS
    ]
    rest = ("readings", "stability", "leakage", "blind", "fiction", "reproducibility")
    return (
        competence(answers, book.threshold.min_confidence),
        *(Gate(name, Grade.NOT_APPLICABLE, "the rubric provider calls no model") for name in rest),
    )


@dataclass(slots=True)
class ModelAudit:
    advisor: ModelAdvisor
    book: RuleBook
    as_of: int
    progress: Callable[[str], None]
    served: set[str] = field(default_factory=set)

    async def run(self, samples: int) -> tuple[Gate, ...]:
        few, references = self.advisor.settings.samples, for_a_model(self.book.rubric)
        repeated, to_name = ([references[n] for n in some] for some in (REPEATED, NAMED))
        self.progress("competence")
        plain = [
            (reference, await self._rule(reference.brief(self.book))) for reference in references
        ]
        frozen = [self._stored(advice) for _, advice in plain]
        self.progress("readings")
        read = await self._read()
        self.progress("stability")
        unnamed = {
            reference.name: await self._votes(reference.brief(self.book), samples)
            for reference in repeated
        }
        self.progress("leakage and blind")
        true = {
            reference.name: await self._votes(named(reference.brief(self.book), TRUE_NAME), few)
            for reference in to_name
        }
        other = {
            reference.name: await self._votes(named(reference.brief(self.book), OTHER_NAME), few)
            for reference in to_name
        }
        self.progress("fiction")
        invented = {name: await self._rule(brief) for name, brief in fictions(self.book).items()}
        self.progress("reproducibility")
        budget = self.advisor.sampler.caller.budget
        before, same = budget.spent, {}
        for (reference, advice), content in zip(plain, frozen, strict=True):
            again = await self.advisor.rule_on(
                reference.brief(self.book), self.book, self.as_of, Side.LONG
            )
            same[reference.name] = again == advice and self._stored(again) == content
        return (
            competence(plain, self.book.threshold.min_confidence),
            read,
            stability(list(unnamed.values())),
            sameness(
                "leakage", "the true name and another", {n: (true[n], other[n]) for n in true}
            ),
            sameness("blind", "the true name and none", {n: (true[n], unnamed[n]) for n in true}),
            fiction(invented),
            reproducibility(same, (budget.spent - before).calls, sorted(self.served)),
        )

    async def _rule(self, brief: Brief) -> Advice:
        # The side only picks which sample's reason is published, and no gate reads that.
        advice = await self.advisor.rule_on(brief, self.book, self.as_of, Side.LONG)
        if advice.cause and advice.artefact is None:
            raise NoSampleError(advice.cause, advice.detail)
        self.served.update(advice.served_model.split(", ") if advice.served_model else ())
        return advice

    async def _read(self) -> Gate:
        """Ask the cases in batches, so that no call spends its deadline waiting for a slot."""
        cases, size = _to_read(self.book), self.advisor.settings.concurrency
        samples: list[Ruling | None] = []
        for first in range(0, len(cases), size):
            batch = (
                self._votes(one.brief(self.book), 1, before=2)
                for _, one in cases[first : first + size]
            )
            for drawn in await asyncio.gather(*batch, return_exceptions=True):
                if isinstance(drawn, BaseException):
                    raise drawn
                samples += drawn
        answers = [(*case, sample) for case, sample in zip(cases, samples, strict=True)]
        return right_readings(self.book, answers)

    async def _votes(self, brief: Brief, count: int, before: int = 1) -> Votes:
        prompt = _prompt(self.advisor.settings, self.book, brief)
        # A time of its own, or it could be handed a ruling's samples, which may have stopped early.
        artefact = await self.advisor.sampler.draw(
            self.advisor.settings, prompt, self.as_of - before, count
        )
        self.served.update(artefact.served_models)
        readings = asked_readings(self.book.rubric, brief)
        return votes(read_sample(sample, readings, brief) for sample in artefact.samples)

    def _stored(self, advice: Advice) -> bytes | None:
        with suppress(OSError):
            return self.advisor.sampler.artefacts.path(f"{advice.artefact}").read_bytes()
        return None


def _prompt(settings: AdvisorSettings, book: RuleBook, brief: Brief) -> Prompt:
    return prompt_for(settings, brief, asked_readings(book.rubric, brief))


def _to_read(book: RuleBook) -> list[tuple[NewsCase | None, ReferenceBrief]]:
    """The notes, and the plain setups where the model is asked for a number's reading."""
    numbers = [
        (None, reference)
        for reference in for_a_model(book.rubric)
        if asked_readings(book.rubric, reference.brief(book)).keys()
        & reference.brief(book).taken.keys()
    ]
    return [*numbers, *note_cases(book.rubric)]
