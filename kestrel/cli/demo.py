"""kestrel demo"""

from kestrel.cli.common import HomeOption


def command(home: HomeOption = None) -> None:
    """Watch the daemon decide on a fast clock. Needs no key and no network."""
    import asyncio
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from kestrel.domain.text import one_line
    from kestrel.domain.times import iso
    from kestrel.market.synthetic import synthetic_market
    from kestrel.runtime.demo import run_demo
    from kestrel.runtime.home import Home
    from kestrel.runtime.rule_files import load_rule_book
    from kestrel.runtime.settings import load_settings

    own = Home.find(home)
    settings, book = load_settings(own), load_rule_book(own.rules)

    async def watch(temporary: Home) -> None:
        async for decision in run_demo(temporary, settings, book, synthetic_market(days=16)):
            setup, ruling = decision.setup, decision.advice and decision.advice.ruling
            reason = one_line(ruling.reason) if ruling else ""
            print(iso(setup.time), setup.symbol, setup.side, setup.score, decision.outcome, reason)
            for line in decision.verdict.lines if decision.verdict else ():
                print("   ", line)

    with TemporaryDirectory(prefix="kestrel-demo-") as folder:
        asyncio.run(watch(Home(Path(folder))))
