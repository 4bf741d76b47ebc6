"""An older home is given the changelog's upgrade steps."""

import re
import shutil
from pathlib import Path

import pytest

from tests.promises.make_home import HOMES
from tests.support.command import kestrel
from tests.support.rule_files import copy_rules

CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
OLD_PLAN = "{stop_atr: 2, reward_ratio: 2, score: 80, max_stop_pct: 15}"


def steps(said):
    """The file of each step, and what it says to write. All of that is in the changelog."""
    found = re.findall(r"(\w+)\.yaml:\d+: to upgrade: (.*)", said)
    told = {(file, code) for file, step in found for code in re.findall("`(.+?)`", step)}
    assert all(f"`{code}`" in CHANGELOG for _, code in told)
    return told


@pytest.mark.parametrize("command", ["rules check", "run"])
def test_the_error_for_a_second_release_home_has_each_step(tmp_path, command):
    home = shutil.copytree(HOMES / "0.2.0", tmp_path / "home", ignore=lambda *_: ["state", "logs"])
    with (home / "rules/playbooks.yaml").open("a") as file:
        file.write("custom: {up: {long: close > open}, down: {short: close < open, score: 70}}\n")

    done = kestrel(*command.split(), "--home", home)

    assert (done.returncode, done.stderr.count("no `score`")) == (2, 1)
    assert OLD_PLAN in done.stderr.partition("must name both")[2].splitlines()[1]
    assert steps(done.stderr) == {
        ("signals", OLD_PLAN),
        *(("rubric", code) for code in ("masking", "alarm", "news")),
        *(("playbooks", code) for code in ("score", "score: 80", "enabled: true")),
    }


def test_a_first_release_home_passes_and_is_told_what_has_changed():
    done = kestrel("rules", "check", HOMES / "0.1.0")
    assert done.returncode == 0
    assert steps(done.stdout) == {
        ("rubric", "by: model"),
        ("rubric", "facts: []"),
        ("risk_lexicon", "headings: []"),
        ("playbooks", "enabled: true"),
    }


def test_the_step_mends_the_strategy_and_new_files_get_none(tmp_path):
    rules = copy_rules(tmp_path / "rules")
    (rules / "signals.yaml").write_text(f"strategies: {{mine: {OLD_PLAN}}}")
    with (rules / "playbooks.yaml").open("a") as file:
        file.write("custom: {up: {long: close > open}}\n")
    done = kestrel("rules", "check", tmp_path)
    assert (done.returncode, steps(done.stdout)) == (0, set())
