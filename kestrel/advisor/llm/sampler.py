"""Frozen samples for a prompt: read back where they exist, else drawn and frozen before any use.

Each call is booked beforehand, and retried within one deadline.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

from kestrel.advisor.artefacts import Artefact, ArtefactError, Artefacts, Sample, digest
from kestrel.advisor.budget import Budget, BudgetError, priced, worst_case
from kestrel.advisor.llm.formats import ModelRequest, write_request
from kestrel.advisor.llm.provider import Failure, Provider
from kestrel.advisor.prompt import Prompt
from kestrel.advisor.quorum import first_draw
from kestrel.advisor.reply import NoSampleError
from kestrel.advisor.settings import AdvisorSettings, ModelSettings
from kestrel.domain.ruling import Cause, Usage

_FIRST_PAUSE = 0.25
_PINS = {"temperature": 0, "seed": 1}


class Caller:
    """Gets one sample, or the last failure."""

    def __init__(self, provider: Provider, budget: Budget, stable: bool = False) -> None:
        self.budget, self.stable = budget, stable
        self._provider = provider
        self._quiet_until: dict[str | None, float] = {}
        """By address: one call's Retry-After holds for the others too."""
        self._refused_pins: set[tuple[str | None, str]] = set()

    async def call(self, model: ModelSettings, prompt: Prompt, spare: bool) -> Sample | Failure:
        """Raises BudgetError where an attempt does not fit."""
        now = asyncio.get_running_loop().time
        deadline, retries, pause = now() + model.timeout_seconds, 0, 0.0
        answer: Sample | Failure = Failure("the provider asked not to be called for a while")
        while True:
            start = max(now() + pause, self._quiet_until.get(model.base_url, 0))
            if start >= deadline:
                return answer
            await asyncio.sleep(start - now())
            pins = self._pins(model)
            request = write_request(model, prompt, pins)
            answer = await self._attempt(model, request, worst_case(model, prompt), deadline, spare)
            if isinstance(answer, Sample):
                return answer
            if answer.status == 400 and (refused := [p for p in pins if p in answer.detail]):
                self._refused_pins.update((model.model, pin) for pin in refused)
                continue
            if answer.wait is not None:
                until = max(now() + answer.wait, self._quiet_until.get(model.base_url, 0))
                self._quiet_until[model.base_url] = until
            if not answer.passing or retries == model.retries:
                return answer
            pause = 0 if answer.wait is not None else _FIRST_PAUSE * 3**retries
            retries += 1

    def _pins(self, model: ModelSettings) -> dict[str, int]:
        """A stable replay's temperature and seed, less any that this model has refused."""
        if not self.stable or model.provider == "anthropic":
            return {}
        return {
            p: value for p, value in _PINS.items() if (model.model, p) not in self._refused_pins
        }

    async def _attempt(
        self, model: ModelSettings, request: ModelRequest, most: Usage, deadline: float, spare: bool
    ) -> Sample | Failure:
        reservation = await self.budget.reserve(most, spare)
        used = most
        try:
            answer = await self._provider.attempt(model, request, deadline)
            if isinstance(answer, Failure):
                used = most if answer.maybe_billed else Usage(calls=1)
                return answer
            # A server that counts no tokens is taken to have used all that it could.
            used = priced(model, answer.usage) if answer.usage.tokens else most
            return replace(answer, usage=used)
        finally:
            self.budget.settle(reservation, used)


@dataclass(slots=True)
class _Draw:
    key: str
    model: ModelSettings
    prompt: Prompt
    spare: bool
    stale: Callable[[], bool]
    abandoned: bool = False
    errors: list[NoSampleError] = field(default_factory=list)


class Sampler:
    def __init__(
        self,
        settings: AdvisorSettings,
        caller: Caller,
        artefacts: Artefacts,
        frozen_only: bool = False,
    ) -> None:
        self.caller, self.artefacts = caller, artefacts
        self._settings, self._frozen_only = settings, frozen_only
        # The learner has a slot of its own, so that no ruling waits for a study.
        self._slots, self._spare_slot = asyncio.Semaphore(settings.concurrency), asyncio.Semaphore()
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        self._calls: set[asyncio.Task[Any]] = set()

    async def draw(
        self,
        prompt: Prompt,
        as_of: int,
        count: int,
        settled: Callable[[Sequence[Sample]], bool] = lambda _: False,
        stale: Callable[[], bool] = lambda: False,
    ) -> Artefact:
        """`count` samples, or the first 80% where those are `settled`. Raises NoSampleError."""
        return await self._frozen(self._settings, prompt, as_of, count, False, settled, stale)

    async def draw_spare(
        self, prompt: Prompt, as_of: int, model: ModelSettings | None = None
    ) -> Artefact:
        """One sample, with the budget that rulings leave. Raises NoSampleError."""
        model = model or self._settings
        return await self._frozen(model, prompt, as_of, 1, True, lambda _: True, lambda: False)

    async def finish(self, wait: bool) -> None:
        """End the open calls. With `wait`, they first finish and are kept as drafts."""
        try:
            if wait and self._calls:
                await asyncio.wait(self._calls)
        finally:
            for call in self._calls:
                call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)

    async def _frozen(
        self,
        model: ModelSettings,
        prompt: Prompt,
        as_of: int,
        count: int,
        spare: bool,
        settled: Callable[[Sequence[Sample]], bool],
        stale: Callable[[], bool],
    ) -> Artefact:
        sampling = model.sampling | {"samples": count, "stable": self.caller.stable}
        request = {"as_of": as_of, **sampling, **asdict(prompt)}
        draw = _Draw(digest(request), model, prompt, spare, stale)
        try:
            # Two coins can have the same brief at one close; the second reads the first's samples.
            async with self._locks.setdefault(draw.key, asyncio.Lock()):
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
        async with self._spare_slot if draw.spare else self._slots:
            return await self._call(draw, index)

    async def _call(self, draw: _Draw, index: int) -> Sample | None:
        if draw.abandoned or draw.errors:
            return None
        if draw.stale():
            draw.errors.append(NoSampleError(Cause.STALE, "the setup went stale before its turn"))
            return None
        try:
            answer = await self.caller.call(draw.model, draw.prompt, draw.spare)
        except BudgetError as error:
            draw.errors.append(NoSampleError(Cause.BUDGET, str(error)))
            return None
        if isinstance(answer, Failure):
            draw.errors.append(NoSampleError(Cause.UNREACHABLE, answer.detail))
            return None
        self.artefacts.keep_draft(draw.key, index, answer)
        return answer
