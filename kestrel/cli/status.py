"""Show health, positions with their PnL, today's setups and the last decisions."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, JsonOption, columns, existing_home, print_json
from kestrel.domain.text import one_line
from kestrel.reports.status import Status, read_status

_COLOURS = {"ok": "green", "hung": "red", "dead": "red"}
_UNWATCHED = (
    "  These are as the daemon left them. A close since then, by a stop-loss or by you,\n"
    "  is booked at its next start."
)
_HEADINGS = {name: name for name in ("symbol", "side", "state", "quantity", "entry", "mark")}
_HEADINGS |= {"pnl": "PnL", "r": "R", "stop": "stop-loss", "target": "take-profit"}
_HEADINGS |= {"close_by": "close by"}


def command(
    last: Annotated[int, typer.Option(min=0, max=1000, help="How many decisions to show.")] = 5,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    own = existing_home(home)
    status = read_status(own, last)
    if as_json:
        print_json(asdict(status))
        return
    (_, health), *rest = status.summary()
    typer.echo(f"{'Health':<11}{typer.style(health, fg=_COLOURS.get(status.health, 'yellow'))}")
    monitor = [("Monitor", f"{url}/healthz, {url}/metrics")] if (url := status.monitor) else []
    for label, text in (("Home", str(own.root.absolute())), *rest, *monitor):
        print(f"{label:<11}{one_line(text)}")
    for line in _sections(status):
        print(one_line(line))


def _sections(status: Status) -> Iterator[str]:
    yield from ("", "Positions" if status.positions else "No open position.")
    if status.positions:
        rows = (
            [getattr(each, "stop_text" if name == "stop" else name) or "-" for name in _HEADINGS]
            for each in status.positions
        )
        yield from (f"  {line}" for line in columns([[*_HEADINGS.values()], *rows]))
        yield from _UNWATCHED.split("\n") if status.health in ("stopped", "dead") else ()
    if status.waiting:
        yield from ("", "Waiting for approval (`kestrel approve SEQ`)")
    for each in status.waiting:
        yield f"  {each.seq}  {each.symbol} {each.side}  {each.cause}  until {each.expires}"
    if status.decisions:
        yield from ("", "Last decisions (`kestrel explain SEQ` says more)")
    for one in status.decisions:
        ended = f"{one.outcome} ({one.cause})" if one.cause else one.outcome
        ended += f", gate: {one.gate}" if one.gate else ""
        yield f"  {one.seq}  {one.time}  {one.symbol} {one.side}  score {one.score}  {ended}"
        yield from (f"      {line}" for line in (one.reason, *one.lines) if line)
    if status.blocked:
        yield from ("", "Last blocked today, before the advisor (`kestrel explain ID` says why)")
    for setup in status.blocked:
        yield "  {id}  {time}  {limit}".format(**setup)
