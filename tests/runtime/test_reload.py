import cProfile
import os
import pstats

import pytest
import yaml

from kestrel.domain.errors import InputError
from kestrel.runtime.reload import RETRY_SECONDS, SETTLE_SECONDS, RuleWatcher
from kestrel.runtime.rule_files import load_rule_book
from tests.support.alerts import KeptAlerts
from tests.support.rule_files import copy_rules, edit


class Watched:
    """A watcher on a clock that the test moves."""

    def __init__(self, folder):
        self.folder, self.now, self.alerts = copy_rules(folder), 0, KeptAlerts()
        self.objection, self.offered = None, 0
        self.watcher = RuleWatcher(folder, self.alerts, self.admit, lambda: self.now)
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


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("threshold", "min_confidence: 0.5", "min_confidence: 0.65"),
        ("limits", "per_cycle: 6", "per_cycle: 12"),
        ("risk_lexicon", "losses: 3", "losses: 2"),
        ("playbooks", "rsi: 30 ", "rsi: 25 "),
        ("rubric", "points: 3", "points: 4"),
    ],
)
def test_no_cut_of_an_edited_file_is_taken_up(rules, name, old, new):
    edit(rules / name, old, new)
    whole, edited = (rules / name).read_bytes(), load_rule_book(rules.folder)
    line_ends = [at + 1 for at, byte in enumerate(whole) if byte == 10]

    for cut in sorted({*line_ends[-8:], *range(line_ends[-2], len(whole))[18:27], len(whole)}):
        (rules / name).write_bytes(whole[:cut])
        assert rules.wait() in (rules.first, edited), whole[:cut]
    assert rules.watcher.book == edited


def test_a_lexicon_cut_between_its_terms_is_held_back(rules):
    values = yaml.safe_load((rules / "risk_lexicon").read_bytes())
    values["terms"] = values.pop("terms")
    text = yaml.safe_dump(values, sort_keys=False)
    (rules / "risk_lexicon").write_text(text)
    assert (rules.wait() is rules.first, rules.alerts.told) == (True, [])

    (rules / "risk_lexicon").write_text(text.split("  overheated:")[0])
    assert rules.wait(100) is rules.first
    (told,) = rules.alerts.told
    assert "looks cut short, as its last entry is gone" in told


def test_three_dots_vouch_for_a_shorter_file_and_are_then_expected(rules):
    shorter = (rules / "rubric").read_bytes().split(b"  context:")[0]
    (rules / "rubric").write_bytes(shorter + b"...\n")
    book = rules.wait()
    assert "context" not in book.rubric.readings

    (rules / "rubric").write_bytes(shorter.replace(b"points: 3", b"points: 4"))
    assert rules.wait() is book
    assert "closing dots are gone" in rules.alerts.faults["rules"]


def test_an_editor_that_drops_the_last_line_break_is_no_cut(rules):
    edit(rules / "playbooks", "rsi: 30 ", "rsi: 25 ")
    for path in rules.folder.iterdir():
        path.write_bytes(path.read_bytes().rstrip())
    assert rules.wait().playbooks.exhaustion_reversal.rsi == 25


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
        RuleWatcher(rules.folder, rules.alerts, rules.admit)
