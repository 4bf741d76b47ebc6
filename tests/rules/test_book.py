import json

from kestrel import load_rule_book
from kestrel.domain.fields import Section
from kestrel.rules.book import RuleBook
from kestrel.rules.rubric import Reading, Rubric
from kestrel.rules.threshold import Threshold
from tests.promises.make_home import HOMES

OLD = HOMES / "0.1.0"


class Extra(Section):
    share: float = 0.5


class LaterThreshold(Threshold):
    ceiling: int = 100


class LaterReading(Reading):
    weight: int = 1


class LaterRubric(Rubric):
    readings: dict[str, LaterReading]


class LaterBook(RuleBook):
    threshold: LaterThreshold
    rubric: LaterRubric
    extra: Extra = Extra()


def later(**changes):
    values = json.loads(load_rule_book(OLD / "rules").canonical)
    return LaterBook(**values | {name: values.get(name, {}) | new for name, new in changes.items()})


def test_the_first_releases_rules_keep_the_hash_that_it_published():
    record = json.loads((OLD / "logs/decisions.jsonl").read_bytes().splitlines()[-1])

    assert load_rule_book(OLD / "rules").hash == record["rules_hash"]


def test_a_new_key_or_file_changes_the_hash_only_once_it_leaves_its_default():
    old = load_rule_book(OLD / "rules").hash

    assert later().hash == later(threshold={"ceiling": 100}, extra={"share": 0.5}).hash == old
    assert len({old, later(threshold={"ceiling": 90}).hash, later(extra={"share": 1}).hash}) == 3


def test_the_stored_text_is_the_whole_book():
    book = later(threshold={"ceiling": 90})

    assert LaterBook.model_validate_json(book.canonical) == book
