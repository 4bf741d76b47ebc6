"""Put your own strategy's signals before the advisor and the rules."""

import sys
from typing import Annotated, Any

import typer

from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, print_json, say
from kestrel.config.home import Home, daemon_pid
from kestrel.domain.signal import SignalRefusal
from kestrel.domain.times import iso
from kestrel.signals import send as signals

commands = typer.Typer()


@commands.command()
def send(
    symbol: Annotated[str, typer.Argument(help="Such as BTCUSDT, BTC/USDT:USDT or BTC.")],
    action: Annotated[str, typer.Argument(help="long, short or close.")],
    strategy: Annotated[str, typer.Option(metavar="NAME", help="As in rules/signals.yaml.")],
    stop: Annotated[
        str | None, typer.Option(metavar="PRICE", help="Default: the strategy's plan.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="PRICE", help="Default: the strategy's plan.")
    ] = None,
    score: Annotated[
        str | None, typer.Option(metavar="N", help="0 to 100. Default: the strategy's score.")
    ] = None,
    label: Annotated[
        str | None, typer.Option("--id", metavar="TEXT", help="Makes it safe to send again.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="DATE", help="When it fired (UTC). Default: now.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Store a signal. A running daemon acts on it at once."""
    place = Home.find(home)
    fields = {"symbol": symbol, "action": action, "strategy": strategy, "time": time}
    fields |= {"stop": stop, "target": target, "score": score, "id": label}
    receipt = signals.send(place, fields, "command")
    if as_json:
        print_json(signals.receipt_fields(receipt))
    else:
        print(f"Signal {receipt.number}: {signals.receipt_line(receipt)}")
    if receipt.reason not in (None, SignalRefusal.REPEAT):
        sys.exit(CHECK_FAILED)
    if daemon_pid(place) is None:
        say("No daemon is running in this home. An entry goes stale unless one starts soon.")


@commands.command("list")
def list_signals(
    count: Annotated[
        int, typer.Option("--last", min=1, max=100_000, metavar="N", help="How many to show.")
    ] = 20,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Show the newest signals, each with its decision or the reason for its refusal."""
    found = signals.list_signals(Home.find(home), count)
    if as_json:
        print_json([signals.receipt_fields(each) | {"decisions": led} for each, led in found])
        return
    for receipt, decisions in found:
        print(f"{receipt.number:>4}  {iso(receipt.received)}  {signals.receipt_line(receipt)}")
        for decision in decisions:
            print(f"{'':28}{_decision_line(decision)}")
    if not found:
        print("No signals. The log tells of requests whose secret was wrong.")


def _decision_line(decision: dict[str, Any]) -> str:
    limit = f" by {decision['limit']}" if decision["limit"] else ""
    more = f": `kestrel explain {decision['seq']}`" if decision["seq"] else ""
    return f"{decision['playbook']} {decision['outcome']}{limit}{more}"
