"""Let an escalated setup go on, at the present price, through every rule and limit."""

from typing import Annotated

import typer

from kestrel.cli.common import HomeOption, JsonOption, existing_home
from kestrel.cli.steering import give, show_answer
from kestrel.domain.command import CommandKind


def command(
    seq: Annotated[int, typer.Argument(min=1, max=2**62, help="The escalated decision's number.")],
    refuse: Annotated[bool, typer.Option("--refuse", help="Refuse it instead, for good.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    kind = CommandKind.REFUSE if refuse else CommandKind.APPROVE
    show_answer(give(existing_home(home), kind, seq=seq), {"seq": seq}, as_json)
