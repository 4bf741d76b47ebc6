"""Give the rubric and the playbooks a number that no candle holds."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from kestrel.cli.common import HomeOption, JsonOption, print_json, say
from kestrel.commands.context import drop_fact, facts_in_force, set_fact
from kestrel.config.home import Home
from kestrel.domain.facts import FactValue
from kestrel.domain.text import one_line
from kestrel.domain.times import iso

commands = typer.Typer()

_Name = Annotated[str, typer.Argument(help="Such as etf_flow: a to z, digits and _.")]
_Symbol = Annotated[
    str | None, typer.Option(help="The coin that it concerns. Default: the whole market.")
]


# Or a negative value would be taken for an option.
@commands.command("set", context_settings={"ignore_unknown_options": True})
def set_value(
    name: _Name,
    value: Annotated[str, typer.Argument(help="A number, such as -1.5.")],
    symbol: _Symbol = None,
    ttl: Annotated[
        str | None,
        typer.Option(metavar="SPAN", help="How long it holds. Default: 24h for one of your own."),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Set a fact, in place of any older value. A running daemon uses it from the next candle on."""
    done = set_fact(Home.find(home), name, value, symbol, ttl)
    if as_json:
        print_json(_fields(done.fact) | {"shown": done.shown, "warnings": done.warnings})
        return
    print(f"Set: {_line(done.fact)}")
    if done.shown:
        print(f"The model will see: {done.shown}")
    for warning in done.warnings:
        say(f"Warning: {warning}")


@commands.command("list")
def list_facts(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Show the values that hold, from you and from outside sources."""
    held = facts_in_force(Home.find(home))
    if as_json:
        print_json([_fields(fact) for fact in held])
    else:
        # The exchange's are several for each coin, and would bury the rest.
        held.sort(key=lambda fact: fact.source != "exchange")
        print("\n".join(map(_line, held)) or "No facts.")


@commands.command()
def drop(name: _Name, symbol: _Symbol = None, home: HomeOption = None) -> None:
    """Make a fact unknown until it is next set. Decisions that saw it keep their copy."""
    fact = drop_fact(Home.find(home), name, symbol)
    print(f"Dropped {fact.name} for {fact.symbol or 'the market'}.")


def _fields(fact: FactValue) -> dict[str, Any]:
    return asdict(fact) | {"time": iso(fact.time), "expires": iso(fact.expires)}


def _line(fact: FactValue) -> str:
    about = f"{fact.name} = {fact.value:.15g} for {fact.symbol or 'the market'}"
    return one_line(f"{about}, from {fact.source}, until {iso(fact.expires)}")
