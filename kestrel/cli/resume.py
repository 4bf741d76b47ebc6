"""Lift a halt, whether it came from `kestrel halt` or from the drawdown limit."""

from kestrel.cli.common import HomeOption, JsonOption, existing_home, print_json
from kestrel.cli.kill_switch import record_done


def command(as_json: JsonOption = False, home: HomeOption = None) -> None:
    from kestrel.domain.command import CommandKind
    from kestrel.execution.kill_switch import FileSwitch

    own = existing_home(home)
    switch = FileSwitch(own.halt_file)
    if reason := switch.reason():
        switch.resume()
        record_done(own, CommandKind.RESUME, f"The halt is lifted. It was: {reason}")
    if as_json:
        print_json({"lifted": reason})
    elif reason:
        print(f"Entries are allowed again in {own.root.absolute()}. The halt was: {reason}")
    else:
        print(f"Entries were not halted in {own.root.absolute()}.")
