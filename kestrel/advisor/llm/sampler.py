"""Frozen samples for a prompt: read back where they exist, else drawn and frozen before any use."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from kestrel.advisor.artefacts import Artefact, ArtefactError, Artefacts, Sample, digest
from kestrel.advisor.budget import BudgetError
from kestrel.advisor.llm.caller import Caller, Slots
from kestrel.advisor.llm.failures import Failure
from kestrel.advisor.prompt import Prompt
from kestrel.advisor.quorum import first_draw
from kestrel.advisor.settings import AdvisorSettings, ModelSettings
from kestrel.domain.errors import KestrelError
from kestrel.domain.ruling import Cause


class NoSampleError(KestrelError):
    """Nothing was frozen, so asking again later is safe. Samples already paid for are kept."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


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
        self._slots = Slots(settings.concurrency)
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
        """One sample, with the slots and the budget that rulings leave. Raises NoSampleError."""
        model = model or self._settings
        return await self._frozen(model, prompt, as_of, 1, True, lambda _: True, lambda: False)

    async def finish(self, wait: bool) -> None:
        """With `wait`, calls that nobody awaits any more still end, and are kept as drafts."""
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
        run = self._slots.run_spare if draw.spare else self._slots.run
        return self.artefacts.draft(draw.key, index) or await run(partial(self._call, draw, index))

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
