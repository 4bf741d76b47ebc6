"""A language model as the advisor: sample it, freeze the samples, count the votes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from kestrel.advisor.brief import Brief, write_brief
from kestrel.advisor.llm.sampler import Sampler
from kestrel.advisor.prompt import write_prompt
from kestrel.advisor.quorum import count_votes, held_to_rubric, settled
from kestrel.advisor.reply import NoSampleError, read_sample, votes
from kestrel.advisor.rubric import RubricAdvisor
from kestrel.advisor.settings import AdvisorSettings
from kestrel.domain.ports import Clock
from kestrel.domain.ruling import Advice, Cause, Question, Ruling
from kestrel.domain.setup import Setup, Side
from kestrel.rules.book import RuleBook
from kestrel.rules.limits import is_stale
from kestrel.rules.readings import vetoed_in_code


def gone_stale(setup: Setup, book: RuleBook, clock: Clock | None) -> bool:
    return clock is not None and is_stale(book.limits, setup.time, clock.now())


@dataclass(frozen=True, slots=True)
class ModelAdvisor:
    settings: AdvisorSettings
    sampler: Sampler
    clock: Clock | None = None
    """With one, no call is paid for once its setup is stale."""
    rubric: RubricAdvisor = field(default_factory=RubricAdvisor)
    """It rules where code finds a veto, which spares the call."""

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        setup = question.setup
        if vetoed_in_code(book.rubric, setup, question.facts):
            return await self.rubric.rule(question, book)

        stale = partial(gone_stale, setup, book, self.clock)
        brief = write_brief(question, book)
        advice = await self.rule_on(brief, book, setup.time, setup.side, question.alarm, stale)
        if advice.ruling and stale():
            # The engine would drop it too, but unseen by the watch for a run of failures.
            late = "its ruling came after the setup went stale (`max_data_age_seconds`)"
            return replace(advice, ruling=None, agreement=None, cause=Cause.STALE, detail=late)
        return advice

    async def rule_on(
        self,
        brief: Brief,
        book: RuleBook,
        as_of: int,
        side: Side,
        alarm: Cause | None = None,
        stale: Callable[[], bool] = lambda: False,
    ) -> Advice:
        settings, label = self.settings, self.settings.shown_as
        try:
            artefact = await self.sampler.draw(
                settings,
                write_prompt(settings, brief),
                as_of,
                settings.samples,
                settled=lambda first: settled(votes(first, brief)),
                stale=stale,
            )
        except NoSampleError as error:
            return Advice(label, cause=error.cause, detail=str(error), brief=brief.text)
        read = [read_sample(sample, brief) for sample in artefact.samples]
        faults = Counter(fault for fault in read if isinstance(fault, str)).most_common()
        vote = count_votes(
            [ruling if isinstance(ruling, Ruling) else None for ruling in read],
            brief.asked,
            lambda reason: len(book.risk_lexicon.risk_words(reason, side)),
            quorum=settings.quorum,
            reading_quorum=settings.reading_quorum,
            alarm=alarm,
        )
        return Advice(
            label,
            vote.ruling and held_to_rubric(vote.ruling, brief.readings, brief.taken),
            vote.cause,
            "; ".join(f"{n} of {len(read)} dropped, as {fault}" for fault, n in faults),
            agreement=vote.agreement,
            dispersion=vote.dispersion,
            artefact=artefact.key,
            served_model=", ".join(artefact.served_models) or None,
            usage=artefact.usage,
            brief=brief.text,
            private_reason=brief.has_notes,
        )
