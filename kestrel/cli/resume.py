"""Lift a halt, whether it came from `kestrel halt` or from the drawdown limit."""

from kestrel.cli.common import HomeOption, JsonOption, existing_home, print_json
from kestrel.cli.steering import give
from kestrel.domain.command import CommandKind, CommandState
from kestrel.domain.errors import KestrelError


def command(as_json: JsonOption = False, home: HomeOption = None) -> None:
    own = existing_home(home)
    if (done := give(own, CommandKind.RESUME)).state is not CommandState.DONE:
        raise KestrelError(done.answer)
    if as_json:
        print_json({"lifted": done.reason or None})
    elif done.reason:
        print(f"Entries are allowed again in {own.root.absolute()}. The halt was: {done.reason}")
    else:
        print(f"Entries were not halted in {own.root.absolute()}.")
