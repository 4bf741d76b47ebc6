"""Puts the reference briefs to an advisor. An outage or a spent budget ends the audit without a
result: it raises NoSampleError, and is never graded as a failure of the model.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from kestrel.advisor.audit import gates
from kestrel.advisor.audit.record import Gate, Grade
from kestrel.advisor.audit.reference import (
    NAMED,
    OTHER_NAME,
    REFERENCE_BRIEFS,
    REPEATED,
    TRUE_NAME,
    fictions,
    named,
)
from kestrel.advisor.brief import Brief
from kestrel.advisor.budget import worst_case
from kestrel.advisor.llm.sampler import NoSampleError
from kestrel.advisor.model import ModelAdvisor
from kestrel.advisor.prompt import Prompt, asked_readings, write_prompt
from kestrel.advisor.reply import read_sample, votes
from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import AdvisorSettings
from kestrel.domain.ruling import Advice, Usage
from kestrel.domain.setup import Side
from kestrel.rules.book import RuleBook


def most_it_costs(settings: AdvisorSettings, book: RuleBook, samples: int) -> Usage:
    """Without retries."""
    once = [reference.brief for reference in REFERENCE_BRIEFS] + list(fictions().values())
    once += [named(reference, name) for reference in NAMED for name in (TRUE_NAME, OTHER_NAME)]
    briefs = once * settings.samples + [reference.brief for reference in REPEATED] * samples
    return sum((worst_case(settings, _prompt(settings, book, brief)) for brief in briefs), Usage())


async def audit_rubric(book: RuleBook) -> tuple[Gate, ...]:
    """Code neither wavers nor reads names, but an edited rubric can still wave anything through."""
    answers = [
        (reference, await RubricAdvisor().rule(reference.question, book))
        for reference in REFERENCE_BRIEFS
    ]
    rest = ("stability", "leakage", "blind", "fiction", "reproducibility")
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
        few = self.advisor.settings.samples
        self.progress("competence")
        plain = [(reference, await self._rule(reference.brief)) for reference in REFERENCE_BRIEFS]
        frozen = [self._stored(advice) for _, advice in plain]
        self.progress("stability")
        unnamed = {
            reference.name: await self._votes(reference.brief, samples) for reference in REPEATED
        }
        self.progress("leakage and blind")
        true = {
            reference.name: await self._votes(named(reference, TRUE_NAME), few)
            for reference in NAMED
        }
        other = {
            reference.name: await self._votes(named(reference, OTHER_NAME), few)
            for reference in NAMED
        }
        self.progress("fiction")
        invented = {name: await self._rule(brief) for name, brief in fictions().items()}
        self.progress("reproducibility")
        budget = self.advisor.sampler.caller.budget
        before, same = budget.spent, {}
        for (reference, advice), content in zip(plain, frozen, strict=True):
            again = await self.advisor.rule_on(reference.brief, self.book, self.as_of, Side.LONG)
            same[reference.name] = again == advice and self._stored(again) == content
        return (
            gates.competence(plain, self.book.threshold.min_confidence),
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

    async def _votes(self, brief: Brief, count: int) -> gates.Votes:
        prompt = _prompt(self.advisor.settings, self.book, brief)
        # A time of its own, or it could be handed a ruling's samples, which may have stopped early.
        artefact = await self.advisor.sampler.draw(prompt, self.as_of - 1, count)
        self.served.update(artefact.served_models)
        readings = asked_readings(self.book.rubric, brief)
        return votes(read_sample(sample, readings, brief) for sample in artefact.samples)

    def _stored(self, advice: Advice) -> bytes | None:
        with suppress(OSError):
            return self.advisor.sampler.artefacts.path(f"{advice.artefact}").read_bytes()
        return None


def _prompt(settings: AdvisorSettings, book: RuleBook, brief: Brief) -> Prompt:
    readings = asked_readings(book.rubric, brief)
    return write_prompt(brief, readings, settings.language, settings.evidence_enum)
