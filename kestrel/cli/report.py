"""The scorecard: is the advisor helping? It holds balances, so keep it private."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import FromOption, HomeOption, JsonOption, print_json, say
from kestrel.cli.scorecard import print_comparisons, print_summary
from kestrel.config.home import Home
from kestrel.domain.errors import InputError
from kestrel.domain.times import parse_time
from kestrel.reports.scorecard import home_scorecard


def command(
    since: FromOption = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write it as one page with charts.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    place, start = Home.find(home), 0 if since is None else parse_time(since)
    if html is not None and html.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html takes a file whose name ends in .html, not {html}")
    if not place.journal.is_file():
        raise InputError(
            f"{place.root.absolute()} has no journal yet: give --home the folder that `kestrel "
            "run` uses. A backtest's scorecard is the report.html in its --out folder."
        )
    gc.set_threshold(1_000_000)  # The rows hold no cycle, and searching them costs a tenth.
    card, caveats = home_scorecard(place, start)
    for caveat in caveats:
        say(caveat)
    if html is not None:
        from kestrel.scorecard.report.page import report_html

        html.write_text(report_html(card, "Scorecard", caveats), encoding="utf-8")
    if as_json:
        print_json(card.as_json())
        return
    print_summary(card)
    if card.counts.results or card.shadows:
        print_comparisons(card)
    if html is not None:
        print(f"Written to {html}")
