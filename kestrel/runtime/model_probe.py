"""Tries the model that the settings name, for `kestrel doctor`."""

import time

from kestrel.advisor.artefacts import Sample
from kestrel.advisor.audit.reference import CASES
from kestrel.advisor.prompt import asked_readings, write_prompt
from kestrel.advisor.reply import read_sample
from kestrel.advisor.settings import AdvisorSettings
from kestrel.domain.errors import KestrelError
from kestrel.domain.text import one_line
from kestrel.rules.book import RuleBook
from kestrel.runtime.advising import open_replay_advisor
from kestrel.runtime.home import Home


async def probe_model(settings: AdvisorSettings, home: Home, book: RuleBook) -> str:
    """One real request, which is neither frozen nor booked. Raises KestrelError if it is no use."""
    async with open_replay_advisor(settings, home) as advisor:
        if advisor.sampler is None:
            return "the rubric, applied in code: no model is called"
        brief = CASES[0].brief
        readings = asked_readings(book.rubric, brief)
        prompt = write_prompt(brief, readings, settings.language, settings.evidence_enum)
        start = time.monotonic()
        answer = await advisor.sampler.caller.call(settings, prompt, spare=False)
    if not isinstance(answer, Sample):
        raise KestrelError(f"{settings.model} was not reached: {answer.detail}")
    if isinstance(fault := read_sample(answer, readings, brief), str):
        raise KestrelError(
            f"{settings.model} answered, but its reply would cast no vote, as {one_line(fault)}. "
            "See the settings for its provider in docs/advisor.md"
        )
    served, took = one_line(answer.served_model or f"{settings.model}"), time.monotonic() - start
    return f"{served} gave a valid reply in {took:.1f} s, for {answer.usage.tokens:,} tokens"
