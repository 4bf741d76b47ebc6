"""Watch the daemon decide on a fast clock. Needs no key and no network."""

import sys
import time
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, TimeframeOption, until_stopped, wait_for_ever, warn
from kestrel.config.home import Home
from kestrel.domain.errors import InputError
from kestrel.domain.times import parse_span

_PAUSE_SECONDS, _OPENING_PAUSE_SECONDS = 0.3, 2.0
# After this long there are no more pauses, so that a slow machine is done in time as well.
_PACED_SECONDS = 22


@until_stopped()
def command(
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Candle files, in place of the synthetic market."),
    ] = None,
    timeframe: TimeframeOption = None,
    max_calls: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most calls to make, if a model is set.")
    ] = 250,
    home: HomeOption = None,
) -> None:
    paced_until = time.monotonic() + _PACED_SECONDS
    import asyncio
    from tempfile import TemporaryDirectory

    from kestrel.backtest import demo
    from kestrel.cli.demo_screen import Screen
    from kestrel.config.rule_files import load_rule_book
    from kestrel.config.settings import load_settings
    from kestrel.market.folder import read_data
    from kestrel.rules.strategies import Signals
    from kestrel.web.console.demo import demo_console
    from kestrel.web.feed.app import demo_page

    if timeframe and data is None:
        raise InputError("--timeframe picks among candle files: give their folder with --data")
    own = Home.find(home)
    settings, book = load_settings(own), load_rule_book(own.rules)
    # No signal can reach a demo, so a strategy that is listed must not turn the examples off.
    book = book.model_copy(update={"signals": Signals()})
    if data is None:
        histories = demo.demo_market()
    else:
        histories = read_data(data, parse_span(timeframe) if timeframe else None).histories
    demo.require_warm_up(histories, book)
    screen, watched = Screen(book.risk_lexicon), sys.stdout.isatty()

    async def pause(seconds: float) -> None:
        await asyncio.sleep(seconds if watched and time.monotonic() < paced_until else 0)

    async def watch(temporary: Home) -> None:
        await pause(_OPENING_PAUSE_SECONDS)
        decisions = demo.run_demo(
            temporary, settings, book, histories, max_calls, screen.note, synthetic=data is None
        )
        async with aclosing(decisions):
            async for decision in decisions:
                screen.decision(decision, list(demo.turned_on(decision, book)))
                await pause(_PAUSE_SECONDS)

    with TemporaryDirectory(prefix="kestrel-demo-") as folder:
        temporary = Home(Path(folder))
        with (
            demo_page(temporary, settings.feed.port, book, warn) as address,
            demo_console(temporary, settings.console.port) as console,
        ):
            screen.opening(data, len(histories), settings.advisor, max_calls, address)
            screen.link("Console", console)
            asyncio.run(watch(temporary))
            screen.closing(settings.advisor)
            if watched:
                screen.still_serving(address, console)
                wait_for_ever()
