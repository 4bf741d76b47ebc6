"""A language model as the advisor: sample it, freeze the samples, count the votes."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict, dataclass

from kestrel.advisor.artefacts import Artefact, Artefacts, artefact_key
from kestrel.advisor.brief import write_brief
from kestrel.advisor.prompt import Prompt, asked_readings, write_prompt
from kestrel.advisor.provider import Provider, Sample
from kestrel.advisor.quorum import count_votes, first_draw, settled
from kestrel.advisor.reply import parse_reply
from kestrel.advisor.settings import AdvisorSettings
from kestrel.advisor.unwrap import InvalidReplyError
from kestrel.domain.context import NoteKind
from kestrel.domain.ruling import Advice, Cause, Question, Ruling, Usage
from kestrel.rules.book import RuleBook


@dataclass(frozen=True, slots=True)
class ModelAdvisor:
    settings: AdvisorSettings
    provider: Provider
    artefacts: Artefacts

    async def rule(self, question: Question, book: RuleBook) -> Advice:
        settings, setup, brief = self.settings, question.setup, write_brief(question)
        readings = asked_readings(book.rubric, brief)
        prompt = write_prompt(brief, readings, settings.language)
        label = settings.label or f"{settings.model}"

        def read(sample: Sample) -> Ruling | None:
            try:
                return None if sample.text is None else parse_reply(sample.text, readings, brief)
            except InvalidReplyError:
                return None

        sampling = settings.model_dump(include={"provider", "model", "samples", "max_tokens"})
        request = {"as_of": setup.time, **sampling, **asdict(prompt)}
        key = artefact_key(request)
        artefact = self.artefacts.load(key)
        if artefact is None:
            samples = await self._draw(prompt, read)
            if lost := next((sample for sample in samples if not sample.reached), None):
                return Advice(label, cause=Cause.UNREACHABLE, detail=lost.error, brief=brief.text)
            artefact = self.artefacts.freeze(key, Artefact(request, samples))
        vote = count_votes(
            [read(sample) for sample in artefact.samples],
            readings,
            lambda reason: len(book.risk_lexicon.risk_words(reason, setup.side)),
            quorum=settings.quorum,
            reading_quorum=settings.reading_quorum,
            alarming=any(n.symbol and n.kind is not NoteKind.NEWS for n in question.notes),
        )
        return Advice(
            label,
            vote.ruling,
            vote.cause,
            agreement=vote.agreement,
            dispersion=vote.dispersion,
            artefact=key,
            served_model=artefact.samples[0].served_model,
            usage=sum((sample.usage for sample in artefact.samples), Usage()),
            brief=brief.text,
        )

    async def _draw(self, prompt: Prompt, read: Callable[[Sample], Ruling | None]) -> list[Sample]:
        first = first_draw(self.settings.samples)
        samples = await asyncio.gather(*(self.provider.draw(prompt) for _ in range(first)))
        if not settled([read(sample) for sample in samples]):
            rest = range(self.settings.samples - first)
            samples += await asyncio.gather(*(self.provider.draw(prompt) for _ in rest))
        return samples
