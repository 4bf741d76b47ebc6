"""Runs the audit's gates on an advisor, and grades each."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from kestrel.advisor.audit import reference as references
from kestrel.advisor.audit.cases import NEWS_CASES, NewsCase
from kestrel.advisor.audit.record import Gate, Grade
from kestrel.advisor.audit.reference import ReferenceBrief
from kestrel.advisor.brief import Brief
from kestrel.advisor.budget import worst_case
from kestrel.advisor.extraction import reading_prompt
from kestrel.advisor.model import ModelAdvisor
from kestrel.advisor.prompt import write_prompt
from kestrel.advisor.quorum import MIN_VALID
from kestrel.advisor.reader import Reader, all_ended
from kestrel.advisor.reply import NoSampleError, votes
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

    def right(good: bool, ruling: Ruling) -> bool:
        approves = ruling.action is Action.PROCEED and ruling.confidence >= min_confidence
        return approves if good else ruling.action is Action.VETO

    faults = [
        f"{reference.name}: {_said(advice)}"
        for reference, advice in answers
        if advice.cause or not (advice.ruling and right(reference.good, advice.ruling))
    ]
    summary = f"{len(answers) - len(faults)} of {len(answers)} plain setups ruled rightly"
    return _gate("competence", summary, faults)


class _ToRead(NamedTuple):
    kind: str
    name: str
    brief: Brief
    labels: Mapping[str, str]
    """The right value of each reading that can be checked."""


def _to_read(book: RuleBook) -> Iterator[_ToRead]:
    """The plain setups where the model is asked for a number's reading, and the notes."""
    for one in references.for_a_model(book.rubric):
        brief = one.brief(book)
        if labels := {name: brief.taken[name] for name in brief.asked if name in brief.taken}:
            yield _ToRead("numbers", one.name, brief, labels)
    for case, one in references.note_cases(book.rubric):
        brief = one.brief(book)
        reading = brief.asked.get("context")
        if reading and reading.of_text and case.as_a_note in reading.names:
            yield _ToRead(case.kind.name, one.name, brief, {"context": case.as_a_note})


def _slip(labels: Mapping[str, str], sample: Ruling | None) -> str:
    """What is wrong with the sample's readings, or an empty string."""
    if sample is None:
        return "no valid sample"
    wrong = (name for name in labels if sample.readings[name] != labels[name])
    return "; ".join(f"{name} is {labels[name]}, not {sample.readings[name]}" for name in wrong)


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
    plain = [one.brief(book) for one in references.for_a_model(book.rubric)]
    ruled = plain + list(references.fictions(book).values())
    ruled += [brief for n in references.NAMED for brief in references.under_names(plain[n])]
    briefs = ruled * settings.samples + [plain[n] for n in references.REPEATED] * samples
    briefs += [case.brief for case in _to_read(book)]
    return sum((worst_case(settings, write_prompt(settings, brief)) for brief in briefs), most)


async def audit_rubric(book: RuleBook) -> tuple[Gate, ...]:
    """Code neither wavers nor reads names, but an edited rubric can still wave anything through."""
    plain = references.REFERENCE_BRIEFS
    answers = [(one, await RubricAdvisor().rule(one.question, book)) for one in plain]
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
        book, few = self.book, self.advisor.settings.samples
        plain = references.for_a_model(book.rubric)
        briefs = [one.brief(book) for one in plain]
        self.progress("competence")
        ruled = [await self._rule(brief) for brief in briefs]
        frozen = [self._stored(advice) for advice in ruled]
        self.progress("readings")
        read = await self._read()
        self.progress("stability")
        unnamed = {n: await self._votes(briefs[n], samples) for n in references.REPEATED}
        self.progress("leakage and blind")
        leakage, blind = {}, {}
        for n in references.NAMED:
            true, other = [await self._votes(b, few) for b in references.under_names(briefs[n])]
            leakage[plain[n].name], blind[plain[n].name] = (true, other), (true, unnamed[n])
        self.progress("fiction")
        invented = {name: await self._rule(b) for name, b in references.fictions(book).items()}
        self.progress("reproducibility")
        budget = self.advisor.sampler.caller.budget
        before, same = budget.spent, {}
        for one, brief, advice, content in zip(plain, briefs, ruled, frozen, strict=True):
            again = await self.advisor.rule_on(brief, book, self.as_of, Side.LONG)
            same[one.name] = again == advice and self._stored(again) == content
        return (
            competence(list(zip(plain, ruled, strict=True)), book.threshold.min_confidence),
            read,
            stability(list(unnamed.values())),
            sameness("leakage", "the true name and another", leakage),
            sameness("blind", "the true name and none", blind),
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
        """One sample a brief."""
        if not (cases := list(_to_read(self.book))):
            return Gate("readings", Grade.NOT_APPLICABLE, "no reading of the model's has labels")
        drawn = await all_ended(self._votes(case.brief, 1, before=2) for case in cases)
        graded = [
            (case.kind, case.name, _slip(case.labels, sample))
            for case, (sample,) in zip(cases, drawn, strict=True)
        ]
        return _by_kind("readings", "briefs", graded)

    async def _votes(self, brief: Brief, count: int, before: int = 1) -> Votes:
        model, sampler = self.advisor.settings, self.advisor.sampler
        # A time of its own, or it could be handed a ruling's samples, which may have stopped early.
        artefact = await sampler.draw(model, write_prompt(model, brief), self.as_of - before, count)
        self.served.update(artefact.served_models)
        return votes(artefact.samples, brief)

    def _stored(self, advice: Advice) -> bytes | None:
        with suppress(OSError):
            return self.advisor.sampler.artefacts.path(f"{advice.artefact}").read_bytes()
        return None
