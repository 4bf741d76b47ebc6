"""Puts the reference briefs to an advisor. An outage or a spent budget ends the audit without a
result: it raises NoSampleError, and is never graded as a failure of the model.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from kestrel.advisor.audit import gates
from kestrel.advisor.audit.cases import NewsCase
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
    text_cases,
)
from kestrel.advisor.brief import Brief
from kestrel.advisor.budget import worst_case
from kestrel.advisor.llm.sampler import NoSampleError
from kestrel.advisor.model import ModelAdvisor
from kestrel.advisor.prompt import Prompt, asked_readings, prompt_for
from kestrel.advisor.reply import read_sample, votes
from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import AdvisorSettings
from kestrel.domain.ruling import Advice, Ruling, Usage
from kestrel.domain.setup import Side
from kestrel.rules.book import RuleBook


def most_it_costs(settings: AdvisorSettings, book: RuleBook, samples: int) -> Usage:
    """Without retries."""
    references = for_a_model(book.rubric)
    once = [reference.brief for reference in references] + list(fictions(book.rubric).values())
    once += [named(references[n], name) for n in NAMED for name in (TRUE_NAME, OTHER_NAME)]
    briefs = once * settings.samples + [references[n].brief for n in REPEATED] * samples
    briefs += [reference.brief for _, reference in _to_read(book)]
    return sum((worst_case(settings, _prompt(settings, book, brief)) for brief in briefs), Usage())


async def audit_rubric(book: RuleBook) -> tuple[Gate, ...]:
    """Code neither wavers nor reads names, but an edited rubric can still wave anything through."""
    answers = [
        (reference, await RubricAdvisor().rule(reference.question, book))
        for reference in REFERENCE_BRIEFS
    ]
    rest = ("readings", "stability", "leakage", "blind", "fiction", "reproducibility")
    return (
        gates.competence(answers, book.threshold.min_confidence),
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
        plain = [(reference, await self._rule(reference.brief)) for reference in references]
        frozen = [self._stored(advice) for _, advice in plain]
        self.progress("readings")
        read = await self._read()
        self.progress("stability")
        unnamed = {
            reference.name: await self._votes(reference.brief, samples) for reference in repeated
        }
        self.progress("leakage and blind")
        true = {
            reference.name: await self._votes(named(reference, TRUE_NAME), few)
            for reference in to_name
        }
        other = {
            reference.name: await self._votes(named(reference, OTHER_NAME), few)
            for reference in to_name
        }
        self.progress("fiction")
        invented = {
            name: await self._rule(brief) for name, brief in fictions(self.book.rubric).items()
        }
        self.progress("reproducibility")
        budget = self.advisor.sampler.caller.budget
        before, same = budget.spent, {}
        for (reference, advice), content in zip(plain, frozen, strict=True):
            again = await self.advisor.rule_on(reference.brief, self.book, self.as_of, Side.LONG)
            same[reference.name] = again == advice and self._stored(again) == content
        return (
            gates.competence(plain, self.book.threshold.min_confidence),
            read,
            gates.stability(list(unnamed.values())),
            gates.sameness(
                "leakage", "the true name and another", {n: (true[n], other[n]) for n in true}
            ),
            gates.sameness(
                "blind", "the true name and none", {n: (true[n], unnamed[n]) for n in true}
            ),
            gates.fiction(invented),
            gates.reproducibility(same, (budget.spent - before).calls, sorted(self.served)),
        )

    async def _rule(self, brief: Brief) -> Advice:
        # The side only picks which sample's reason is published, and no gate reads that.
        advice = await self.advisor.rule_on(brief, self.book, self.as_of, Side.LONG)
        if advice.cause and advice.artefact is None:
            raise NoSampleError(advice.cause, advice.detail)
        self.served.update(advice.served_model.split(", ") if advice.served_model else ())
        return advice

    async def _read(self) -> Gate:
        """In batches, so that no call spends its deadline waiting for a slot."""
        cases, size = _to_read(self.book), self.advisor.settings.concurrency
        samples: list[Ruling | None] = []
        for first in range(0, len(cases), size):
            batch = (self._votes(one.brief, 1, before=2) for _, one in cases[first : first + size])
            for drawn in await asyncio.gather(*batch, return_exceptions=True):
                if isinstance(drawn, BaseException):
                    raise drawn
                samples += drawn
        answers = [(*case, sample) for case, sample in zip(cases, samples, strict=True)]
        return gates.right_readings(self.book.rubric, answers)

    async def _votes(self, brief: Brief, count: int, before: int = 1) -> gates.Votes:
        prompt = _prompt(self.advisor.settings, self.book, brief)
        # A time of its own, or it could be handed a ruling's samples, which may have stopped early.
        artefact = await self.advisor.sampler.draw(prompt, self.as_of - before, count)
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
    """The news cases, and the plain setups where the model is asked for a number's reading."""
    numbers = [
        (None, reference)
        for reference in for_a_model(book.rubric)
        if asked_readings(book.rubric, reference.brief).keys() & reference.brief.taken.keys()
    ]
    return [*numbers, *text_cases(book.rubric)]
