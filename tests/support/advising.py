"""The real advisor, over HTTP, before a loopback model."""

import asyncio
from contextlib import asynccontextmanager, closing

import yaml

from kestrel.advisor.settings import AdvisorSettings
from kestrel.config.home import Home
from kestrel.domain.ruling import Question
from kestrel.journal.database import Database
from kestrel.journal.notes import JournalNotes
from kestrel.wiring.advisor import open_daily_advisor, open_replay_advisor
from tests.support.alerts import KeptAlerts
from tests.support.builders import BAR, T0, a_setup, shipped_book


def question(number=0, **more):
    """Each number is another close, and so another artefact."""
    return Question(a_setup(time=T0 + number * BAR), **more)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


class Rig:
    def __init__(self, model, folder):
        self.model, self.home, self.alerts = model, Home(folder), KeptAlerts()
        self.home.prepare()

    def settings(self, **changes):
        return AdvisorSettings(**self.model.settings(**changes))

    def replay(self, max_calls=5000, stable=False, frozen_only=False, **changes):
        settings = self.settings(**changes)
        return open_replay_advisor(settings, self.home, max_calls, stable, frozen_only)

    @asynccontextmanager
    async def daily(self, clock=None, **changes):
        """Each opening is a restart."""
        settings = self.settings(**changes)
        with closing(Database(self.home.journal, wait_ms=0)) as self.database:
            opening = open_daily_advisor(settings, self.home, self.database, clock, self.alerts)
            async with opening as advisor:
                yield advisor
            self.database.commit()

    async def ask(self, script=None, asked=None, **changes):
        self.model.script = script or self.model.script
        async with self.replay(**changes) as advisor:
            return await advisor.rule(asked or question(), shipped_book())

    def write_settings(self, **changes):
        """For commands. A key may not stand in the file."""
        advisor = self.model.settings(**changes)
        del advisor["api_key"]
        (self.home.root / "config").mkdir(exist_ok=True)
        (self.home.root / "config/kestrel.yaml").write_text(yaml.safe_dump({"advisor": advisor}))

    @property
    def calls(self):
        return len(self.model.requests)

    @property
    def frozen(self):
        return sorted(self.home.artefacts.glob("??/*.json"))


def advise(bench, advisor):
    """Puts a real advisor, and the journal's notes, behind a `Bench`."""
    bench.engine.advisor = advisor
    bench.sees(notes=JournalNotes(bench.database))
    bench.journal.use_book(bench.book)
    return bench
