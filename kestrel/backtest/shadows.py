"""Asks the shadow advisors about a replay's setups, once its trading is over.

One that fails or runs out of calls is scored on what it answered. It never stops the replay.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kestrel.advisor.settings import ShadowSettings
from kestrel.backtest.simulation import Simulation
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.domain.ruling import Advice, Cause
from kestrel.domain.shadow import ShadowAnswer
from kestrel.domain.text import counted
from kestrel.journal.shadows import keep_answer
from kestrel.wiring.advisor import OpenAdvisor, run_budget
from kestrel.wiring.shadows import open_shadows

_MOST_FAILURES = 20
_LONGEST_SILENCE = 60.0
"""A shadow that has only failed for that many setups, or seconds, is called no more."""
_FEWEST_FAILURES = 3
"""One time-out can take the whole of that silence."""

_WHY = {
    Cause.BUDGET: "--max-calls was reached",
    Cause.NOT_FROZEN: "their answers were not frozen",
    Cause.UNREACHABLE: "the model could not be reached",
}


async def ask_shadows(
    simulation: Simulation,
    settings: Settings,
    home: Home,
    limits: tuple[int, bool, bool],
    say: Callable[[str], None],
) -> None:
    """`limits` are the replay's `max_calls`, which each shadow has to itself, `stable` and
    `frozen_only`.
    """
    max_calls, stable, frozen_only = limits
    say(
        f"Asking {counted(len(settings.shadows), 'shadow')} about "
        f"{counted(len(simulation.shadow_questions), 'setup')}, within "
        f"{counted(0 if frozen_only else max_calls, 'call')} each. Frozen answers are free."
    )
    opening = open_shadows(settings, home, lambda *_: run_budget(max_calls), stable, frozen_only)
    async with opening as shadows, asyncio.TaskGroup() as asking:
        for name, shadow in shadows.items():
            asking.create_task(_ask(simulation, name, shadow, settings.shadows[name]))
    for name, shadow in shadows.items():
        say(f"The shadow {name} made {counted(shadow.spent.calls, 'call')}.")


async def _ask(
    simulation: Simulation, name: str, shadow: OpenAdvisor, settings: ShadowSettings
) -> None:
    questions = iter(simulation.shadow_questions)
    failures, heard = 0, time.monotonic()
    given_up: Advice | None = None

    async def work() -> None:
        nonlocal failures, heard, given_up
        for question in questions:
            advice = given_up or await shadow.rule(question, simulation.book)
            answer = ShadowAnswer.of(name, question.setup.id, advice)
            keep_answer(simulation.database, question.setup.time, answer)
            if advice.cause is not Cause.UNREACHABLE:
                failures, heard = 0, time.monotonic()
                continue
            failures += 1
            silent = time.monotonic() - heard >= _LONGEST_SILENCE
            if failures >= (_FEWEST_FAILURES if silent else _MOST_FAILURES):
                given_up = advice

    at_once = -(-settings.concurrency // settings.samples)
    await asyncio.gather(*(work() for _ in range(at_once)))


def shadow_caveats(shadows: Mapping[str, Any]) -> Sequence[str]:
    """`shadows` is as the summary has it."""
    return [
        f"The shadow {name} is scored without {counted(count, 'setup')}, as {_WHY[cause]}. "
        "Another run asks only for the answers that are missing."
        for name, shadow in shadows.items()
        for cause, count in shadow["causes"].items()
        if cause in _WHY
    ]
