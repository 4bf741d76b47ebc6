"""The commands of the manual's set-up, so that what is tested is what is written."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def set_up_steps():
    """The shell blocks that install Kestrel, install the units, make an instance and start it."""
    page = (ROOT / "docs/guide/operations.md").read_text()
    section = page.partition("\n## Set-up\n")[2].partition("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
