"""Frozen samples for a prompt: read back where they exist, else drawn and frozen before any use.

Each call is booked beforehand, and retried within one deadline.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any
from weakref import WeakValueDictionary

from kestrel.advisor.artefacts import Artefact, ArtefactError, Artefacts, Sample, digest
from kestrel.advisor.budget import Budget, priced, worst_case
from kestrel.advisor.llm.formats import (
    ModelRequest,
    at_a_context_limit,
    request_parts,
    too_few_tokens,
    write_request,
)
from kestrel.advisor.llm.provider import Failure, Provider
from kestrel.advisor.prompt import Prompt
from kestrel.advisor.quorum import first_draw
from kestrel.advisor.reply import NoSampleError
from kestrel.advisor.settings import ModelSettings, SampledSettings
from kestrel.domain.ruling import Cause, Usage

_FIRST_PAUSE = 0.25
_PADDING = "\n-" * 16
_CUT = (
    "the server cut the prompt short, so the reply casts no vote: give the model a longer context, "
    "in Ollama with OLLAMA_CONTEXT_LENGTH=8192"
)


class Lane(Enum):
    """What a call is for. Each lane has slots of its own, so that none waits for another."""

    ALARM = auto()
    ENTRY = auto()
    STUDY = auto()
    """It has only the budget that the others leave."""


class Caller:
    """Gets one sample."""

    def __init__(self, provider: Provider, budget: Budget, stable: bool = False) -> None:
        self.budget, self.stable = budget, stable
        self._provider = provider
        self._quiet_until: dict[str | None, float] = {}
        """By address: one call's Retry-After holds for the others too."""
        self._taken: dict[tuple[str | None, str | None], dict[str, int]] = {}
        """By address and model: the form to use for each part whose first was refused."""

    async def call(self, model: ModelSettings, prompt: Prompt, spare: bool) -> Sample:
        """Raises NoSampleError."""
        sample = await self._retried(model, prompt, spare)
        if model.dialect.hosted or not at_a_context_limit(sample.usage.input_tokens):
            return sample
        # A whole prompt can be that long by chance. Then a longer one counts for more.
        longer = await self._retried(model, replace(prompt, user=prompt.user + _PADDING), spare)
        if longer.usage.input_tokens <= sample.usage.input_tokens:
            raise NoSampleError(Cause.UNREACHABLE, _CUT)
        return replace(sample, usage=sample.usage + longer.usage)

    async def _retried(self, model: ModelSettings, prompt: Prompt, spare: bool) -> Sample:
        now = asyncio.get_running_loop().time
        deadline, retries, pause = now() + model.timeout_seconds, 0, 0.0
        failure = Failure("the provider asked not to be called for a while")
        parts, place = request_parts(model, prompt, self.stable), (model.base_url, model.model)
        tried = {p: min(self._taken.get(place, {}).get(p, 0), len(parts[p]) - 1) for p in parts}
        while (start := max(now() + pause, self._quiet_until.get(model.base_url, 0))) < deadline:
            await asyncio.sleep(start - now())
            request = write_request(model, prompt, (parts[p][form] for p, form in tried.items()))
            answer = await self._attempt(model, prompt, request, deadline, spare)
            if isinstance(answer, Sample):
                # Only an answer shows that the form was at fault, and not something else.
                self._taken.setdefault(place, {}).update((p, n) for p, n in tried.items() if n)
                return answer
            failure = answer
            # A model's name may hold a word such as "reasoning".
            refusal = failure.refusal.replace(f"{model.model}".lower(), "")
            others = (p for p in parts if tried[p] + 1 < len(parts[p]) and re.search(p, refusal))
            if part := next(others, None):
                tried[part] += 1
                continue
            if failure.wait is not None:
                until = max(now() + failure.wait, self._quiet_until.get(model.base_url, 0))
                self._quiet_until[model.base_url] = until
            if not failure.passing or retries == model.retries:
                break
            pause = 0 if failure.wait is not None else _FIRST_PAUSE * 3**retries
            retries += 1
        raise NoSampleError(Cause.UNREACHABLE, failure.detail)

    async def _attempt(
        self, model: ModelSettings, prompt: Prompt, sent: ModelRequest, deadline: float, spare: bool
    ) -> Sample | Failure:
        used = most = worst_case(model, prompt)
        reservation = await self.budget.reserve(most, spare)
        try:
            answer = await self._provider.attempt(model, sent, deadline)
            if isinstance(answer, Failure):
                used = most if answer.maybe_billed else Usage(calls=1)
                return answer
            # A server that counts no tokens is taken to have used all that it could.
            used = priced(model, answer.usage) if answer.usage.tokens else most
            cut = too_few_tokens(prompt, answer.usage.input_tokens)
            return Failure(_CUT) if cut else replace(answer, usage=used)
        finally:
            self.budget.settle(reservation, used)


@dataclass(slots=True)
class _Draw:
    key: str
    model: ModelSettings
    prompt: Prompt
    lane: Lane
    stale: Callable[[], bool]
    abandoned: bool = False
    errors: list[NoSampleError] = field(default_factory=list)


class Sampler:
    def __init__(self, caller: Caller, artefacts: Artefacts, frozen_only: bool = False) -> None:
        self.caller, self.artefacts, self._frozen_only = caller, artefacts, frozen_only
        self._slots: dict[tuple[Lane, str | None], asyncio.Semaphore] = {}
        self._locks = WeakValueDictionary[tuple[Lane, str], asyncio.Lock]()
        self._calls: set[asyncio.Task[Any]] = set()

    async def finish(self, wait: bool) -> None:
        """End the open calls. With `wait`, they first finish and are kept as drafts."""
        try:
            if wait and self._calls:
                await asyncio.wait(self._calls)
        finally:
            for call in self._calls:
                call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)

    async def draw(
        self,
        model: ModelSettings,
        prompt: Prompt,
        as_of: int,
        count: int = 1,
        *,
        lane: Lane = Lane.ENTRY,
        settled: Callable[[Sequence[Sample]], bool] = lambda _: False,
        stale: Callable[[], bool] = lambda: False,
    ) -> Artefact:
        """`count` samples, or the first 80% where those are `settled`. Raises NoSampleError."""
        sampling = model.sampling | {"samples": count, "stable": self.caller.stable}
        request = {"as_of": as_of, **sampling, "system": prompt.system, "user": prompt.user}
        request["schema"] = prompt.schema
        draw = _Draw(digest(request), model, prompt, lane, stale)
        try:
            # Two coins can have the same brief at one close; the second reads the first's samples.
            async with self._locks.setdefault((lane, draw.key), asyncio.Lock()):
                if artefact := self.artefacts.load(draw.key):
                    return artefact
                if self._frozen_only:
                    raise ArtefactError(f"no artefact {draw.key} in {self.artefacts.folder}")
                self.artefacts.check_writable()
                samples = await self._together(draw, range(first_draw(count)))
                if not settled(samples):
                    samples += await self._together(draw, range(len(samples), count))
                return await asyncio.to_thread(self.artefacts.freeze, Artefact(request, samples))
        except ArtefactError as error:
            raise NoSampleError(Cause.NOT_FROZEN, str(error)) from None

    async def _together(self, draw: _Draw, indices: range) -> tuple[Sample, ...]:
        calls = [asyncio.create_task(self._sample(draw, index)) for index in indices]
        for call in calls:
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)
        try:
            # Unlike `gather`, this leaves the calls running if the asker is cancelled.
            if calls:
                await asyncio.wait(calls)
        except asyncio.CancelledError:
            draw.abandoned = True
            raise
        samples = [sample for call in calls if (sample := call.result())]
        if draw.errors:
            raise min(draw.errors, key=lambda error: (list(Cause).index(error.cause), str(error)))
        # Which call got which answer is an accident of the network, so it must leave no trace.
        return tuple(sorted(samples, key=lambda s: digest([s.text, s.error, s.served_model])))

    async def _sample(self, draw: _Draw, index: int) -> Sample | None:
        if sample := self.artefacts.draft(draw.key, index):
            return sample
        model, lane = draw.model, draw.lane
        slots = model.concurrency if isinstance(model, SampledSettings) else 1
        free = asyncio.Semaphore(1 if lane is Lane.STUDY else slots)
        async with self._slots.setdefault((lane, model.base_url), free):
            if draw.abandoned or draw.errors:
                return None
            try:
                if draw.stale():
                    raise NoSampleError(Cause.STALE, "the setup went stale before its turn")
                sample = await self.caller.call(model, draw.prompt, lane is Lane.STUDY)
            except NoSampleError as error:
                draw.errors.append(error)
                return None
        self.artefacts.keep_draft(draw.key, index, sample)
        return sample
