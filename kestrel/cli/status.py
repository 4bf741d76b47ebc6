"""kestrel status"""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from kestrel.cli.common import HomeOption, JsonOption, print_json
from kestrel.domain.text import one_line

_HEALTH = {
    "ok": ("green", "running as process {pid} since {started}"),
    "degraded": ("yellow", "running as process {pid} since {started}, with faults"),
    "hung": ("red", "process {pid} makes no progress; last heard from at {last_heard}"),
    "starting": ("yellow", "process {pid} holds the home, and has not reported yet"),
    "stopped": ("yellow", "no daemon runs in this home: `kestrel run` starts one"),
    "dead": ("red", "it ended without stopping; last heard from at {last_heard}"),
}
_UNWATCHED = (
    "  These are as the daemon left them. A close since then, by a stop-loss or by you,\n"
    "  is booked at its next start."
)
_POSITION = (
    "symbol",
    "side",
    "state",
    "quantity",
    "entry",
    "mark",
    "pnl",
    "r",
    "stop",
    "target",
    "close_by",
)
_HEADINGS = {
    "pnl": "PnL",
    "r": "R",
    "stop": "stop-loss",
    "target": "take-profit",
    "close_by": "close by",
}


def command(
    last: Annotated[int, typer.Option(min=0, max=1000, help="How many decisions to show.")] = 5,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Show health, positions with their PnL, today's setups and the last decisions."""
    from kestrel.config.home import Home
    from kestrel.ops.status import read_status

    own = Home.find(home)
    status = read_status(own, last)
    if as_json:
        print_json(status)
        return
    colour, meaning = _HEALTH[status["health"]]
    health = typer.style(status["health"], fg=colour, bold=True)
    typer.echo(f"{'Health':<11}{health}: {meaning.format(**status)}")
    for label, text in (("Home", str(own.root.absolute())), *_summary(status)):
        print(f"{label:<11}{one_line(text)}")
    sections = {
        "positions": _positions,
        "waiting": _waiting,
        "decisions": _decisions,
        "blocked": _blocked,
    }
    for name, lines in sections.items():
        for line in lines(status[name]):
            print(one_line(line))
        if name == "positions" and status[name] and status["health"] in ("stopped", "dead"):
            print(_UNWATCHED)


def _summary(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from kestrel.ops.funnel import funnel_text

    for fault in status["faults"].values():
        for number, line in enumerate(fault.splitlines()):
            yield "" if number else "Fault", line
    if status["halted"]:
        yield "Halted", f"{status['halted']} (`kestrel resume` lifts it)"
    yield "Mode", status["mode"]
    missed = f" ({status['missed_closes']} closes missed)" if status["missed_closes"] else ""
    yield "Last cycle", f"{status['last_cycle'] or 'none yet'}{missed}"
    if status["equity"]:
        losses = "{daily_loss_pct:.2f}% lost today at worst, {drawdown_pct:.2f}% under its peak"
        yield "Equity", f"{status['equity']} USDT, {losses.format(**status)}"
    threshold = "not known" if status["threshold"] is None else status["threshold"]
    yield "Threshold", f"{threshold} (consecutive_veto={status['consecutive_veto']})"
    yield "Today", funnel_text(status["funnel"])
    yield "Budget", _budget(status["budget"])
    if status["monitor"]:
        yield "Monitor", "{monitor}/healthz, {monitor}/metrics".format(**status)


def _budget(budget: dict[str, Any]) -> str:
    def used(name: str) -> str:
        limit = budget[f"{name}_limit"]
        return f"{budget[name]}" if limit is None else f"{budget[name]} of {limit}"

    spent = ": spent, so no rulings until 00:00 UTC" if budget["exhausted"] else ""
    cost = "" if budget["cost"] is None else f", cost {used('cost')}"
    return f"{used('calls')} calls, {used('tokens')} tokens{cost} today{spent}"


def _positions(positions: list[dict[str, Any]]) -> Iterator[str]:
    yield ""
    yield "Positions" if positions else "No open position."
    heads = [_HEADINGS.get(name, name) for name in _POSITION]
    rows = [heads, *([position[name] or "-" for name in _POSITION] for position in positions)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if positions else ():
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _decisions(decisions: list[dict[str, Any]]) -> Iterator[str]:
    if decisions:
        yield from ("", "Last decisions (`kestrel explain SEQ` says more)")
    for decision in decisions:
        cause = f" ({decision['cause']})" if decision["cause"] else ""
        yield (
            "  {seq}  {time}  {symbol} {side}  score {score}  {outcome}".format(**decision) + cause
        )
        for line in filter(None, (decision["reason"], *decision["lines"])):
            yield f"      {line}"


def _waiting(escalations: list[dict[str, Any]]) -> Iterator[str]:
    if escalations:
        yield from ("", "Waiting for approval (`kestrel approve SEQ`)")
    for escalation in escalations:
        yield "  {seq}  {symbol} {side}  {cause}  until {expires}".format(**escalation)


def _blocked(setups: list[dict[str, Any]]) -> Iterator[str]:
    if setups:
        yield from ("", "Last blocked today, before the advisor (`kestrel explain ID` says why)")
    for setup in setups:
        yield "  {id}  {time}  {limit}".format(**setup)
