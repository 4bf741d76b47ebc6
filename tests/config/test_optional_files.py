"""A rule file whose field has a default may be left out. signals.yaml stands for them all."""

import pytest

from kestrel.config.reload import RuleReloader
from kestrel.config.rule_files import load_rule_book
from kestrel.domain.errors import InputError
from kestrel.rules.strategies import Strategy
from tests.support.alerts import KeptAlerts
from tests.support.builders import shipped_book
from tests.support.rule_files import copy_rules

ONE = "strategies:\n  mine:\n    score: 90\n    stop_pct: 5\n    target: none\n"
BOTH_BLOCKS = "{stop_pct: 10, target: none}.*{stop_atr: 2, reward_ratio: 2}"


@pytest.fixture
def file(tmp_path):
    return copy_rules(tmp_path / "rules") / "signals.yaml"


def test_a_book_without_the_file_has_the_same_hash(file):
    file.unlink()
    assert load_rule_book(file.parent).hash == shipped_book().hash


def test_the_shipped_example_loads_and_shows_the_defaults(file):
    example = file.read_text(encoding="utf-8").partition("\n\n")[2]
    file.write_text("\n".join(line[2:] for line in example.splitlines()), encoding="utf-8")
    book = load_rule_book(file.parent)
    assert book.signals.strategies == {"my_strategy": Strategy(stop_pct=10, target="none")}


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda file: file.write_text(""), "is empty"),
        (lambda file: (file.unlink(), file.symlink_to("nowhere")), "link to nothing"),
        (lambda file: file.write_text(ONE.replace("score", "scor")), r"yaml:3: .*mean 'score'"),
        (lambda file: file.write_text(ONE.replace("mine", "=1+1")), r"yaml:\d: .*cannot name"),
        (
            lambda file: file.write_text(ONE + "    min_stop_pct: 20\n    max_stop_pct: 15\n"),
            "above max_stop_pct",
        ),
        (
            lambda file: file.write_text(
                ONE + "    counter_signal: beside\n  mine_counter: {stop: signal, target: signal}"
            ),
            "yaml:7: .*mirror image",
        ),
        (lambda file: file.write_text("strategies: {mine: {}}"), BOTH_BLOCKS),
        (lambda file: file.write_text("strategies: {mine: {stop_pct: 5}}"), BOTH_BLOCKS),
        (lambda file: file.write_text("strategies: {mine: {target: none}}"), BOTH_BLOCKS),
        (lambda file: file.write_text(ONE + "    stop_atr: 2"), "yaml:6: .*`stop_pct` already"),
        (lambda file: file.write_text(ONE.replace("none", "close")), "expressions are for play"),
    ],
)
def test_a_file_that_is_there_must_be_sound(file, spoil, said):
    spoil(file)
    with pytest.raises(InputError, match=said):
        load_rule_book(file.parent)


def test_a_running_daemon_takes_the_file_as_it_comes_and_goes(file):
    file.unlink()
    rules = RuleReloader(file.parent, KeptAlerts(), lambda book: None)
    for text, names in (("# Mine.\n" + ONE, ["mine"]), (None, [])):
        file.write_text(text) if text else file.unlink()
        assert list(rules.refresh(force=True).signals.strategies) == names
