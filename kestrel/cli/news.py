"""See what the reader makes of headlines."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, JsonOption, print_json
from kestrel.config.home import Home
from kestrel.config.settings import load_settings
from kestrel.context.coins import CoinFinder
from kestrel.context.files import read_listing, read_news
from kestrel.domain.errors import InputError
from kestrel.wiring.advisor import open_replay_advisor

commands = typer.Typer()


@commands.command()
def read(
    file: Annotated[Path, typer.Argument(help="A news.csv. A listing.csv may stand beside it.")],
    max_calls: Annotated[int, typer.Option(min=0, metavar="N", help="Stop within N calls.")] = 5000,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Print each headline's event, subject and alarms. Rulings use the same answers."""
    asyncio.run(_read(file, Home.find(home), max_calls, as_json))


async def _read(file: Path, home: Home, max_calls: int, as_json: bool) -> None:
    settings, listed = load_settings(home), read_listing(file.parent)
    names = read_listing(file.parent, settings.context.names)
    items = list(read_news(file, CoinFinder((), names)))
    opening = open_replay_advisor(settings.advisor, home, max_calls, reader=settings.reader)
    async with opening as advisor:
        if (reader := advisor.reader) is None:
            raise InputError(
                "No model reads news: give `reader` or `advisor` a provider and model."
            )
        for first in range(0, len(items), size := reader.settings.concurrency):
            batch = items[first : first + size]
            for item, (report, _) in zip(batch, await reader.read(batch, names), strict=True):
                alarms = [coin for coin in report.alarms if coin in names or not listed]
                if as_json:
                    said = {"event": report.event, "subject": report.subject, "alarms": alarms}
                    print_json({"title": item.title, **said})
                else:
                    alarm = f"  ALARM: {', '.join(alarms)}" if alarms else ""
                    print(f"{item.title}\n  {report.text}{alarm}")
            sys.stdout.flush()
