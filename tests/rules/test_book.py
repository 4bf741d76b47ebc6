import json

from kestrel.rules.book import RuleBook
from tests.support.builders import book_with, shipped_book


def test_the_stored_text_holds_every_value_so_that_a_default_may_change():
    book = shipped_book()

    assert json.loads(book.canonical).keys() == RuleBook.model_fields.keys()
    assert json.loads(book.canonical)["exits"]["on_alarm"] == "alert"
    assert RuleBook.model_validate_json(book.canonical) == book


def test_any_value_changes_the_hash():
    books = (
        shipped_book(),
        book_with(exits={"on_alarm": "close"}),
        book_with(limits={"leverage": 2}),
    )

    assert len({book.hash for book in books}) == 3
    assert book_with(exits={"on_alarm": "alert"}).hash == shipped_book().hash
