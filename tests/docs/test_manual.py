"""The manual's links lead somewhere, its commands exist, and its settings are the schema's."""

import re
from pathlib import Path

import pytest

from tests.docs.settings_page import PAGE, page
from tests.promises.offered import declared

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
every_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def commands():
    return {line[8:].partition(",")[0] for line in declared() if line.startswith("command ")}


@pytest.mark.parametrize("path", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda path: path.name)
def test_every_link_leads_to_a_file_and_a_heading(path):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", path.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@every_page
def test_every_command_and_flag_exists(path, commands):
    unknown = []
    for line in re.findall(r"(?:^[ $]*|`)(kestrel [a-z][^`#|\n]*)", path.read_text("utf-8"), re.M):
        words = line.split()
        grouped = words[2:] and words[2][0].islower() and " ".join(words[:3]) in commands
        name = " ".join(words[: 3 if grouped else 2])
        wanted = [name, *(f"{name} {flag}" for flag in re.findall(r" (--[a-z-]+)", line))]
        unknown += [each for each in wanted if each not in commands and "--help" not in each]
    assert unknown == []


def test_no_page_holds_an_unfinished_merge():
    assert [path for path in PAGES if "\n<<<<<<< " in path.read_text("utf-8")] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [path for path in PAGES[1:] if f"({path.relative_to(ROOT)})" not in readme] == []


def test_the_settings_page_is_level_with_the_schema():
    assert PAGE.read_text("utf-8") == page(), "run `make schemas`"
