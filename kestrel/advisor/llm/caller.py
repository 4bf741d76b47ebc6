"""Calls to a model: a few at once, each retried within one deadline and booked beforehand."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any, TypeVar

from kestrel.advisor.artefacts import Sample
from kestrel.advisor.budget import Budget, priced, worst_case
from kestrel.advisor.llm.failures import Failure
from kestrel.advisor.llm.formats import Request, write_request
from kestrel.advisor.llm.provider import Provider
from kestrel.advisor.prompt import Prompt
from kestrel.advisor.settings import ModelSettings
from kestrel.domain.ruling import Usage

T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, T]]

_FIRST_PAUSE = 0.25
_PINS = {"temperature": 0, "seed": 1}


class Slots:
    """Limits how many calls run at once. Rulings come before spare work, such as the learner's."""

    def __init__(self, count: int) -> None:
        self._free = asyncio.Semaphore(count)
        self._rulings = 0
        self._idle = asyncio.Event()
        self._one_spare = asyncio.Lock()
        self._spare: asyncio.Task[Any] | None = None

    async def run(self, work: Work[T]) -> T:
        self._rulings += 1
        self._idle.clear()
        try:
            if self._spare and self._free.locked():
                self._spare.cancel()
                self._spare = None
            async with self._free:
                return await work()
        finally:
            self._rulings -= 1
            if not self._rulings:
                self._idle.set()

    async def run_spare(self, work: Work[T]) -> T:
        """Starts when no ruling is calling. If one needs its slot, it stops and starts over."""
        async with self._one_spare:
            while True:
                while self._rulings:
                    await self._idle.wait()
                async with self._free:
                    task = asyncio.create_task(work())
                    self._spare = task
                    try:
                        await asyncio.wait([task])
                    finally:
                        self._spare = None
                        task.cancel()
                        await asyncio.wait([task])
                if not task.cancelled():
                    return task.result()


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
        self, model: ModelSettings, request: Request, most: Usage, deadline: float, spare: bool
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
