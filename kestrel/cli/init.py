"""kestrel init"""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from kestrel.cli.common import HomeOption
from kestrel.runtime.home import DEFAULTS, Home


def command(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]")] = None,
    home: HomeOption = None,
) -> None:
    """Write a home with commented config/ and rules/. No file is overwritten."""
    target = Home.find(folder or home)
    target.prepare()
    for source in sorted([*DEFAULTS.glob("config/**/*.*"), *DEFAULTS.glob("rules/**/*.*")]):
        path = target.root / source.relative_to(DEFAULTS)
        if path.exists():
            print(f"kept   {path}")
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, path)
        print(f"wrote  {path}")
