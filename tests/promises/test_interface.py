"""interface.txt lists what the manual promises to programs. Removing a line is a break, which needs
its upgrade step in CHANGELOG.md.
"""

import re
from pathlib import Path

from tests.promises.offered import declared, offered

ROOT = Path(__file__).parents[2]
PROMISED = set(Path(__file__).with_name("interface.txt").read_text("utf-8").splitlines())
PAGES = ("README.md", "docs/**/*.md", "config/*.yaml", "rules/*.yaml")
MANUAL = "\n".join(path.read_text("utf-8") for pages in PAGES for path in ROOT.glob(pages))
AS_CODE = " ".join(re.findall(r"```.*?```|`[^`]+`|(?<=\n    )[^\n]+", MANUAL, re.DOTALL))


def is_documented(promise):
    """Whether the manual shows the name that the promise ends in."""
    kind, _, named = re.sub(r", (required|optional)$| = .*", "", promise).partition(" ")
    name = re.split(r"[ .]" if kind != "route" else r"\{", named)[0 if kind == "route" else -1]
    where = MANUAL if kind in ("rule", "setting", "command") else AS_CODE
    return re.search(rf"(?<![\w-]){re.escape(name.strip('/'))}(?![\w-])", where) is not None


def test_every_promise_is_kept(tmp_path):
    assert PROMISED - set(offered(tmp_path)) == set()


def test_nothing_is_promised_that_the_manual_does_not_show():
    assert {promise for promise in PROMISED if not is_documented(promise)} == set()
    assert not is_documented("json status: a_key_that_no_page_has")


def test_every_setting_is_in_the_manual():
    listed = re.findall(r"`([a-z_.]+)`", (ROOT / "docs/reference/settings.md").read_text("utf-8"))
    settings = {line.split()[1] for line in declared() if line.startswith("setting ")}
    blocks = {re.sub(r"(?:(?<=learner)|(?<=shadows))\..*", "", name) for name in settings}
    assert {re.sub(r"^reader\.", "advisor.", name) for name in blocks - set(listed)} <= set(listed)
