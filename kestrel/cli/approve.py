"""Let an escalated setup go on, at the present price, through every rule and limit."""

from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, JsonOption, existing_home
from kestrel.cli.kill_switch import show_answer


def command(
    seq: Annotated[int, typer.Argument(min=1, max=2**62, help="The escalated decision's number.")],
    refuse: Annotated[bool, typer.Option("--refuse", help="Refuse it instead, for good.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    import asyncio

    from kestrel.commands.give import give_command
    from kestrel.domain.command import COMMAND_LINE, Command, CommandKind

    asked = Command(CommandKind.REFUSE if refuse else CommandKind.APPROVE, COMMAND_LINE, seq=seq)
    show_answer(asyncio.run(give_command(existing_home(home), asked)), {"seq": seq}, as_json)
