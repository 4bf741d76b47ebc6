"""Builds the shadow advisors. Each has its own connections, slots, budget and frozen answers, so
that nothing it does reaches the live advisor, even where both name the same model.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from kestrel.advisor.budget import Budget
from kestrel.advisor.settings import ShadowSettings
from kestrel.config.home import Home
from kestrel.config.settings import Settings
from kestrel.scorecard.scorecard import Cutoffs
from kestrel.wiring.advisor import OpenAdvisor, open_budgeted


@asynccontextmanager
async def open_shadows(
    settings: Settings,
    home: Home,
    budget_of: Callable[[str, ShadowSettings], Budget],
    stable: bool = False,
    frozen_only: bool = False,
) -> AsyncIterator[dict[str, OpenAdvisor]]:
    async with AsyncExitStack() as stack:
        shadows = {}
        for name, shadow in sorted(settings.shadows.items()):
            opening = open_budgeted(
                shadow.model_copy(update={"samples": 1}) if stable else shadow,
                home,
                budget_of(name, shadow),
                stable=stable,
                frozen_only=frozen_only,
                artefacts=home.artefacts / "shadows" / name,
            )
            shadows[name] = await stack.enter_async_context(opening)
        yield shadows


def cutoffs_of(settings: Settings) -> Cutoffs:
    shadows = {name: shadow.unread_from for name, shadow in settings.shadows.items()}
    return Cutoffs(settings.advisor.unread_from, shadows)
