"""Write a home with commented config/ and rules/. No file is overwritten."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption
from kestrel.commands.init import FREQTRADE_FILE, write_home
from kestrel.config.home import Home


def command(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="The new home. Default: as --home.")
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="HOME",
            help="Carry over this home's settings, rules, lessons, frozen artefacts and audit.",
        ),
    ] = None,
    home: HomeOption = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="freqtrade: rule on a bot's entries, with no key. "
            "counter-signal: mirror every playbook, on a second sub-account.",
        ),
    ] = None,
) -> None:
    target = Home.find(folder or home)
    for line in write_home(target, Home(source.expanduser()) if source else None, preset):
        print(line)
    option = f"--home {shlex.quote(str(target.root))}"
    if source:
        print(
            f"\nSet `mode` in {target.settings_file}. What the environment sets is not copied, and"
            f"\ntwo homes that run together need ports of their own. Then: kestrel doctor {option}"
        )
    elif preset == "freqtrade":
        print(
            f"\nCopy {target.root / FREQTRADE_FILE} to freqtrade's user_data/strategies: it starts"
            "\nwith the two lines to add. Give both programs one KESTREL_WEBHOOK__SECRET"
            f"\n(`openssl rand -hex 16` makes one). Then: kestrel run {option}"
        )
    else:
        print(f"\nCheck it with `kestrel doctor {option}`. A dry run (`mode: paper`) needs no key.")
    if preset == "counter-signal":
        print(
            "Every playbook here trades the mirror image of its signal. Beyond a dry run, give it"
            "\nthe key of a sub-account of its own: two homes must never share one."
        )
