import cProfile
import os
import pstats
import re

import pytest
import yaml

from kestrel.config.reload import RETRY_SECONDS, SETTLE_SECONDS, RuleReloader
from kestrel.config.rule_files import load_rule_book
from kestrel.domain.errors import InputError
from tests.support.alerts import KeptAlerts
from tests.support.rule_files import copy_rules, edit


class Watched:
    """A watcher on a clock that the test moves."""

    def __init__(self, folder):
        self.folder, self.now, self.alerts = copy_rules(folder), 0, KeptAlerts()
        self.objection, self.offered = None, 0
        self.watcher = RuleReloader(folder, self.alerts, self.admit, lambda: self.now)
        self.first = self.wait()

    def admit(self, book):
        self.offered += 1
        if self.objection:
            self.objection()

    def wait(self, seconds=SETTLE_SECONDS + 1):
        for _ in range(seconds):
            self.now += 1
            book = self.watcher.refresh()
        return book

    def __truediv__(self, name):
        return self.folder / f"{name}.yaml"


@pytest.fixture
def rules(tmp_path):
    return Watched(tmp_path / "rules")


def test_an_edit_is_taken_up_once_it_has_settled_and_is_announced_once(rules):
    edit(rules / "threshold", "base: 80", "base: 75")

    assert rules.wait(SETTLE_SECONDS) is rules.first
    assert rules.wait(1).threshold.base == 75
    rules.wait(100)
    digest = rules.watcher.book.hash[:12]
    assert rules.alerts.told == [f"New rules are in force ({digest}): threshold.base 80 → 75"]


def test_a_forced_refresh_does_not_wait(rules):
    edit(rules / "threshold", "base: 80", "base: 75")
    assert rules.watcher.refresh(force=True).threshold.base == 75


def test_files_that_have_not_changed_are_not_read(rules):
    def calls(action):
        with cProfile.Profile() as profile:
            action()
        return pstats.Stats(profile).get_stats_profile().func_profiles

    assert "read_text" in calls(lambda: rules.watcher.refresh(force=True))
    assert "read_text" not in calls(lambda: rules.wait(100))


def test_a_new_comment_keeps_the_very_same_book(rules):
    edit(rules / "threshold", "base: 80", "# as before\nbase: 80.0")
    assert (rules.wait() is rules.first, rules.alerts.told) == (True, [])


def test_a_copy_that_keeps_size_and_time_is_noticed(rules):
    before = (rules / "threshold").stat()
    while (rules / "threshold").stat().st_ctime_ns == before.st_ctime_ns:
        edit(rules / "threshold", "base: ", "base: ")
    edit(rules / "threshold", "base: 80", "base: 75")
    os.utime(rules / "threshold", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rules.wait().threshold.base == 75


def test_a_set_that_is_being_copied_is_taken_up_whole(rules):
    for name, old, new in [
        ("threshold", "base: 80", "base: 75"),
        ("limits", "leverage: 3", "leverage: 2"),
        ("playbooks", "min_score: 60", "min_score: 65"),
    ]:
        edit(rules / name, old, new)
        assert rules.wait(SETTLE_SECONDS) is rules.first
    book = rules.wait(1)
    assert (book.threshold.base, book.limits.leverage, book.playbooks.min_score) == (75, 2, 65)


def test_a_file_that_is_gone_for_a_moment_raises_no_alert(rules):
    text = (rules / "limits").read_bytes()
    (rules / "limits").unlink()
    rules.wait(1)
    (rules / "limits").write_bytes(text)
    assert (rules.wait(100) is rules.first, rules.alerts.told) == (True, [])


def test_one_bad_file_holds_back_the_good_edit_beside_it_with_one_alert(rules):
    edit(rules / "threshold", "base: 80", "base: 75")
    line = edit(rules / "limits", "leverage: 3", "leverage: lots")

    assert rules.wait(100) is rules.watcher.refresh(force=True) is rules.first
    (told,) = rules.alerts.told
    assert f"limits.yaml:{line}: leverage: this is not a number" in told

    edit(rules / "limits", "leverage: lots", "leverage: 3")
    assert (rules.wait().threshold.base, rules.alerts.faults) == (75, {})


def dumped(change=lambda values: None):
    def rewrite(text):
        values = yaml.safe_load(text)
        change(values)
        return yaml.safe_dump(values)

    return rewrite


def commented_out(first):
    def rewrite(text):
        at = text.index(first)
        return text[:at] + re.sub("(?m)^ ", "# ", text[at:])

    return rewrite


TYPED = "base: 70\nstep: 5\nevery: 5\nfloor: 60\nmin_confidence: 0.6"
ORDINARY_EDITS = {
    "typed afresh with no line break": ("threshold", lambda text: TYPED),
    "keys sorted": ("limits", dumped(lambda values: values.update(leverage=2))),
    "sorted, less the last tier": ("risk_lexicon", dumped(lambda values: values["tiers"].pop())),
    "sorted, then less the first tier": (
        "risk_lexicon",
        dumped(),
        dumped(lambda values: values["tiers"].pop(0)),
    ),
    "sorted, less the last reading": ("rubric", dumped(lambda v: v["readings"].pop("context"))),
    "last reading removed": ("rubric", lambda text: text.split("  context:")[0]),
    "last reading renamed": ("rubric", lambda text: text.replace("  context:", "  remarks:")),
    "its middle value removed": ("rubric", lambda text: re.sub(".*value: neutral.*\n", "", text)),
    "last readings commented out": (
        "rubric",
        commented_out("  context:"),
        commented_out("  cascade:"),
    ),
}


@pytest.mark.parametrize("edits", ORDINARY_EDITS.values(), ids=ORDINARY_EDITS)
def test_an_ordinary_edit_is_taken_up(rules, edits):
    name, *rewrites = edits
    for rewrite in rewrites:
        (rules / name).write_text(rewrite((rules / name).read_text("utf-8")), "utf-8")
        assert (rules.wait(), rules.alerts.faults) == (load_rule_book(rules.folder), {})
    assert rules.watcher.book != rules.first


def test_a_mend_that_brings_another_mistake_is_told_too(rules):
    edit(rules / "limits", "leverage: 3", "leverage: 3x")
    rules.wait(100)
    edit(rules / "limits", "leverage: 3x", "leverage: 30")
    rules.wait(100)

    first, second = rules.alerts.told
    assert ("not a number" in first, "30 is too high" in second) == (True, True)


def test_the_alert_says_which_tier_was_edited(rules):
    edit(rules / "risk_lexicon", "position_scale: 0.9", "position_scale: 0.8")
    edit(rules / "risk_lexicon", "  - {words: 3", "# - {words: 3")
    rules.wait()

    (told,) = rules.alerts.told
    assert told.endswith("tiers.3 removed; risk_lexicon.tiers.1.position_scale 0.9 → 0.8")


def test_a_book_that_is_not_admitted_is_offered_again_later(rules):
    def unaudited():
        raise InputError("run the audit first")

    rules.objection = unaudited
    edit(rules / "rubric", "points: 3", "points: 4")
    assert rules.wait(RETRY_SECONDS) is rules.first
    assert (rules.offered, "audit" in rules.alerts.faults["rules"]) == (2, True)

    rules.objection = None
    assert rules.wait(RETRY_SECONDS) is not rules.first


def test_a_daemon_does_not_start_on_bad_rules(rules):
    edit(rules / "threshold", "floor: 60", "floor: 90")
    with pytest.raises(InputError, match="above the base"):
        RuleReloader(rules.folder, rules.alerts, rules.admit)
