"""kestrel resume"""

from kestrel.cli.common import HomeOption, JsonOption, print_json
from kestrel.cli.kill_switch import existing_home


def command(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Lift a halt, whether it came from `kestrel halt` or from the drawdown limit."""
    from kestrel.execution.kill_switch import FileSwitch

    own = existing_home(home)
    switch = FileSwitch(own.halt_file)
    if reason := switch.reason():
        switch.resume()
    if as_json:
        print_json({"lifted": reason})
    elif reason:
        print(f"Entries are allowed again in {own.root.absolute()}. The halt was: {reason}")
    else:
        print(f"Entries were not halted in {own.root.absolute()}.")
