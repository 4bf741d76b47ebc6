"""Builds the advisor that the settings name. HTTP is imported only where a model is used."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from kestrel.advisor.rubric_advisor import RubricAdvisor
from kestrel.advisor.settings import AdvisorSettings
from kestrel.domain.protocols import Advisor
from kestrel.rules.book import RuleBook
from kestrel.runtime.home import Home


@asynccontextmanager
async def open_advisor(settings: AdvisorSettings, home: Home) -> AsyncIterator[Advisor[RuleBook]]:
    if settings.provider == "rubric":
        yield RubricAdvisor(settings.language)
        return
    from kestrel.advisor.artefacts import Artefacts
    from kestrel.advisor.model_advisor import ModelAdvisor
    from kestrel.advisor.provider import Provider

    async with aclosing(Provider(settings)) as provider:
        yield ModelAdvisor(settings, provider, Artefacts(home.artefacts))
