"""Lines may be added to interface.txt. A line that was released is never changed or removed."""

import re
from pathlib import Path

from tests.promises.interface import promises

PINNED = set(Path(__file__).with_name("interface.txt").read_text(encoding="utf-8").splitlines())
DOCS = Path(__file__).parents[2] / "docs"


def test_every_promise_is_kept():
    assert PINNED - set(promises()) == set()


def test_nothing_is_promised_by_accident():
    assert set(promises()) - PINNED == set(), "add these lines to interface.txt"


def test_every_setting_is_in_the_manual():
    listed = re.findall(r"`([a-z_.]+)`", (DOCS / "settings.md").read_text(encoding="utf-8"))
    settings = {line.split()[1] for line in PINNED if line.startswith("setting ")}
    blocks = {re.sub(r"(?:(?<=learner)|(?<=shadows))\..*", "", name) for name in settings}

    assert blocks - set(listed) == set()
