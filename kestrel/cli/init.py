"""Write a home with commented config/ and rules/. No file is overwritten."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from kestrel.cli.common import HomeOption, refuse_root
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
    mode: Annotated[
        Literal["paper", "testnet", "live"] | None,
        typer.Option(help="Default: paper, a dry run."),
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
    refuse_root(target)
    for line in write_home(target, Home(source.expanduser()) if source else None, preset, mode):
        print(line)
    option = f"--home {shlex.quote(str(target.root))}"
    if source or mode in ("testnet", "live"):
        hint = "" if mode else " A new home is a dry run, unless you give --mode."
        print(f"\nThe environment gives the keys.{hint} Next: kestrel doctor {option}")
    elif preset == "freqtrade":
        print(
            f"\nCopy {target.root / FREQTRADE_FILE} to freqtrade's user_data/strategies: it starts"
            "\nwith the two lines to add. Give both programs one KESTREL_WEBHOOK__SECRET"
            f"\n(`openssl rand -hex 16` makes one). Then: kestrel run {option}"
        )
    else:
        print(
            "\nWrite your strategy in rules/playbooks.yaml, or list one that sends signals in"
            f"\nrules/signals.yaml. A dry run needs no key: kestrel run {option}"
        )
    if preset == "counter-signal":
        print(
            "Every playbook here trades the mirror image of its signal. Beyond a dry run, give it"
            "\nthe key of a sub-account of its own: two homes must never share one."
        )
